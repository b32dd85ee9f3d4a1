//! The cases of efa-fabtest, on each device.

use std::process::Command;

use anyhow::Result;

use super::emulated::emu;
use super::{Case, Fixture};
use crate::process::{self, MINUTE};
use crate::workspace::Workspace;

/// What efa-fabtest can run, each as `DEVICE CASE`.
pub fn list(workspace: &Workspace) -> Result<Vec<String>> {
    let program = workspace.debug_programs()?.join("efa-fabtest");
    let listed = process::capture(Command::new(program).arg("list"), MINUTE)?;
    Ok(listed.lines().map(str::to_owned).collect())
}

pub(super) fn cases(Fixture { workspace, dist, .. }: &'static Fixture) -> Result<Vec<Case>> {
    let case = |line: String| {
        Case::new(format!("rust {line}"), move || {
            let mut run = match line.starts_with("verbs ") {
                true => emu(Command::new(dist.tool()), "--reorder 1 --"),
                false => Command::new("env"),
            };
            run.arg(workspace.debug_programs()?.join("efa-fabtest"));
            process::test(run.arg("run").args(line.split(' ')))
        })
    };
    Ok(list(workspace)?.into_iter().map(case).collect())
}
