//! The multi-process functional suite. `cargo xtask fabtest` runs all of it.
//!
//! A case is one function that every [`Rank`](rank::Rank) of a [`Job`] runs, on any [`Device`].

#![forbid(unsafe_code)]

mod cases;
mod channel;
mod device;
mod footprint;
mod job;
mod message;
mod rank;
mod soak;

use std::io::{self, Write};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, ensure};
use clap::Parser;
use efa_rdm::{Fabric, Settings};

use crate::cases::{CASES, Case};
use crate::device::{DEVICES, Device};
use crate::job::Job;

/// Runs functional tests of efa-rs between several ranks.
#[derive(Parser)]
#[command(version)]
enum Command {
    /// Print one `DEVICE CASE` per line
    List,
    /// Run one case; the exit status is 0 if it passes
    Run {
        #[arg(value_parser = Device::named)]
        device: &'static Device,
        #[arg(value_parser = Case::named)]
        case: &'static Case,
        /// Start each rank that is a process through this command, with its number for {}
        #[arg(long, value_name = "COMMAND", default_value = "")]
        launcher: String,
    },
    /// Run mixed traffic while peers are killed and restarted (Linux only)
    Soak {
        #[arg(value_parser = Device::named)]
        device: &'static Device,
        seconds: u64,
    },
    /// Run one process of a soak, controlled through standard input and output
    #[command(hide = true)]
    Worker { id: u64 },
    /// Run one rank of a job, controlled through standard input and output
    #[command(hide = true)]
    Rank {
        #[arg(value_parser = Case::named)]
        case: &'static Case,
        id: usize,
    },
}

fn main() -> ExitCode {
    let outcome = match Command::parse() {
        Command::List => list(),
        Command::Run { device, case, launcher } => run(device, case, &launcher),
        Command::Soak { device, seconds } => soak::run(device, Duration::from_secs(seconds)),
        Command::Worker { id } => soak::run_child(id),
        Command::Rank { case, id } => {
            let fabric = Settings::from_env().and_then(Fabric::open);
            rank::run_child(case, id, fabric, io::stdin(), io::stdout())
        }
    };
    let outcome = outcome.inspect_err(|error| eprintln!("error: {error:#}"));
    outcome.map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn list() -> Result<()> {
    let lines = DEVICES.iter().flat_map(|device| {
        let cases = CASES.iter().filter(|case| device.can_run(case));
        cases.map(|case| format!("{} {}\n", device.name, case.name))
    });
    Ok(io::stdout().write_all(lines.collect::<String>().as_bytes())?)
}

fn run(device: &Device, case: &'static Case, launcher: &str) -> Result<()> {
    ensure!(
        device.can_run(case),
        "{} kills a process, which {} cannot detect",
        case.name,
        device.name
    );
    Job::open(device, case, launcher)?.close()
}
