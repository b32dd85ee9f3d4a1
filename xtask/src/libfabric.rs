//! The builds of libfabric that C programs run on.

use std::path::{Path, PathBuf};
use std::process::Command;

use crate::packages;
use crate::process::{MINUTE, capture};
use crate::report::Skip;
use crate::workspace::Workspace;

pub struct Libfabric {
    pub name: String,
    /// Where the library is, unless it is the system's.
    directory: Result<Option<PathBuf>, Skip>,
}

impl Libfabric {
    /// The system's, which is 1.17 on Debian 12, and conda-forge's.
    pub fn both(workspace: &Workspace) -> [Self; 2] {
        let headers = packages::debian();
        [Self::system(headers.clone()), Self::conda(workspace, headers)]
    }

    fn system(headers: Result<(), Skip>) -> Self {
        let about = capture(Command::new("fi_info").arg("--version"), MINUTE).unwrap_or_default();
        let version = about.lines().find_map(|line| line.strip_prefix("libfabric: "));
        let name = format!("libfabric-{}", version.unwrap_or("system"));
        Self { name, directory: headers.map(|()| None) }
    }

    /// It comes without headers, so programs are built on the system's.
    pub fn conda(workspace: &Workspace, headers: Result<(), Skip>) -> Self {
        let prefix = headers.and_then(|()| packages::PEERS.prefix(workspace));
        Self { name: "libfabric-2.6".into(), directory: prefix.map(|at| Some(at.join("lib"))) }
    }

    /// `program` on this library, with its built-in providers.
    pub fn command(&self, program: &Path) -> Result<Command, Skip> {
        self.choose_for(Command::new(program))
    }

    /// The same for a command that exists.
    pub fn choose_for(&self, mut command: Command) -> Result<Command, Skip> {
        command.env_remove("FI_PROVIDER").env_remove("FI_PROVIDER_PATH");
        match self.directory.clone()? {
            Some(directory) => command.env("LD_LIBRARY_PATH", directory),
            None => command.env_remove("LD_LIBRARY_PATH"),
        };
        Ok(command)
    }
}
