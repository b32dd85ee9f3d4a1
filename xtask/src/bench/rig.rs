//! The programs that measure, built and ready to run.

use std::path::PathBuf;
use std::process::Command;

use anyhow::Result;

use super::point::Point;
use super::sample::Sample;
use crate::dist::{self, Dist};
use crate::libfabric::Libfabric;
use crate::process::{MINUTE, capture};
use crate::workspace::Workspace;
use crate::{cc, packages};

#[derive(Clone, Copy, PartialEq)]
pub enum Contender {
    Ours,
    Shm,
    Ring,
}

pub struct Rig {
    dist: Dist,
    libfabric: Libfabric,
    peerbench: PathBuf,
    ring: PathBuf,
}

impl Rig {
    pub fn build(workspace: &Workspace) -> Result<Self> {
        packages::debian()?;
        let directory = workspace.scratch("bench")?;
        let (peerbench, ring) = (directory.join("peerbench"), directory.join("ring"));
        for program in [&peerbench, &ring] {
            capture(&mut cc::compile_benchmark(workspace, program), MINUTE)?;
        }
        let libfabric = Libfabric::conda(workspace, Ok(()));
        Ok(Self { dist: dist::build(workspace)?, libfabric, peerbench, ring })
    }

    pub fn run(&self, contender: Contender, point: Point) -> Result<Sample> {
        Sample::parse(&capture(&mut self.command(contender, point)?, MINUTE)?)
    }

    pub fn command(&self, contender: Contender, point: Point) -> Result<Command> {
        let size = point.size.to_string();
        if contender == Contender::Ring {
            let mut ring = Command::new(&self.ring);
            ring.args([if point.is_stream() { "bw" } else { "lat" }, &size]);
            return Ok(ring);
        }
        let mut command = self.libfabric.command(&self.peerbench)?;
        // Short runs, so that a pair often fits between two changes of the hop.
        command.args(["-T", "100", "-t", point.test]);
        command.args([if point.is_transfer() { "-s" } else { "-n" }, &size]);
        match contender {
            Contender::Ours => {
                command.args(["-p", "efa", "-f", "efa"]).envs([self.dist.provider_path()])
            }
            _ => command.args(["-p", "shm"]),
        };
        Ok(command)
    }
}
