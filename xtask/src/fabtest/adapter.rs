//! The hardware backend's own tests, the conformance suite among them, and those of direct
//! endpoints, on emulated adapters.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Message;

use super::emulated::emu;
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

/// The kinds of adapter that differ for a direct endpoint.
const DIRECT_MACHINES: &[&str] = &[
    "--profile none --adapters 2",
    "--profile write --adapters 1",
    "--profile write --adapters 2 --reorder 4",
];

pub fn cases(Setting { workspace, dist, .. }: &Setting) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (test, machines) in [("adapter", MACHINES), ("direct", DIRECT_MACHINES)] {
        let program = match packages::verbs() {
            Ok(()) => Ok(program(workspace, test)?),
            Err(skip) => Err(skip),
        };
        cases.extend(machines.iter().map(|machine| {
            let commands = program.clone().map(|program| {
                let mut command = emu(Command::new(dist.tool()), machine);
                command.arg("--").arg(program).env_remove("EFA_TEST_DEVICE");
                command.env("FI_EFA_BACKEND", "verbs");
                if !machine.contains("write") {
                    command.args(["--skip", "an_overrun_by_unsolicited_writes"]);
                }
                vec![command]
            });
            Case::new(format!("{test} emulated {machine}"), commands).checked(ran_tests)
        }));
    }
    Ok(cases)
}

fn ran_tests(output: &str) -> Result<()> {
    ensure!(passed(output) > 0, "no test ran");
    Ok(())
}

/// Builds the tests, and returns the program of those called `test`.
pub fn program(workspace: &Workspace, test: &str) -> Result<PathBuf> {
    let build =
        "test --test adapter --test direct --no-run --message-format json-render-diagnostics";
    let messages = process::capture(&mut workspace.cargo_all(build), BUILD)?;
    let program = Message::parse_stream(messages.as_bytes()).find_map(|message| match message {
        Ok(Message::CompilerArtifact(built)) if built.target.name == test => built.executable,
        _ => None,
    });
    program.map(PathBuf::from).context("cargo names no test program")
}
