//! A C program that plays a GPU on exported rings, with efa-rs and with the C provider.

use anyhow::Result;

use super::emulated::{Provider, emu_through};
use super::{Case, Fixture, adapter};
use crate::data_path::DataPath::{self, Libibverbs, Rings, System};
use crate::process::{self, CASE, capture};
use crate::test::count_passed;

/// A profile, a provider, its own data path, and what the program then finds. conda's C provider is
/// built without hardware counters and WQEs of 128 bytes.
const RUNS: &[(&str, Provider, DataPath, &str)] = &[
    ("p6", Provider::Ours, Rings, "rings dmabuf id64 wide cntrs"),
    ("p6", Provider::Ours, Libibverbs, "rings dmabuf id64 wide cntrs"),
    ("p6", Provider::Stock, Rings, "rings dmabuf id64"),
    ("write", Provider::Ours, Rings, "rings"),
    ("write", Provider::Stock, Rings, "rings"),
    // Debian 12's rdma-core has none of it.
    ("p6", Provider::Ours, System, ""),
];

pub fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    let case = |&(profile, provider, path, features): &'static (&str, Provider, DataPath, &str)| {
        Case::new(format!("gda {} {} {profile}", provider.name(), path.name()), move || {
            let options = format!("--profile {profile} --adapters 1 --");
            let mut run = emu_through(path, fixture.workspace, &options)?;
            run.arg("env").arg(provider.assignment(fixture.dist));
            run.arg(fixture.c_program("emulated", "gda")?).args(features.split_whitespace());
            process::test(&mut run)
        })
    };
    let rust = Case::new("gda rust p6", || {
        let path = fixture.libfabrics[1].data_path;
        let mut run = emu_through(path, fixture.workspace, "--profile p6 --adapters 1 --")?;
        run.arg(adapter::program(fixture.workspace, "ext")?).args(["--ignored", "gda"]);
        count_passed(&capture(&mut run, CASE)?).map(drop)
    });
    Ok(RUNS.iter().map(case).chain([rust]).collect())
}
