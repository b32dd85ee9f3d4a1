//! A follower on this host.

use std::process::{Child, Command, Stdio};

use anyhow::{Context, Result};
use core_affinity::CoreId;

use super::note::Link;
use crate::prefix;

/// A second process of this program. If the first is killed, its link closes, and it exits.
pub struct Partner(Child);

impl Partner {
    pub fn open(core: Option<CoreId>) -> Result<(Self, Link)> {
        let mut command = Command::new(prefix::program()?);
        command.arg("PARTNER").args(core.map(|core| format!("--core={}", core.id)));
        let child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn();
        let mut partner = Self(child.context("cannot start a second process")?);
        let pipes = partner.0.stdout.take().zip(partner.0.stdin.take());
        let (reader, writer) = pipes.context("the second process has no pipes")?;
        Ok((partner, Link::construct(reader, writer)))
    }

    /// Ends it, as dropping does.
    pub fn close(self) {}
}

impl Drop for Partner {
    fn drop(&mut self) {
        _ = self.0.kill();
        _ = self.0.wait();
    }
}
