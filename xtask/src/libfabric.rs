//! The builds of libfabric that C programs run on.

use std::ffi::OsStr;
use std::process::Command;

use anyhow::Result;

use crate::data_path::DataPath;
use crate::install;
use crate::process::{MINUTE, capture};
use crate::workspace::Workspace;

pub struct Libfabric {
    pub name: String,
    /// The workspace whose conda environment has the library, unless it is the system's.
    conda: Option<&'static Workspace>,
    /// How it and efa-rs reach an adapter.
    pub data_path: DataPath,
}

impl Libfabric {
    /// The system's, which is 1.17 on Debian 12.
    pub fn system() -> Self {
        // If this fails, so does each case that uses the library.
        _ = install::debian();
        let about = capture(Command::new("fi_info").arg("--version"), MINUTE).unwrap_or_default();
        let version = about.lines().find_map(|line| line.strip_prefix("libfabric: "));
        Self {
            name: format!("libfabric-{}", version.unwrap_or("system")),
            conda: None,
            data_path: DataPath::System,
        }
    }

    /// conda-forge's. It comes without headers, so programs are built on the system's.
    pub fn conda(workspace: &'static Workspace) -> Self {
        Self { name: "libfabric-2.6".into(), conda: Some(workspace), data_path: DataPath::Rings }
    }

    /// A command that runs `program` on this library, with its built-in providers.
    pub fn command(&self, program: impl AsRef<OsStr>) -> Result<Command> {
        self.choose_for(Command::new(program))
    }

    /// Makes `command` run on this library, with its built-in providers.
    pub fn choose_for(&self, mut command: Command) -> Result<Command> {
        install::debian()?;
        command.env_remove("FI_PROVIDER").env_remove("FI_PROVIDER_PATH");
        command.env_remove("LD_LIBRARY_PATH");
        if let Some(workspace) = self.conda {
            // libfabric is in the same directory as rdma-core.
            self.data_path.choose_for(workspace, &mut command)?;
        }
        Ok(command)
    }
}
