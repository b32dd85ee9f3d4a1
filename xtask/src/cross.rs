//! `cargo xtask cross`: the same source for other systems, run where it can be and otherwise linted.

mod qemu;
mod wine;

use std::process::Command;

use anyhow::Result;

use crate::filter::Filter;
use crate::packages;
use crate::process::{self, BUILD};
use crate::test::{self, Step};
use crate::workspace::Workspace;

/// The steps that `cargo xtask test` has too.
pub const IN_CI: &[(&str, Step)] = &[
    ("windows clippy", |workspace| process::run(&mut clippy(workspace, MSVC)?, BUILD)),
    ("macos clippy", |workspace| process::run(&mut clippy(workspace, MACOS)?, BUILD)),
    ("windows tests", wine::tests),
    ("windows jobs", wine::jobs),
];

const MSVC: &str = "x86_64-pc-windows-msvc";
const MACOS: &str = "aarch64-apple-darwin";

/// The portable libraries, the tool, and the suite of several processes.
const PORTABLE: &str =
    "-p efa-os -p efa-device -p efa-core -p efa-rdm -p efa-ext -p efa-cli -p efa-fabtest";

/// What the steps of [`IN_CI`] compile.
pub fn builds(workspace: &Workspace) -> [Result<Command>; 3] {
    [wine::build(workspace), clippy(workspace, MSVC), clippy(workspace, MACOS)]
}

pub fn run(workspace: &Workspace, filter: &Filter) -> Result<()> {
    let steps = [IN_CI, &[("aarch64 tests", qemu::tests), ("aarch64 jobs", qemu::jobs)]].concat();
    test::run_steps(workspace, &filter.select(steps, |(name, _)| name.to_string())?)
}

/// Cargo for `target`. rustup may be out of reach, and conda-forge has a standard library only for
/// MSVC, so the others are built from source.
fn cargo(workspace: &Workspace, target: &str, command: &str) -> Result<Command> {
    let mut cargo = workspace.cargo(&format!("{command} --target {target}"));
    if target == MSVC {
        let root =
            packages::rust(workspace, &format!("rust-std-{MSVC}"), &format!("lib/rustlib/{MSVC}"))?;
        cargo.env("CARGO_ENCODED_RUSTFLAGS", format!("--sysroot={}", root.display()));
    } else {
        let source = packages::rust_source(workspace)?;
        cargo.arg("-Zbuild-std").env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
    }
    // Build scripts watch this variable, so all targets have it, in a directory of their own.
    cargo.env("RUSTC_BOOTSTRAP", "1").env("CARGO_TARGET_DIR", workspace.scratch("cross")?);
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "0");
    Ok(cargo)
}

fn clippy(workspace: &Workspace, target: &str) -> Result<Command> {
    // No test is for macOS alone.
    let tests = if target == MSVC { " --all-targets" } else { "" };
    let mut clippy = cargo(workspace, target, &format!("clippy {PORTABLE}{tests}"))?;
    clippy.args(["--all-features", "--", "-D", "warnings"]);
    Ok(clippy)
}
