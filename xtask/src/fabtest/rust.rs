//! The cases of efa-fabtest, on each device.

use std::process::Command;

use anyhow::Result;

use super::{Case, Setting};
use crate::process::{self, BUILD, MINUTE};

pub fn cases(Setting { workspace, .. }: &Setting) -> Result<Vec<Case>> {
    // Not a release build, so that debug assertions and overflow checks take part.
    process::run(&mut workspace.cargo("build -p efa-fabtest"), BUILD)?;
    let program = workspace.target().join("debug/efa-fabtest");
    let case = |line: &str| {
        let mut command = Command::new(&program);
        command.arg("run").args(line.split_whitespace());
        Case::new(format!("rust {line}"), Ok(vec![command]))
    };
    Ok(process::capture(Command::new(&program).arg("list"), MINUTE)?.lines().map(case).collect())
}
