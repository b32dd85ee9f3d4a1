//! Device memory on each backend, with a stand-in for CUDA's driver.

use std::process::Command;

use anyhow::Result;

use super::emulated::emu_on;
use super::{Case, Setting};
use crate::cc;

const EMULATED: &[&str] = &["--profile none", "--profile read", "--profile write --reorder 1"];

pub fn cases(Setting { workspace, dist, libfabrics, .. }: &Setting) -> Result<Vec<Case>> {
    let (sources, scratch) =
        (workspace.root().join("crates/efa-ffi/tests/hmem"), workspace.scratch("hmem")?);
    let program = scratch.join("hmem");
    let compiled = |mut run: Command| {
        let mut driver =
            cc::compile_alone(&sources.join("driver.c"), &scratch.join("libcuda.so.1"));
        driver.args(["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1"]);
        // The old kind of search path serves the provider too, and comes before any real driver.
        let mut compile = cc::compile(&sources.join("hmem.c"), &program);
        compile.arg("-I").arg(dist.include()).arg("-Wl,--disable-new-dtags,-rpath,$ORIGIN");
        run.envs([dist.provider_path()]).env("FI_EFA_ENABLE_SHM_TRANSFER", "no");
        run.env_remove("CUDA_VISIBLE_DEVICES").env_remove("FI_HMEM_DISABLE_P2P");
        vec![driver, compile, run]
    };
    let mut cases = Vec::new();
    for (libfabric, backend) in libfabrics.iter().zip(["shm", "udp"]) {
        let commands = libfabric.command(&program).map(|mut run| {
            run.env("FI_EFA_BACKEND", backend);
            compiled(run)
        });
        cases.push(Case::new(format!("hmem {} {backend}", libfabric.name), commands));
    }
    for options in EMULATED {
        let commands = emu_on(&libfabrics[1], dist, options).map(|mut run| {
            run.arg("--").arg(&program);
            compiled(run)
        });
        cases.push(Case::new(format!("hmem emulated {options}"), commands));
    }
    Ok(cases)
}
