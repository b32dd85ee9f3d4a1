//! The programs that measure the transfer engine: benches/pages.rs and benches/pages.py.

use std::env;
use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use crate::install::pypi::NIXL_AND_MOONCAKE;
use crate::process::{build_once, once};
use crate::workspace::Workspace;
use crate::{fabtest, wheel};

pub const PAGES: f64 = 1024.0;
/// A write takes milliseconds.
const MILLISECONDS: &str = "400";

#[derive(Clone, Copy)]
pub enum Program {
    Rust,
    Python,
    Nixl,
}

pub fn binary(workspace: &Workspace) -> Result<PathBuf> {
    build_once(&mut workspace.cargo("build --release -p efa-benches --bin pages"))?;
    Ok(workspace.target().join("release/pages"))
}

/// Adds `program` to `launcher`, which is `env`. It prints the time of one write.
pub fn rate(workspace: &Workspace, program: Program, mut launcher: Command) -> Result<Command> {
    let script = workspace.root().join("benches/pages.py");
    match program {
        Program::Rust => launcher.arg(binary(workspace)?).arg("rate"),
        Program::Python => {
            let directory = workspace.scratch("bench")?.join("venv");
            let install = || {
                _ = std::fs::remove_dir_all(&directory);
                Ok(wheel::environment(workspace, &directory, &["numpy"])?.display().to_string())
            };
            launcher.arg(once("bench venv".into(), install)?).arg(script).arg("efa")
        }
        Program::Nixl => {
            let prefix = NIXL_AND_MOONCAKE.prefix(workspace)?;
            let runtime = prefix.join("lib/python3.11/site-packages/nvidia/cuda_runtime/lib");
            let libraries =
                [fabtest::clients::driver(workspace, "no_gpu")?, prefix.join("lib"), runtime];
            launcher.env("LD_LIBRARY_PATH", env::join_paths(libraries)?);
            launcher.arg(prefix.join("bin/python")).arg(script).arg("nixl")
        }
    };
    launcher.arg(MILLISECONDS);
    Ok(launcher)
}
