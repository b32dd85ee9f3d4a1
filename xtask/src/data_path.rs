//! The ways in which efa-rs can reach an emulated adapter. A run chooses one, and fails on any other.

use std::fs;
use std::process::Command;

use anyhow::Result;

use crate::install;
use crate::workspace::Workspace;

#[derive(Clone, Copy, PartialEq)]
pub enum DataPath {
    /// The default, on conda-forge's rdma-core, which describes the rings.
    Rings,
    /// That rdma-core, with the direct data path turned off.
    Libibverbs,
    /// The default, on the system's rdma-core. Debian 12's is too old to describe the rings.
    System,
}

impl DataPath {
    pub fn name(self) -> &'static str {
        match self {
            Self::Rings => "rings",
            Self::Libibverbs => "libibverbs",
            Self::System => "system",
        }
    }

    /// Gives `command` the libraries and the setting.
    pub fn choose_for(self, workspace: &Workspace, command: &mut Command) -> Result<()> {
        command.env_remove("LD_LIBRARY_PATH").env_remove("FI_EFA_USE_DATA_PATH_DIRECT");
        if self != Self::System {
            command.env("LD_LIBRARY_PATH", install::PEERS.prefix(workspace)?.join("lib"));
        }
        if self == Self::Libibverbs {
            command.env("FI_EFA_USE_DATA_PATH_DIRECT", "0");
        }
        Ok(())
    }

    /// Makes efa-rs refuse to open a queue on another path, under the emulator's `options`.
    pub fn expect_in(self, command: &mut Command, options: &str) {
        command.env("EFA_TEST_DATA_PATH", self.description(options));
    }

    /// The start of what efa-rs says of its path, under the emulator's `options`.
    pub fn description(self, options: &str) -> &'static str {
        let has_sub_cqs = ["--profile none", "--profile p4d"].iter().any(|it| options.contains(it));
        match self {
            Self::Libibverbs => "libibverbs, because FI_EFA_USE_DATA_PATH_DIRECT is off",
            _ if has_sub_cqs => "libibverbs, because the completion queues of a first-generation",
            Self::System if !system_describes_rings() => "libibverbs, because libefa is too old",
            _ => "direct",
        }
    }
}

fn system_describes_rings() -> bool {
    let header = install::verbs().map(|()| fs::read_to_string("/usr/include/infiniband/efadv.h"));
    matches!(header, Ok(Ok(text)) if text.contains("efadv_query_qp_wqs"))
}
