//! The cases of efa-fabtest, on each device.

use std::process::Command;

use anyhow::Result;

use super::emulated::emu;
use super::{Case, Setting};
use crate::packages;
use crate::process::{self, BUILD, MINUTE};

pub fn cases(Setting { workspace, dist, .. }: &Setting) -> Result<Vec<Case>> {
    // Not a release build, so that debug assertions and overflow checks take part.
    let mut build = workspace.cargo("build -p efa-fabtest");
    process::run(build.args(packages::verbs().is_ok().then_some("--features=verbs")), BUILD)?;
    let program = workspace.target().join("debug/efa-fabtest");
    let case = |line: &str| {
        let mut command = Command::new(&program);
        if line.starts_with("verbs ") {
            command = emu(Command::new(dist.tool()), "--reorder 1 --");
            command.arg(&program);
        }
        command.arg("run").args(line.split_whitespace());
        Case::new(format!("rust {line}"), Ok(vec![command]))
    };
    Ok(process::capture(Command::new(&program).arg("list"), MINUTE)?.lines().map(case).collect())
}
