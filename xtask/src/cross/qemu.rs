//! Programs for Linux on aarch64, under qemu-user.

use std::process::Command;

use anyhow::Result;

use super::PORTABLE;
use crate::process::{self, BUILD, MINUTE};
use crate::workspace::Workspace;
use crate::{fabtest, packages};

const TARGET: &str = "aarch64-unknown-linux-gnu";

/// Left out are those that start an aarch64 process, which needs binfmt_misc, as those of the
/// registration cache do.
const TESTS: &str =
    "--lib --test conformance --test sim --test udp --test core --test direct --test rdm";

/// The processor is Graviton2's.
const SETTINGS: [(&str, &str); 2] =
    [("QEMU_LD_PREFIX", "/usr/aarch64-linux-gnu"), ("QEMU_CPU", "neoverse-n1")];

fn cargo(workspace: &Workspace, command: &str) -> Result<Command> {
    packages::aarch64()?;
    let mut cargo = super::cargo(workspace, TARGET, command)?;
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_LINKER", "aarch64-linux-gnu-gcc");
    cargo.env("CARGO_TARGET_AARCH64_UNKNOWN_LINUX_GNU_RUNNER", "qemu-aarch64");
    // Emulation multiplies the cost of unoptimised code, until tests run into their deadlines.
    cargo.env("CARGO_PROFILE_DEV_OPT_LEVEL", "1").envs(SETTINGS);
    Ok(cargo)
}

pub fn tests(workspace: &Workspace) -> Result<()> {
    let mut test = cargo(workspace, &format!("test {PORTABLE} {TESTS} --no-fail-fast"))?;
    process::run(&mut test, 60 * MINUTE)
}

/// Jobs in which aarch64 processes work with this machine's own.
pub fn jobs(workspace: &Workspace) -> Result<()> {
    // Naming a test gives the dependencies the features with which `tests` has built them.
    process::run(&mut cargo(workspace, &format!("build {PORTABLE} --bins --test udp"))?, BUILD)?;
    let programs = workspace.scratch("cross")?.join(TARGET).join("debug");
    let (native, _) = fabtest::rust::build(workspace)?;
    let mut jobs = packages::unshare()?;
    jobs.args(["sh", "qemu.sh"]).current_dir(workspace.root().join("xtask/src/cross"));
    process::run(jobs.arg(programs).arg(native).envs(SETTINGS), 15 * MINUTE)
}
