//! Where things are, according to Cargo.

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;
use std::{env, fs};

use anyhow::{Context, Result, anyhow};
use cargo_metadata::{Metadata, MetadataCommand, Package};

use crate::dist::{self, Dist};
use crate::install;
use crate::process::build_once;

pub struct Workspace(Metadata, OnceLock<Result<Dist>>);

impl Workspace {
    /// The workspace around the current directory.
    pub fn locate() -> Result<Self> {
        let metadata = MetadataCommand::new().no_deps().exec();
        Ok(Self(metadata.context("cannot read the workspace")?, OnceLock::new()))
    }

    pub fn root(&self) -> &Path {
        self.0.workspace_root.as_std_path()
    }

    pub fn target(&self) -> &Path {
        self.0.target_directory.as_std_path()
    }

    /// A directory of our own under the target directory.
    pub fn scratch(&self, name: &str) -> Result<PathBuf> {
        let path = self.target().join("xtask").join(name);
        fs::create_dir_all(&path).with_context(|| format!("cannot make {}", path.display()))?;
        Ok(path)
    }

    /// Cargo, in the workspace's root, with arguments that spaces separate.
    pub fn cargo(&self, arguments: &str) -> Command {
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or("cargo".into()));
        cargo.args(arguments.split(' ')).current_dir(self.root());
        cargo.env("CARGO_TARGET_DIR", self.target());
        cargo
    }

    /// A cargo `command` for all that the checks build for this machine, with the feature `verbs`
    /// if that can be built. With other packages or features, the same crates would be built again.
    pub fn cargo_all(&self, command: &str) -> Command {
        let mut cargo = self.cargo(&format!("{command} --workspace --exclude efa-benches"));
        cargo.args(install::verbs().is_ok().then_some("--features=verbs"));
        cargo
    }

    /// Builds the programs and the examples with debug assertions, and returns their directory.
    pub fn debug_programs(&self) -> Result<PathBuf> {
        build_once(&mut self.cargo_all("build --bin efa-fabtest --examples"))?;
        Ok(self.target().join("debug"))
    }

    /// The release build, which the first call makes.
    pub fn dist(&self) -> Result<&Dist> {
        self.1.get_or_init(|| dist::build(self)).as_ref().map_err(|error| anyhow!("{error:#}"))
    }

    pub fn packages(&self) -> &[Package] {
        &self.0.packages
    }
}
