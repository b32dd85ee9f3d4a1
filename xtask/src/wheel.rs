//! The Python package, installed as a user would: by pip, into a new virtual environment.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use crate::install;
use crate::process::{BUILD, MINUTE, capture, once};
use crate::workspace::Workspace;

/// Builds the wheel from the checkout, and returns the directory that has it.
pub fn build(workspace: &Workspace) -> Result<PathBuf> {
    let directory = workspace.scratch("wheel")?;
    once("wheel".into(), || {
        std::fs::remove_dir_all(&directory)?;
        let mut pip = Command::new(install::PYTHON.prefix(workspace)?.join("bin/python"));
        pip.args(["-I", "-m", "pip", "wheel", "--quiet", "--wheel-dir"]).arg(&directory);
        capture(pip.arg(workspace.root()).env("CARGO_TARGET_DIR", workspace.target()), BUILD)
    })?;
    Ok(directory)
}

/// Makes an environment in the empty `directory`, with the wheel and `others`. Returns its Python.
pub fn environment(workspace: &Workspace, directory: &Path, others: &[&str]) -> Result<PathBuf> {
    let mut venv = Command::new(install::PYTHON.prefix(workspace)?.join("bin/python"));
    capture(venv.args(["-I", "-m", "venv"]).arg(directory), MINUTE)?;
    let python = directory.join("bin/python");
    let pip = || {
        let mut pip = Command::new(&python);
        pip.args(["-I", "-m", "pip", "install", "--quiet"]);
        pip
    };
    capture(pip().args(["--no-index", "efa-rs", "--find-links"]).arg(build(workspace)?), MINUTE)?;
    capture(pip().args(others), BUILD)?;
    Ok(python)
}
