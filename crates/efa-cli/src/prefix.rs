//! Finds the libraries that `cargo xtask dist` installs, relative to this program.

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// A directory of libraries in the installation prefix.
pub struct LibDir {
    /// The directory's name in messages.
    pub name: &'static str,
    /// The directory's path relative to the prefix.
    pub directory: &'static str,
    /// The files that it must contain.
    pub files: &'static [&'static str],
    /// Whether the environment variable that names the directory can hold this path.
    pub is_valid_path: fn(&[u8]) -> bool,
}

impl LibDir {
    /// Returns its canonical path: `given`, or else its place in this program's prefix.
    pub fn find(&self, given: Option<&Path>) -> Result<PathBuf> {
        let Self { name, directory, files, .. } = self;
        ensure!(
            efa_os::process::HAS_PRELOAD,
            "{name} runs only on Linux. Here, Rust programs use udp or shm, and need no adapter"
        );
        let found = match given {
            Some(given) => given.to_owned(),
            None => root()?.join(directory),
        };
        for file in *files {
            ensure!(
                found.join(file).exists(),
                "cannot find {name}: {} has no {file}. `cargo xtask dist` builds it in a checkout \
                 of efa-rs: then run target/dist/bin/efa, or pass --lib target/dist/{directory}",
                found.display()
            );
        }
        Ok(found.canonicalize()?)
    }

    /// Returns `directory`, or a symbolic link to it if the variable cannot hold that path.
    pub fn path_or_link(&self, directory: &Path) -> Result<PathBuf> {
        let is_valid = |path: &Path| (self.is_valid_path)(path.as_os_str().as_encoded_bytes());
        if is_valid(directory) {
            return Ok(directory.to_owned());
        }
        let temporary = Some(path::absolute(env::temp_dir())?).filter(|path| is_valid(path));
        let temporary = temporary.unwrap_or("/tmp".into());
        efa_os::process::link_privately(directory, &temporary.join("efa-rs")).with_context(|| {
            format!("cannot link to {} in {}", directory.display(), temporary.display())
        })
    }
}

/// Returns this program's executable, with symbolic links resolved.
pub fn program() -> Result<PathBuf> {
    env::current_exe().context("cannot find this program")
}

fn root() -> Result<PathBuf> {
    Ok(program()?.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned())
}
