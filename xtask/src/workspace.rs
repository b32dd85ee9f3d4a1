//! Where things are, according to Cargo.

use std::path::Path;

use anyhow::{Context, Result};
use cargo_metadata::{Metadata, MetadataCommand, Package};

pub struct Workspace(Metadata);

impl Workspace {
    /// The workspace around the current directory.
    pub fn locate() -> Result<Self> {
        let metadata = MetadataCommand::new().no_deps().exec();
        metadata.map(Self).context("cannot read the workspace")
    }

    pub fn root(&self) -> &Path {
        self.0.workspace_root.as_std_path()
    }

    pub fn packages(&self) -> &[Package] {
        &self.0.packages
    }
}
