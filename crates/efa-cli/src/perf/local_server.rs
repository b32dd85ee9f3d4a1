//! The server as a child process on this host.

use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use core_affinity::CoreId;

use super::batch::ControlChannel;
use crate::prefix;

/// A child `efa`. If the parent is killed, the control channel closes and the child exits.
pub struct LocalServer(Child);

impl LocalServer {
    pub fn open(core: Option<CoreId>) -> Result<(Self, ControlChannel)> {
        let mut command = Command::new(prefix::program()?);
        command.arg("SERVER").args(core.map(|core| format!("--core={}", core.id)));
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut child = Self(child.context("cannot start a second process")?);
        let pipes = child.0.stdout.take().zip(child.0.stdin.take());
        let (reader, writer) = pipes.context("the second process has no pipes")?;
        Ok((child, ControlChannel::construct(reader, writer)))
    }

    /// Kills the child, as dropping does.
    pub fn close(self) {}
}

impl Drop for LocalServer {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
