//! Instructions per operation, counted by callgrind in the release build, and their limits.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};

use super::emulated::{Provider, emu_on};
use super::{Case, Fixture};
use crate::dist::Dist;
use crate::libfabric::Libfabric;
use crate::process::{CASE, capture};
use crate::workspace::Workspace;
use crate::{cc, install};

/// The path, an operation of cost.c, and the most instructions that it may take.
const LIMITS: [(Path, &str, u32); 4] = [
    (Path::Emulated, "send", 700),
    (Path::Emulated, "write", 476),
    (Path::Shm, "send", 505),
    (Path::Emulated, "pages", 432),
];

/// How the names of shared objects begin.
const EMULATOR: &str = "libefa-emu";
const OURS: &str = "libefa-fi";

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
    let case = |(path, operation, limit)| {
        let count = Count { provider: Provider::Ours, fabric: "efa", path, operation };
        let name = format!("cost {path:?} {operation}").to_lowercase();
        // Work that goes by the clock would weigh more in a run that shares its core.
        Case::exclusive(Case::new(name, move || {
            let total = count.take(workspace, dist, recent)?;
            print!("{total} instructions, of at most {limit}: ");
            ensure!(total <= limit, "{total} instructions are more than {limit}");
            Ok(())
        }))
    };
    Ok(LIMITS.map(case).into())
}

impl Count {
    pub fn take(self, workspace: &Workspace, dist: &Dist, on: &Libfabric) -> Result<u32> {
        install::valgrind()?;

        let mut run = match self.path {
            Path::Shm => on.command("env")?,
            Path::Emulated => {
                let rails = if self.operation == "pages" { 4 } else { 1 };
                let mut emu = emu_on(on, dist, &format!("--adapters {rails} -- env"))?;
                emu.arg("FI_EFA_ENABLE_SHM_TRANSFER=0");
                emu
            }
        };
        run.arg(self.provider.assignment(dist));
        run.arg("python3").arg(workspace.root().join("benches/peerbench/cost.py"));
        run.arg(cc::benchmark(workspace, "cost")?).args(["efa", self.fabric, self.operation]);
        self.total(&capture(&mut run, CASE)?)
    }

    /// Of cost.py's figures, all but the program's own and the emulator's.
    fn total(self, output: &str) -> Result<u32> {
        let mut objects: BTreeMap<String, u32> = serde_json::from_str(output)?;
        let ran = |name| objects.keys().any(|object| object.starts_with(name));
        ensure!(ran(OURS) == matches!(self.provider, Provider::Ours), "another provider ran");
        ensure!(ran(EMULATOR) == (self.path == Path::Emulated), "it took another path");
        objects.retain(|name, _| name != "cost" && !name.starts_with(EMULATOR));
        Ok(objects.values().sum())
    }
}

#[test]
fn the_total_is_the_providers_and_libcs_on_the_path_that_was_meant() {
    let output = r#"{"cost":50,"libefa-fi.so":600,"libc.so.6":40,"libefa-emu.so":900}"#;
    let count =
        Count { provider: Provider::Ours, fabric: "efa", path: Path::Emulated, operation: "send" };
    assert_eq!(count.total(output).unwrap(), 640);
    assert!(Count { path: Path::Shm, ..count }.total(output).is_err());
    assert!(Count { provider: Provider::Stock, ..count }.total(output).is_err());
    assert!(count.total("{}").is_err());
}
