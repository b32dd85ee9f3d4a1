//! `efa doctor`: whether this host, and the path to another, can run a job.
//!
//! Each submodule makes [`Finding`](finding::Finding)s. None accesses anything but local files and
//! the peer that the user has named.

mod accelerators;
mod adapters;
mod device;
mod exchange;
mod finding;
mod libfabric;
mod limits;
#[allow(unsafe_code)]
mod loader;
mod machine;
mod path;
mod rdma_core;
mod report;
mod settings;

use std::path::PathBuf;
use std::process::ExitCode;
use std::time::Duration;

use anyhow::Result;

pub use self::libfabric::{ProbeArgs, probe};
use self::machine::Machine;
use self::path::Role;
use self::report::Report;
use crate::{fabric, remote, units};

const EXAMPLES: &str = "\
The exit status is 1 if a check fails, and 0 if there are only warnings.

Examples:
  efa doctor
  efa run -- efa doctor   As a job under `efa run` finds things
  efa doctor --listen     On one host, and then on another:
  efa doctor HOST";

/// Check this host, or the path to another, and say what to do about each problem
#[derive(clap::Args)]
#[command(after_help = EXAMPLES)]
pub struct Args {
    /// The host on which `efa doctor --listen` runs, with :PORT unless that is 7473
    #[arg(value_parser = remote::parse_host)]
    host: Option<String>,
    /// Be the server of one `efa doctor HOST`; on every address and port 7473 by default
    #[arg(long, value_name = "ADDRESS:PORT", num_args = 0..=1, default_missing_value = "")]
    #[arg(conflicts_with = "host", value_parser = remote::parse_listen)]
    listen: Option<String>,
    /// How long to wait for the other host at each step, from 1ms to 1min
    #[arg(long, value_name = "TIME", value_parser = units::parse_time, default_value = "10s")]
    timeout: Duration,
    /// The libfabric that the job uses [default: the libfabric.so.1 that the loader finds]
    #[arg(long, value_name = "FILE")]
    libfabric: Option<PathBuf>,
    /// Print JSON
    #[arg(long)]
    json: bool,
}

pub fn run(args: &Args) -> Result<ExitCode> {
    let mut report = Report::new(args.json);
    let (machine, fabric) = (Machine::this(), fabric::select());
    report.extend(settings::check());
    report.extend(adapters::check(&machine, &fabric));
    let has_adapter = !machine.adapters.is_empty();
    report.extend(has_adapter.then(rdma_core::check));
    report.extend(limits::check(has_adapter));
    report.extend(device::check(&fabric));
    report.extend(accelerators::check(&fabric));
    report
        .extend(efa_os::process::HAS_PRELOAD.then(|| libfabric::check(args.libfabric.as_deref())));
    let role = args.host.as_deref().map(Role::Connect);
    if let Some(role) = role.or(args.listen.as_deref().map(Role::Listen)) {
        path::check(role, args.timeout, &machine, &fabric, &mut report);
    }
    report.finish()
}
