//! NIXL and Mooncake: two processes write and read each other's pages, with notifications.

use std::collections::BTreeSet;
use std::env;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use efa_emu::capture::{Op, Reader};

use super::job::{Job, Place};
use crate::fabtest::emulated::Provider;
use crate::fabtest::{Case, Fixture, standins};
use crate::install::pypi::NIXL_AND_MOONCAKE;
use crate::process::build_once;
use crate::workspace::Workspace;
use crate::{cc, install};

pub const PROGRAMS: &str = "crates/efa-ffi/tests/pages";

const P5: Place = Place::Emulated("--profile p5 --capture capture", 2);
const P5_RAILS: u8 = 32;
/// These adapters have no RDMA write, so the provider emulates it.
const P4D: Place = Place::Emulated("--profile p4d", 2);

/// A client with its options, and where it runs. Mooncake finds its devices with libibverbs, so it
/// needs an adapter.
const RUNS: &[(&str, &[Place])] = &[
    ("nixl", &[P5, P4D, Place::TWO_HOSTS, Place::ONE_HOST, Place::SHM, Place::UDP]),
    ("nixl --no-thread", &[Place::TWO_HOSTS, Place::ONE_HOST, Place::SHM]),
    ("mooncake", &[P5, Place::TWO_HOSTS, Place::ONE_HOST]),
    ("mooncake --late-writes", &[P4D]),
];

/// Where NIXL runs on GPU memory, and what the stand-in for CUDA offers. NIXL needs a GPU in the PCI
/// tree, and conda-forge's C provider is built without CUDA.
const GPU_RUNS: &[(Place, &str)] = &[
    (Place::Emulated("--profile p5 --adapters 4", 2), "dmabuf"),
    (Place::Emulated("--profile p5 --adapters 4", 2), "peer-memory"),
    (Place::Emulated("--profile p5 --adapters 4", 1), "dmabuf"),
];

pub fn cases(fixture: &'static Fixture) -> Vec<Case> {
    let mut cases = Vec::new();
    for &(client, places) in RUNS {
        for &place in places {
            cases.extend(place.providers().iter().map(|&provider| {
                let name = format!("{client} {} {place}", provider.name());
                Case::new(name, move || run(fixture, client, provider, place, None))
            }));
        }
    }
    cases.extend(GPU_RUNS.iter().map(|&(place, standin)| {
        let name = format!("nixl --gpu ours {place} {standin}");
        Case::new(name, move || run(fixture, "nixl --gpu", Provider::Ours, place, Some(standin)))
    }));
    cases
}

fn run(
    fixture: &Fixture,
    client: &str,
    provider: Provider,
    place: Place,
    standin: Option<&str>,
) -> Result<()> {
    let prefix = NIXL_AND_MOONCAKE.prefix(fixture.workspace)?;
    let (name, options) = client.split_once(' ').unwrap_or((client, ""));
    let script = fixture.workspace.root().join(PROGRAMS).join(format!("{name}_pages.py"));
    let mut program = vec![prefix.join("bin/python").into(), script.into()];
    program.extend(options.split_whitespace().map(Into::into));

    let mut job = Job::new(fixture, provider, place, 2)?;
    let runtime = prefix.join("lib/python3.11/site-packages/nvidia/cuda_runtime/lib");
    let driver = driver(fixture.workspace, if standin.is_some() { "gpu" } else { "no_gpu" })?;
    let libraries = [driver, prefix.join("lib"), runtime];
    job.launcher.env("LD_LIBRARY_PATH", env::join_paths(libraries)?);
    standins::isolate(&mut job.launcher).env("EFA_TEST_STANDIN", standin.unwrap_or_default());
    if place == P5 {
        // With the default, the 64 endpoints alone would pin over 4 GiB.
        job.set("FI_EFA_RX_SIZE=1024");
    }
    job.launch(&program);
    job.run(|logs| {
        ensure!(logs.iter().all(|log| log.contains("checked every page")), "a rank stopped early");
        Ok(())
    })?;
    if place == P5 { check_rails(&job.file("capture")) } else { Ok(()) }
}

/// Builds `name.c` as `libcuda.so.1`, without which NIXL's wheel does not load. Returns its directory.
pub fn driver(workspace: &Workspace, name: &str) -> Result<PathBuf> {
    install::debian()?;
    let source = workspace.root().join(PROGRAMS).join(name).with_extension("c");
    let directory = workspace.scratch(&format!("pages/{name}"))?;
    let mut cc = cc::compile_alone(&source, &directory.join("libcuda.so.1"));
    build_once(cc.args(["-shared", "-fPIC", "-lpthread", "-ldl", "-Wl,-z,nodelete"]))?;
    Ok(directory)
}

/// Every adapter of both hosts must have read and written.
fn check_rails(capture: &Path) -> Result<()> {
    let mut seen = BTreeSet::new();
    for record in Reader::open(capture)? {
        let record = record?;
        if record.status == 0 && record.len > 0 && !matches!(record.op, Op::Send { .. }) {
            seen.insert((record.from.gid, matches!(record.op, Op::Read)));
        }
    }
    for (host, rail) in [1, 2].into_iter().flat_map(|it| (0..P5_RAILS).map(move |rail| (it, rail)))
    {
        let has = |is_read| seen.contains(&(efa_emu::gid(host, rail), is_read));
        ensure!(has(true) && has(false), "efa_{rail} of host {host} did not both read and write");
    }
    Ok(())
}
