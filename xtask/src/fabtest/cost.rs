//! Instructions per operation, counted by callgrind in the release build, and their limits.

use std::collections::BTreeMap;

use anyhow::{Context, Result, ensure};
use tempfile::NamedTempFile;

use super::emulated::{Provider, emu_on};
use super::{Case, Fixture};
use crate::bench::engine;
use crate::dist::Dist;
use crate::libfabric::Libfabric;
use crate::process::{CASE, capture};
use crate::workspace::Workspace;
use crate::{cc, install};

/// The path, the fabric, an operation of cost.c or a side of pages.rs, and the most instructions that it may take.
const LIMITS: [(Path, &str, &str, u32); 7] = [
    (Path::Emulated, "efa", "send", 710),
    (Path::Emulated, "efa", "write", 441),
    (Path::Emulated, "efa-direct", "write", 280),
    (Path::Shm, "efa", "send", 505),
    (Path::Emulated, "efa", "pages", 200),
    (Path::Emulated, "efa", "writer", 200),
    (Path::Emulated, "efa", "target", 200),
];

/// How many empty polls cost.c's operation `idle-PEERS` has.
const IDLE_POLLS: f64 = 100.0;
/// How much more an empty poll may take with 192 peers than with 2. Part of it goes by the clock.
const IDLE_GROWTH: f64 = 1.03;

/// How many operations cost.py counts.
const OPERATIONS: u32 = 8192;

/// How the names of shared objects begin.
const OURS: &str = "libefa-fi";
const RDMA_CORE: [&str; 2] = ["libefa.so", "libibverbs.so"];

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Path {
    Emulated,
    Shm,
}

/// What to count.
#[derive(Clone, Copy)]
pub struct Count {
    pub provider: Provider,
    pub fabric: &'static str,
    pub path: Path,
    pub operation: &'static str,
}

pub(super) fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    let Fixture { workspace, dist, libfabrics: [_, recent], .. } = fixture;
    let case = |(path, fabric, operation, limit)| {
        let count = Count { provider: Provider::Ours, fabric, path, operation };
        let name = format!("cost {path:?} {fabric} {operation}").to_lowercase();
        // Work that goes by the clock would weigh more in a run that shares its core.
        Case::exclusive(Case::new(name, move || {
            let total = count.take(workspace, dist, recent)?;
            print!("{total} instructions, of at most {limit}: ");
            ensure!(total <= limit, "{total} instructions are more than {limit}");
            Ok(())
        }))
    };
    let idle = Case::exclusive(Case::new("cost shm efa idle", move || {
        let each_poll = |operation| {
            let count =
                Count { provider: Provider::Ours, fabric: "efa", path: Path::Shm, operation };
            count.take(workspace, dist, recent).map(|total| f64::from(total) / IDLE_POLLS)
        };
        let (few, many) = (each_poll("idle-2")?, each_poll("idle-192")?);
        print!("{few:.1} instructions with 2 peers, and {many:.1} with 192: ");
        ensure!(many <= few * IDLE_GROWTH, "an empty poll grows with the peers");
        Ok(())
    }));
    Ok(LIMITS.map(case).into_iter().chain([idle]).collect())
}

impl Count {
    pub fn take(self, workspace: &Workspace, dist: &Dist, on: &Libfabric) -> Result<u32> {
        install::valgrind()?;
        if ["writer", "target"].contains(&self.operation) {
            return self.take_of_engine(workspace, dist, on);
        }
        let mut run = match self.path {
            Path::Shm => on.command("env")?,
            Path::Emulated => {
                let rails = if self.operation == "pages" { 4 } else { 1 };
                let mut emu = emu_on(on, dist, &format!("--adapters {rails} --stats -- env"))?;
                emu.arg("FI_EFA_ENABLE_SHM_TRANSFER=0");
                emu
            }
        };
        run.arg(self.provider.assignment(dist));
        run.args(["sh", "-c", r#""$@" 2>&1"#, "sh", "python3"])
            .arg(workspace.root().join("benches/peerbench/cost.py"));
        run.arg(cc::benchmark(workspace, "cost")?).args(["efa", self.fabric, self.operation]);
        self.total(&capture(&mut run, CASE)?)
    }

    /// Counts what one side of an engine's write takes for each page.
    fn take_of_engine(self, workspace: &Workspace, dist: &Dist, on: &Libfabric) -> Result<u32> {
        const WRITES: u32 = 16;
        let (profile, mut run) = (NamedTempFile::new()?, emu_on(on, dist, "--adapters 4 -- env")?);
        run.args(["FI_EFA_ENABLE_SHM_TRANSFER=0", "valgrind", "-q", "--tool=callgrind"]);
        run.arg(format!("--toggle-collect=pages::{}", self.operation));
        run.arg(format!("--callgrind-out-file={}", profile.path().display()));
        capture(run.arg(engine::binary(workspace)?).args(["count", &WRITES.to_string()]), CASE)?;
        let profile = std::fs::read_to_string(profile)?;
        let total =
            profile.lines().find_map(|line| line.strip_prefix("totals: ")?.parse::<f64>().ok());
        let total = total.filter(|&total| total > 0.0).context("callgrind has counted nothing")?;
        Ok((total / f64::from(WRITES) / engine::PAGES).ceil() as u32)
    }

    /// Adds up cost.py's figures but for the program's own. The emulator's counts precede them.
    fn total(self, output: &str) -> Result<u32> {
        let figures = output.lines().last().unwrap_or_default();
        let mut objects: BTreeMap<String, u32> = serde_json::from_str(figures)?;
        let ran = |name| objects.keys().any(|object| object.starts_with(name));
        ensure!(ran(OURS) == matches!(self.provider, Provider::Ours), "another provider ran");
        ensure!(!RDMA_CORE.into_iter().any(ran), "it did not use the direct data path");
        let counter = if self.operation == "send" { "sends=" } else { "writes=" };
        let requests = output.split(' ').find_map(|it| it.strip_prefix(counter)?.parse().ok());
        let used_adapter = requests.is_some_and(|count: u32| count >= OPERATIONS);
        ensure!(used_adapter == (self.path == Path::Emulated), "it took another path");
        objects.remove("cost");
        Ok(objects.values().sum())
    }
}

#[test]
fn the_total_is_the_providers_and_libcs_on_the_path_that_was_meant() {
    let output = r#"efa-emu[7]: stats sends=24576 reads=0 writes=0 bytes=0
{"cost":50,"libefa-fi.so":600,"libc.so.6":40}"#;
    let count =
        Count { provider: Provider::Ours, fabric: "efa", path: Path::Emulated, operation: "send" };
    assert_eq!(count.total(output).unwrap(), 640);
    assert!(Count { path: Path::Shm, ..count }.total(output).is_err());
    assert!(Count { provider: Provider::Stock, ..count }.total(output).is_err());
    assert!(Count { operation: "write", ..count }.total(output).is_err());
    assert!(count.total(&output.replace("libc.so", "libefa.so")).is_err());
    assert!(count.total("{}").is_err());
}
