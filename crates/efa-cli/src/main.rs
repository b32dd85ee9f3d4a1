//! The `efa` tool.

#![forbid(unsafe_code)]

mod decode;
mod emu;
mod fabric;
mod info;
mod perf;
mod units;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use tracing_subscriber::filter::LevelFilter;

const EXAMPLES: &str = "\
Examples:
  efa info                   Which device would be used, and why
  efa perf                   Latency, message rate and bandwidth on this host
  efa perf --sizes 8,64k     The same, for two sizes
  efa emu -- fi_info -p efa  A program on an emulated adapter";

/// Inspects and measures efa-rs, a messaging library for the Elastic Fabric Adapter.
#[derive(Parser)]
#[command(name = "efa", version, after_help = EXAMPLES)]
enum Command {
    Info(info::Args),
    Perf(perf::Args),
    Emu(emu::Args),
    Decode(decode::Args),
    /// The second process of `perf`, which takes its orders on standard input.
    #[command(hide = true)]
    PerfPartner(perf::PartnerArgs),
}

fn main() -> ExitCode {
    let command = Command::parse();
    let log = tracing_subscriber::fmt().with_max_level(LevelFilter::WARN).with_writer(io::stderr);
    log.without_time().with_target(false).init();
    let outcome = match command {
        Command::Info(args) => info::run(&args),
        Command::Perf(args) => perf::run(&args),
        Command::Emu(args) => emu::run(&args),
        Command::Decode(args) => decode::run(&args),
        Command::PerfPartner(args) => return perf::serve(&args),
    };
    match outcome {
        Err(error) if !is_closed_pipe(&error) => {
            _ = writeln!(io::stderr(), "error: {error:#}");
            ExitCode::FAILURE
        }
        _ => ExitCode::SUCCESS,
    }
}

/// Whoever read our output has seen enough, as in `efa perf | head`.
fn is_closed_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}
