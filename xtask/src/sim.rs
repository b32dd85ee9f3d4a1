//! `cargo xtask sim`: the deterministic simulation, optimised and with every assertion.

use std::ops::Range;
use std::process::Command;
use std::time::Duration;

use anyhow::{Result, ensure};

use crate::process::{self, BUILD, MINUTE};
use crate::workspace::Workspace;

/// Far more than a seed takes on a busy machine.
const TIME_PER_SEED: Duration = Duration::from_millis(100);

#[derive(clap::Args)]
pub struct Options {
    /// How many seeds to run, or which: 5000, or 1000..2000
    #[arg(long, value_name = "N|A..B", default_value = "10000", value_parser = seeds)]
    seeds: Range<u64>,
    /// Replay one seed, and print each operation, packet and completion
    #[arg(long, conflicts_with = "seeds")]
    seed: Option<u64>,
}

fn seeds(text: &str) -> Result<Range<u64>> {
    let number = |text: &str| text.trim().replace(['_', ','], "").parse();
    let (first, end) = text.split_once("..").unwrap_or(("0", text));
    let seeds = number(first)?..number(end)?;
    ensure!(!seeds.is_empty(), "that is no seed at all; `--seed N` replays one");
    Ok(seeds)
}

pub fn run(workspace: &Workspace, options: Options) -> Result<()> {
    let seeds = options.seed.map_or(options.seeds, |seed| seed..seed.saturating_add(1));
    process::run(&mut workspace.cargo("build -p efa-sim --profile sim"), BUILD)?;
    let count = u32::try_from(seeds.end - seeds.start).unwrap_or(u32::MAX);
    let mut sim = Command::new(workspace.target().join("sim/efa-sim"));
    sim.args([seeds.start, seeds.end].map(|seed| seed.to_string()));
    process::run(&mut sim, MINUTE + TIME_PER_SEED * count)
}

#[test]
fn seeds_are_a_count_or_a_range() {
    assert_eq!(seeds("100,000").unwrap(), 0..100_000);
    assert_eq!(seeds("7 .. 9").unwrap(), 7..9);
    assert!(["0", "9..7", "many"].iter().all(|text| seeds(text).is_err()));
}
