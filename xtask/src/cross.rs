//! Checks for other systems: tests under Wine and qemu, and builds or lints for the rest.

pub mod qemu;
pub mod wine;

use std::process::Command;

use anyhow::Result;

use crate::install;
use crate::workspace::Workspace;

pub const MSVC: &str = "x86_64-pc-windows-msvc";
pub const MACOS: &str = "aarch64-apple-darwin";

/// The portable libraries, the tool, and the multi-process suite.
const PORTABLE: &str =
    "-p efa-os -p efa-device -p efa-core -p efa-rdm -p efa-ext -p efa-cli -p efa-fabtest";

/// Cargo for `target`. rustup may be out of reach, and conda-forge has a standard library only for
/// MSVC, so the others are built from source.
fn cargo(workspace: &Workspace, target: &str, command: &str) -> Result<Command> {
    let mut cargo = workspace.cargo(&format!("{command} --target {target}"));
    if target == MSVC {
        let root =
            install::rust(workspace, &format!("rust-std-{MSVC}"), &format!("lib/rustlib/{MSVC}"))?;
        cargo.env("CARGO_ENCODED_RUSTFLAGS", format!("--sysroot={}", root.display()));
    } else {
        let source = install::rust_source(workspace)?;
        cargo.arg("-Zbuild-std").env("__CARGO_TESTS_ONLY_SRC_ROOT", source);
    }
    // Build scripts watch this variable, so all targets have it, in a directory of their own.
    cargo.env("RUSTC_BOOTSTRAP", "1").env("CARGO_TARGET_DIR", workspace.scratch("cross")?);
    cargo.env("CARGO_PROFILE_DEV_DEBUG", "0");
    Ok(cargo)
}

/// Compiles and lints the four portable layers for macOS. Linking a program would need Apple's SDK.
pub fn macos_build(workspace: &Workspace) -> Result<Command> {
    let mut build = cargo(workspace, MACOS, "build -p efa-ext --lib --all-features")?;
    build.env("RUSTC_WORKSPACE_WRAPPER", "clippy-driver").env("CLIPPY_ARGS", "-Dwarnings");
    Ok(build)
}

pub fn clippy(workspace: &Workspace, target: &str) -> Result<Command> {
    // No test is for macOS alone.
    let tests = if target == MSVC { " --all-targets" } else { "" };
    let mut clippy = cargo(workspace, target, &format!("clippy {PORTABLE}{tests}"))?;
    clippy.args(["--all-features", "--", "-D", "warnings"]);
    Ok(clippy)
}
