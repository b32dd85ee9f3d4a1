//! The crates as `cargo package` makes them.

use std::process::Command;

use anyhow::{Context, Result, ensure};
use cargo_metadata::Package;

use crate::process::{BUILD, MINUTE, capture};
use crate::workspace::Workspace;

const LAYERS: [&str; 5] = ["efa-device", "efa-core", "efa-rdm", "efa-ext", "efa-ffi"];

/// Checks the crates' packages without building them again, which would take minutes.
pub fn check(workspace: &Workspace) -> Result<()> {
    capture(&mut workspace.cargo("package --workspace --no-verify --allow-dirty"), BUILD)?;
    for name in LAYERS {
        let package = workspace.packages().iter().find(|package| *package.name == name);
        check_layer(workspace, package.context(name)?).context(name)?;
    }
    Ok(())
}

fn check_layer(workspace: &Workspace, package: &Package) -> Result<()> {
    let stem = format!("{}-{}", package.name, package.version);
    let archive = workspace.target().join(format!("package/{stem}.crate"));
    let read = |path| {
        let mut tar = Command::new("tar");
        capture(tar.arg("-xOzf").arg(&archive).arg(format!("{stem}/{path}")), MINUTE)
    };
    for path in ["LICENSE-MIT", "LICENSE-APACHE", "examples"] {
        ensure!(read(path)?.lines().count() > 1, "{path} is empty, or only a link");
    }
    let version = package.rust_version.as_ref().context("it has no rust-version")?;
    let stated = format!("Rust {}.{} or later", version.major, version.minor);
    ensure!(read("README.md")?.contains(&stated), "its README does not say {stated:?}");
    Ok(())
}
