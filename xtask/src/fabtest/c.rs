//! Each C program of efa-ffi's tests, on each libfabric.

use anyhow::Result;
use walkdir::WalkDir;

use super::{Case, Setting};
use crate::cc;

pub fn cases(Setting { workspace, dist, libfabrics }: &Setting) -> Result<Vec<Case>> {
    let directory = workspace.root().join("crates/efa-ffi/tests/c");
    let mut cases = Vec::new();
    for entry in WalkDir::new(directory).min_depth(1).max_depth(1).sort_by_file_name() {
        let entry = entry?;
        let name = entry.file_name().to_string_lossy();
        let Some(name) = name.strip_suffix(".c") else { continue };
        let program = workspace.scratch("c")?.join(name);
        for libfabric in libfabrics {
            let commands = libfabric.command(&program).map(|mut run| {
                let mut compile = cc::compile(entry.path(), &program);
                compile.arg("-I").arg(dist.include());
                run.envs([dist.provider_path()]);
                vec![compile, run]
            });
            cases.push(Case::new(format!("c {} {name}", libfabric.name), commands));
        }
    }
    Ok(cases)
}
