//! The libraries that `cargo xtask dist` lays out around this program, wherever that was copied.

use std::env;
use std::path::{self, Path, PathBuf};

use anyhow::{Context, Result, ensure};

/// A directory of the prefix.
pub struct Part {
    /// For people.
    pub name: &'static str,
    /// Its place in the prefix.
    pub directory: &'static str,
    /// What it must have.
    pub files: &'static [&'static str],
    /// Whether the variable that is to name the directory can express this path.
    pub can_be_at: fn(&[u8]) -> bool,
}

impl Part {
    /// Its real path: `given`, or else beside this program.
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

    /// `directory`, or a link to it if its variable cannot express that path.
    pub fn expressible(&self, directory: &Path) -> Result<PathBuf> {
        let will_do = |path: &Path| (self.can_be_at)(path.as_os_str().as_encoded_bytes());
        if will_do(directory) {
            return Ok(directory.to_owned());
        }
        let temporary = Some(path::absolute(env::temp_dir())?).filter(|path| will_do(path));
        let temporary = temporary.unwrap_or("/tmp".into());
        efa_os::process::link_privately(directory, &temporary.join("efa-rs")).with_context(|| {
            format!("cannot link to {} in {}", directory.display(), temporary.display())
        })
    }
}

/// This program's own file, with every link resolved.
pub fn program() -> Result<PathBuf> {
    env::current_exe().context("cannot find this program")
}

fn root() -> Result<PathBuf> {
    Ok(program()?.ancestors().nth(2).unwrap_or(Path::new("/")).to_owned())
}
