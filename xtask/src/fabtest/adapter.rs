//! The hardware backend's own tests, the conformance suite among them, and those of direct
//! endpoints, on emulated adapters.

use std::iter::repeat;
use std::path::PathBuf;

use anyhow::{Context, Result};
use cargo_metadata::Message;

use super::emulated::emu_through;
use super::{Case, Fixture};
use crate::data_path::DataPath::{self, Libibverbs, Rings, System};
use crate::process::{CASE, build_once, capture};
use crate::test::count_passed;
use crate::workspace::Workspace;

/// With several adapters, the queue pairs of a test have different GIDs. The first generation has
/// no direct data path, and the system's rdma-core may know no RDMA write.
const MACHINES: &[(&str, &[DataPath])] = &[
    ("--profile none --adapters 3", &[Rings]),
    ("--profile read --adapters 3", &[Rings, System]),
    ("--profile write --adapters 3", &[Rings]),
    ("--profile p6 --adapters 1", &[Rings, Libibverbs]),
    ("--profile none --adapters 3 --reorder 1", &[System]),
    ("--profile read --adapters 3 --reorder 2", &[Rings]),
    ("--profile write --adapters 3 --reorder 3", &[Rings, Libibverbs]),
];

/// The kinds of adapter that differ for a direct endpoint.
const DIRECT_MACHINES: &[(&str, &[DataPath])] = &[
    ("--profile none --adapters 2", &[Rings, System]),
    ("--profile write --adapters 1", &[Rings, Libibverbs]),
    ("--profile write --adapters 2 --reorder 4", &[Rings, Libibverbs]),
];

pub fn cases(Fixture { workspace, .. }: &'static Fixture) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (test, machines) in [("adapter", MACHINES), ("direct", DIRECT_MACHINES)] {
        for (machine, &path) in machines.iter().flat_map(|it| repeat(it.0).zip(it.1)) {
            cases.push(Case::new(
                format!("{test} emulated {} {machine}", path.name()),
                move || {
                    let mut run = emu_through(path, workspace, machine)?;
                    run.arg("--").arg(program(workspace, test)?);
                    run.args((test == "direct").then_some("--include-ignored"));
                    if machine.contains("none") || machine.contains("read") {
                        run.args(["--skip", "an_overrun_by_unsolicited_writes"]);
                    }
                    run.env_remove("EFA_TEST_DEVICE").env("FI_EFA_BACKEND", "verbs");
                    count_passed(&capture(&mut run, CASE)?).map(drop)
                },
            ));
        }
    }
    // Only p6 has long request ids and wide WQEs. These tests take both paths side by side.
    for (profile, skipped) in [("write", "with_long_ids"), ("p6", "with_short_ids")] {
        cases.push(Case::new(format!("rings emulated {profile}"), move || {
            let mut run = emu_through(Rings, workspace, &format!("--profile {profile} --"))?;
            run.arg(program(workspace, "rings")?).args(["--skip", skipped]);
            count_passed(&capture(run.env_remove("EFA_TEST_DATA_PATH"), CASE)?).map(drop)
        }));
    }
    Ok(cases)
}

/// Builds the tests, and returns the program of those called `test`.
pub fn program(workspace: &Workspace, test: &str) -> Result<PathBuf> {
    let build = "test --test adapter --test direct --test ext --test rings --no-run --message-format json-render-diagnostics";
    let messages = build_once(&mut workspace.cargo_all(build))?;
    let program = Message::parse_stream(messages.as_bytes()).find_map(|message| match message {
        Ok(Message::CompilerArtifact(built)) if built.target.name == test => built.executable,
        _ => None,
    });
    program.map(PathBuf::from).context("cargo names no test program")
}
