//! Device memory on each backend, with a stand-in for CUDA's driver.

use std::process::Command;

use anyhow::Result;

use super::emulated::emu_on;
use super::{Case, Fixture};
use crate::cc;
use crate::process::{self, build_once};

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
fn run(fixture @ Fixture { workspace, dist, .. }: &Fixture, launcher: &mut Command) -> Result<()> {
    let directory = workspace.scratch("hmem")?;
    let (driver, program) = (directory.join("libcuda.so.1"), directory.join("hmem"));
    let mut compile = cc::compile_alone(&fixture.c_tests("hmem/driver.c"), &driver);
    build_once(compile.args(["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]))?;
    // DT_RPATH, unlike DT_RUNPATH, serves the provider too, and comes before any real driver.
    let mut compile = cc::compile(&fixture.c_tests("hmem/hmem.c"), &program);
    build_once(
        compile.arg("-I").arg(dist.include()).arg("-Wl,--disable-new-dtags,-rpath,$ORIGIN"),
    )?;
    launcher.arg(program).envs([dist.provider_path()]).env("FI_EFA_ENABLE_SHM_TRANSFER", "no");
    process::test(launcher.env_remove("CUDA_VISIBLE_DEVICES").env_remove("FI_HMEM_DISABLE_P2P"))
}
