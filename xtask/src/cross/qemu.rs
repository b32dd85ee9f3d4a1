//! Programs for Linux on aarch64, under qemu-user.

use std::process::Command;

use anyhow::Result;

use super::PORTABLE;
use crate::install;
use crate::process::{BUILD, MINUTE, capture};
use crate::test::run_tests;
use crate::workspace::Workspace;

const TARGET: &str = "aarch64-unknown-linux-gnu";

/// Left out are those that start an aarch64 process, which needs binfmt_misc, as those of the
/// registration cache do.
const TESTS: &str = "--lib --test portable --test conformance --test sim --test udp --test core --test direct --test rdm";

/// The processor is Graviton2's.
const SETTINGS: [(&str, &str); 2] =
    [("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu"), ("QEMU_CPU", "neoverse-n1")];

fn cargo(workspace: &Workspace, command: &str) -> Result<Command> {
    install::aarch64()?;
    let mut cargo = super::cargo(workspace, TARGET, command)?;
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", "qemu-aarch64");
    // Emulation multiplies the cost of unoptimised code, until tests run into their deadlines.
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "1").envs(SETTINGS);
    Ok(cargo)
}

/// Runs the tests, and then jobs in which aarch64 processes work with this machine's own.
pub fn check(workspace: &Workspace) -> Result<()> {
    // Naming the tests gives the dependencies the features with which those are built.
    capture(&mut cargo(workspace, &format!("build {PORTABLE} --bins {TESTS}"))?, BUILD)?;
    run_tests(&mut cargo(workspace, &format!("test {PORTABLE} {TESTS} --no-fail-fast"))?)?;
    let programs = workspace.scratch("cross")?.join(TARGET).join("debug");
    let native = workspace.debug_programs()?.join("efa-fabtest");
    let mut jobs = install::unshare()?;
    jobs.args(["sh", "qemu.sh"]).current_dir(workspace.root().join("xtask/src/cross"));
    capture(jobs.arg(programs).arg(native).envs(SETTINGS), 15 * MINUTE).map(drop)
}
