//! Device memory on each backend, with a stand-in for CUDA's driver.

use std::process::Command;

use anyhow::Result;

use super::emulated::emu_on;
use super::{Case, Fixture, standins};
use crate::process;

const EMULATED: &[&str] = &["--profile none", "--profile read", "--profile write --reorder 1"];

pub fn cases(fixture @ Fixture { dist, libfabrics, .. }: &'static Fixture) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (libfabric, backend) in libfabrics.iter().zip(["shm", "udp"]) {
        cases.push(Case::new(format!("hmem {} {backend}", libfabric.name), move || {
            run(fixture, libfabric.command("env")?.env("FI_EFA_BACKEND", backend))
        }));
    }
    for options in EMULATED {
        cases.push(Case::new(format!("hmem emulated {options}"), move || {
            run(fixture, emu_on(&libfabrics[1], dist, options)?.arg("--"))
        }));
    }
    Ok(cases)
}

/// Runs the test program as the last argument of `launcher`.
fn run(fixture: &Fixture, launcher: &mut Command) -> Result<()> {
    launcher.arg(standins::compile(fixture, "hmem/hmem.c")?).envs([fixture.dist.provider_path()]);
    process::test(standins::isolate(launcher).env("FI_EFA_ENABLE_SHM_TRANSFER", "no"))
}
