//! The hardware backend's own tests, the conformance suite among them, on emulated adapters.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;

use super::{Case, Setting};
use crate::packages;
use crate::process::{self, BUILD};
use crate::test::passed;
use crate::workspace::Workspace;

/// With several adapters, the queue pairs of a test have different GIDs.
const MACHINES: &[&str] = &[
    "--profile none --adapters 3",
    "--profile read --adapters 3",
    "--profile write --adapters 3",
    "--profile write --adapters 1",
    "--profile none --adapters 3 --reorder 1",
    "--profile read --adapters 3 --reorder 2",
    "--profile write --adapters 3 --reorder 3",
];

pub fn cases(Setting { workspace, dist, .. }: &Setting) -> Result<Vec<Case>> {
    let program = match packages::verbs() {
        Ok(()) => Ok(program(workspace)?),
        Err(skip) => Err(skip),
    };
    let case = |machine: &&str| {
        let commands = program.clone().map(|program| {
            let mut command = Command::new(dist.tool());
            command.args(["emu", "--world", &format!("xtask-{}", std::process::id())]);
            command.args(machine.split(' ')).arg("--").arg(program).env_remove("EFA_TEST_DEVICE");
            vec![command]
        });
        Case::new(format!("adapter emulated {machine}"), commands).checked(ran_tests)
    };
    Ok(MACHINES.iter().map(case).collect())
}

fn ran_tests(output: &str) -> Result<()> {
    ensure!(passed(output) > 0, "no test ran");
    Ok(())
}

/// Builds the tests, and returns their program.
pub fn program(workspace: &Workspace) -> Result<PathBuf> {
    let build = "test -p efa-device --features adapter-tests --test adapter --no-run \
                 --message-format json-render-diagnostics";
    let messages = process::capture(&mut workspace.cargo(build), BUILD)?;
    let program = Message::parse_stream(messages.as_bytes()).find_map(|message| match message {
        Ok(Message::CompilerArtifact(artifact)) => artifact.executable,
        _ => None,
    });
    program.map(PathBuf::from).context("cargo names no test program")
}
