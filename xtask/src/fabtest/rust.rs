//! The cases of efa-fabtest, on each device.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::emulated::emu;
use super::{Case, Setting};
use crate::process::{self, MINUTE};
use crate::workspace::Workspace;

/// The program, and its list of devices and cases.
pub fn build(workspace: &Workspace) -> Result<(PathBuf, String)> {
    let program = workspace.debug_programs()?.join("efa-fabtest");
    let listed = process::capture(Command::new(&program).arg("list"), MINUTE)?;
    Ok((program, listed))
}

pub(super) fn cases(Setting { workspace, dist, .. }: &Setting) -> Result<Vec<Case>> {
    let (program, listed) = build(workspace)?;
    let case = |line: &str| {
        let mut command = Command::new(&program);
        if line.starts_with("verbs ") {
            command = emu(Command::new(dist.tool()), "--reorder 1 --");
            command.arg(&program);
        }
        command.arg("run").args(line.split_whitespace());
        Case::new(format!("rust {line}"), Ok(vec![command]))
    };
    Ok(listed.lines().map(case).collect())
}
