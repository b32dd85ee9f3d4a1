//! The `efa` tool.

mod control_channel;
mod decode;
mod doctor;
mod emu;
mod fabric;
mod info;
mod launch;
mod output;
mod perf;
mod prefix;
mod provider;
mod remote;
mod run;
mod units;

use std::process::ExitCode;
use std::{error, fmt, io};

use anyhow::Result;
use clap::Parser;
use tracing_subscriber::filter::LevelFilter;

const EXAMPLES: &str = "\
Examples:
  efa info                            Which device would be used, and why
  efa perf --sizes 8,64k              Latency, message rate and bandwidth on this host
  efa run -- mpiexec -n 4 ./program   An MPI job on efa-rs
  efa doctor                          Why a job fails or hangs
  efa emu -- fi_info -p efa           A program on an emulated adapter";

/// Runs, checks and measures efa-rs, a messaging library for the Elastic Fabric Adapter.
#[derive(Parser)]
#[command(name = "efa", version, propagate_version = true, after_help = EXAMPLES)]
enum Command {
    Run(run::Args),
    Doctor(doctor::Args),
    Info(info::Args),
    Perf(perf::Args),
    Emu(Box<emu::Args>),
    Decode(decode::Args),
    // clap suggests even hidden commands, so these share no letter with the others.
    /// The server that `perf` starts on this host. Its control channel is standard input and
    /// output.
    #[command(hide = true, name = "SERVER")]
    PerfServer(perf::ServerArgs),
    /// The child process in which `doctor` loads libfabric.
    #[command(hide = true, name = "PROBE")]
    DoctorProbe(doctor::ProbeArgs),
}

/// A command-line error that clap cannot detect. It exits with clap's status, 2.
#[derive(Debug)]
struct BadArgument(String);

impl fmt::Display for BadArgument {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.write_str(&self.0)
    }
}

impl error::Error for BadArgument {}

impl Command {
    fn execute(self) -> Result<ExitCode> {
        let success = |()| ExitCode::SUCCESS;
        match self {
            Self::Run(args) => run::run(&args),
            Self::Doctor(args) => doctor::run(&args),
            Self::Info(args) => info::run(&args).map(success),
            Self::Perf(args) => perf::run(&args).map(success),
            Self::Emu(args) => emu::run(&args),
            Self::Decode(args) => decode::run(&args).map(success),
            Self::PerfServer(args) => Ok(perf::run_server(&args)),
            Self::DoctorProbe(args) => doctor::probe(&args).map(success),
        }
    }
}

/// Ctrl-C needs no handler: no resource outlives the process, and the shell should see the signal.
fn main() -> ExitCode {
    let command = Command::parse();
    let log = tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).with_writer(io::stderr);
    log.without_time().with_target(false).log_internal_errors(false).init();
    command.execute().unwrap_or_else(|error| {
        if output::is_closed_pipe(&error) {
            return ExitCode::SUCCESS;
        }
        output::stderr(format_args!("error: {error:#}"));
        if error.is::<BadArgument>() { ExitCode::from(2) } else { ExitCode::FAILURE }
    })
}
