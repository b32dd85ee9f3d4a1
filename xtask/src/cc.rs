//! How C programs are built.

use std::path::Path;
use std::process::Command;

use crate::workspace::Workspace;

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
