//! The hardware backend's own tests, the conformance suite among them, and those of direct
//! endpoints, on emulated adapters.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use cargo_metadata::Message;

use super::emulated::emu;
use super::{Case, Fixture};
use crate::process::{CASE, build_once, capture};
use crate::test::count_passed;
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

pub fn cases(Fixture { workspace, dist, .. }: &'static Fixture) -> Result<Vec<Case>> {
    let case = |test: &'static str, machine: &'static str| {
        Case::new(format!("{test} emulated {machine}"), move || {
            let mut run = emu(Command::new(dist.tool()), machine);
            run.arg("--").arg(program(workspace, test)?);
            if !machine.contains("write") {
                run.args(["--skip", "an_overrun_by_unsolicited_writes"]);
            }
            run.env_remove("EFA_TEST_DEVICE").env("FI_EFA_BACKEND", "verbs");
            count_passed(&capture(&mut run, CASE)?).map(drop)
        })
    };
    let adapter = MACHINES.iter().map(|machine| case("adapter", machine));
    Ok(adapter.chain(DIRECT_MACHINES.iter().map(|machine| case("direct", machine))).collect())
}

/// Builds the tests, and returns the program of those called `test`.
pub fn program(workspace: &Workspace, test: &str) -> Result<PathBuf> {
    let build =
        "test --test adapter --test direct --no-run --message-format json-render-diagnostics";
    let messages = build_once(&mut workspace.cargo_all(build))?;
    let program = Message::parse_stream(messages.as_bytes()).find_map(|message| match message {
        Ok(Message::CompilerArtifact(built)) if built.target.name == test => built.executable,
        _ => None,
    });
    program.map(PathBuf::from).context("cargo names no test program")
}
