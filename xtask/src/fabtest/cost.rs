//! Instructions per operation, counted by callgrind in the release build, and their limits.

use std::collections::BTreeMap;
use std::process::Command;

use anyhow::{Result, ensure};

use super::emulated::{Provider, emu_on};
use super::{Case, Setting};
use crate::dist::Dist;
use crate::libfabric::Libfabric;
use crate::process::{MINUTE, capture};
use crate::workspace::Workspace;
use crate::{cc, packages};

/// The path, an operation of cost.c, and the most instructions that it may take.
const LIMITS: [(Path, &str, u32); 4] = [
    (Path::Emulated, "send", 710),
    (Path::Emulated, "write", 484),
    (Path::Shm, "send", 515),
    (Path::Emulated, "pages", 440),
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

pub(super) fn cases(Setting { workspace, dist, libfabrics, .. }: &Setting) -> Result<Vec<Case>> {
    let [_, newest] = libfabrics;
    let case = |(path, operation, limit)| {
        let count = Count { provider: Provider::Ours, fabric: "efa", path, operation };
        let name = format!("cost {path:?} {operation}").to_lowercase();
        let commands = match count.commands(workspace, dist, newest) {
            Ok(commands) => Ok(commands.into()),
            Err(error) => Err(error.downcast()?),
        };
        Ok(Case::new(name.clone(), commands).checked(move |output| {
            let total = count.total(output)?;
            println!("{name}: {total} instructions, of at most {limit}");
            ensure!(total <= limit, "{total} instructions are more than {limit}");
            Ok(())
        }))
    };
    LIMITS.into_iter().map(case).collect()
}

impl Count {
    pub fn take(self, workspace: &Workspace, dist: &Dist, libfabric: &Libfabric) -> Result<u32> {
        let [mut compile, mut run] = self.commands(workspace, dist, libfabric)?;
        capture(&mut compile, MINUTE)?;
        self.total(&capture(&mut run, 2 * MINUTE)?)
    }

    fn commands(self, workspace: &Workspace, dist: &Dist, on: &Libfabric) -> Result<[Command; 2]> {
        packages::valgrind()?;
        let program = workspace.scratch("cost")?.join("cost");
        let mut compile = cc::compile_benchmark(workspace, &program);
        compile.arg("-I").arg(dist.include());
        let mut run = match self.path {
            Path::Shm => on.command("env".as_ref())?,
            Path::Emulated => {
                let rails = if self.operation == "pages" { 4 } else { 1 };
                let mut emu = emu_on(on, dist, &format!("--adapters {rails} -- env"))?;
                emu.arg("FI_EFA_ENABLE_SHM_TRANSFER=0");
                emu
            }
        };
        run.arg(self.provider.assignment(dist));
        run.arg("python3").arg(workspace.root().join("benches/peerbench/cost.py")).arg(program);
        run.args(["efa", self.fabric, self.operation]);
        Ok([compile, run])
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
