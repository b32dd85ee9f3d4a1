//! What the cases that run under `efa emu` share.

use std::ffi::{OsStr, OsString};
use std::process::{self, Command};
use std::sync::atomic::{AtomicU32, Ordering};

use anyhow::Result;

use crate::data_path::DataPath;
use crate::dist::Dist;
use crate::libfabric::Libfabric;
use crate::workspace::Workspace;

/// An implementation of libfabric's `efa` provider.
#[derive(Clone, Copy)]
pub enum Provider {
    Ours,
    /// The C provider that is built into libfabric.
    Stock,
}

impl Provider {
    pub fn name(self) -> &'static str {
        match self {
            Self::Ours => "ours",
            Self::Stock => "stock",
        }
    }

    /// The `NAME=VALUE` that chooses it. libfabric takes an empty path for none.
    pub fn assignment(self, dist: &Dist) -> OsString {
        let (name, path) = dist.provider_path();
        let path = matches!(self, Self::Ours).then_some(path).unwrap_or_default();
        [name.into(), path].join(OsStr::new("="))
    }
}

/// Makes `efa`, a command for the tool, into `efa emu`. Add `--` and a program.
///
/// Each call gets an emulated network of its own, since cases run in parallel.
pub fn emu(mut efa: Command, options: &str) -> Command {
    static g_worlds: AtomicU32 = AtomicU32::new(0);
    let world = format!("xtask-{}-{}", process::id(), g_worlds.fetch_add(1, Ordering::Relaxed));
    efa.args(["emu", "--world", &world]).args(options.split_whitespace());
    efa
}

/// As [`emu`], for a program that uses `libfabric`.
pub fn emu_on(libfabric: &Libfabric, dist: &Dist, options: &str) -> Result<Command> {
    let mut command = emu(libfabric.command(dist.tool())?, options);
    libfabric.data_path.expect_in(&mut command, options);
    // Programs that ask for an API before 1.18 would get no RDMA from the C provider.
    if !options.contains("--profile none") {
        command.env("FI_EFA_USE_DEVICE_RDMA", "1");
    }
    Ok(command)
}

/// As [`emu`], for a Rust program, which takes `path` to the adapter.
pub fn emu_through(path: DataPath, workspace: &Workspace, options: &str) -> Result<Command> {
    let mut command = emu(Command::new(workspace.dist()?.tool()), options);
    path.choose_for(workspace, &mut command)?;
    path.expect_in(&mut command, options);
    Ok(command)
}
