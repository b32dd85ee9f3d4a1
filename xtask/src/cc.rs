//! How C programs are built.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;
use walkdir::WalkDir;

use crate::process::build_once;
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

/// The command that compiles `source` and links no library.
pub fn compile_alone(source: &Path, program: &Path) -> Command {
    let mut cc = Command::new("cc");
    cc.args(["-std=gnu11", "-g", "-Wall", "-Wextra", "-Werror", "-o"]).arg(program).arg(source);
    cc
}

/// The command that compiles `source` and links libfabric.
pub fn compile(source: &Path, program: &Path) -> Command {
    let mut cc = compile_alone(source, program);
    cc.args(["-lfabric", "-lpthread", "-ldl"]);
    cc
}

/// The command that compiles the program of benches/peerbench that has `program`'s name.
pub fn compile_benchmark(workspace: &Workspace, program: &Path) -> Command {
    let name = program.file_name().unwrap_or_default();
    let source = workspace.root().join("benches/peerbench").join(name).with_extension("c");
    let mut cc = compile(&source, program);
    cc.args(["-O2", "-I"]).arg(workspace.root().join("crates/efa-ffi/include"));
    cc
}

/// Compiles a program of benches/peerbench, and returns its path.
pub fn benchmark(workspace: &Workspace, name: &str) -> Result<PathBuf> {
    let program = workspace.scratch("bench")?.join(name);
    build_once(&mut compile_benchmark(workspace, &program))?;
    Ok(program)
}
