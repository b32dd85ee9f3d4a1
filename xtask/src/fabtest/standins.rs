//! Stand-ins for the libraries of accelerators. `hmem/driver.h` among the C tests describes them.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::Fixture;
use crate::cc;
use crate::process::build_once;

const LIBRARIES: [(&str, &str); 4] = [
    ("hmem/driver.c", "libcuda.so.1"),
    ("hmem/gdrcopy.c", "libgdrapi.so.2"),
    ("hmem/neuron.c", "libnrt.so.1"),
    ("hmem/rocr.c", "libhsa-runtime64.so.1"),
];

/// Builds the libraries, and returns their directory.
pub fn build(fixture: &Fixture) -> Result<PathBuf> {
    let directory = fixture.workspace.scratch("hmem")?;
    for (source, name) in LIBRARIES {
        let mut compile = cc::compile_alone(&fixture.c_tests(source), &directory.join(name));
        // Each has its own `g_standin`, and the emulator keeps a pointer to its code.
        compile.args(["-shared", "-fPIC", "-lpthread", "-ldl"]);
        build_once(compile.arg(format!("-Wl,-Bsymbolic,-z,nodelete,-soname,{name}")))?;
    }
    Ok(directory)
}

/// Builds the C test at `source` as a program that finds the libraries, and returns its path.
pub fn compile(fixture: &Fixture, source: &str) -> Result<PathBuf> {
    let program = build(fixture)?.join(Path::new(source).file_stem().unwrap_or_default());
    let mut compile = cc::compile(&fixture.c_tests(source), &program);
    compile.arg("-I").arg(fixture.dist.include());
    // DT_RPATH, unlike DT_RUNPATH, serves the provider too, and comes before any real driver.
    build_once(compile.arg("-Wl,--disable-new-dtags,-rpath,$ORIGIN"))?;
    Ok(program)
}

/// Removes the user's own settings for accelerators from the environment of `command`.
pub fn isolate(command: &mut Command) -> &mut Command {
    let is_for_accelerators = |name: &String| name.starts_with("FI_HMEM");
    for name in std::env::vars().map(|(name, _)| name).filter(is_for_accelerators) {
        command.env_remove(name);
    }
    command.env_remove("CUDA_VISIBLE_DEVICES")
}
