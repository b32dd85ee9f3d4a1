//! How C programs are built.

use std::cell::Cell;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::rc::Rc;

use anyhow::Result;
use walkdir::WalkDir;

use crate::process::{MINUTE, capture};
use crate::workspace::Workspace;

/// The name and the source of each program in `directory`, in order.
pub fn programs(directory: &Path) -> Result<Vec<(String, PathBuf)>> {
    let mut programs = Vec::new();
    for entry in WalkDir::new(directory).min_depth(1).max_depth(1).sort_by_file_name() {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy().strip_suffix(".c").map(str::to_owned);
        programs.extend(name.zip(Some(entry.into_path())));
    }
    Ok(programs)
}

/// A libfabric program that several cases run. The first of them compiles it.
pub struct Program {
    pub source: PathBuf,
    pub path: PathBuf,
    include: PathBuf,
    is_compiled: Cell<bool>,
}

impl Program {
    pub fn new(source: PathBuf, path: PathBuf, include: PathBuf) -> Rc<Self> {
        Rc::new(Self { source, path, include, is_compiled: Cell::new(false) })
    }

    pub fn compile(&self) -> Result<()> {
        if !self.is_compiled.get() {
            capture(compile(&self.source, &self.path).arg("-I").arg(&self.include), 2 * MINUTE)?;
            self.is_compiled.set(true);
        }
        Ok(())
    }
}

/// With no library.
pub fn compile_alone(source: &Path, program: &Path) -> Command {
    let mut cc = Command::new("cc");
    cc.args(["-std=gnu11", "-g", "-Wall", "-Wextra", "-Werror", "-o"]).arg(program).arg(source);
    cc
}

pub fn compile(source: &Path, program: &Path) -> Command {
    let mut cc = compile_alone(source, program);
    cc.args(["-lfabric", "-lpthread", "-ldl"]);
    cc
}

/// Builds the program of benches/peerbench that has `program`'s name.
pub fn compile_benchmark(workspace: &Workspace, program: &Path) -> Command {
    let name = program.file_name().unwrap_or_default();
    let source = workspace.root().join("benches/peerbench").join(name).with_extension("c");
    let mut cc = compile(&source, program);
    cc.arg("-O2");
    cc
}
