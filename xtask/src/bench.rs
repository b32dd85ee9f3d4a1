//! `cargo xtask bench`: efa-rs against other implementations, under the same conditions.
//!
//! The *floor* is what a bare program with no protocol achieves on this machine. The *hop* is the
//! one-way latency of a cache line between the two cores, which a hypervisor can change at any time.

mod chart;
mod comparison;
pub mod engine;
mod page;
mod plan;
mod point;
mod programs;
mod sample;
mod target;

use std::fs;
use std::num::NonZeroUsize;

use anyhow::{Context, Result};

use self::comparison::Comparison;
use self::point::Point;
use self::programs::Programs;
use crate::runner::select;
use crate::workspace::Workspace;

#[derive(clap::Args)]
pub struct Options {
    /// Measure only the rows whose name contains one of these, such as `bw 64k` or `ucx`; implies --dry-run
    filters: Vec<String>,
    /// Comparable pairs of runs to take for each row
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// Print the table, and leave docs/ as it is
    #[arg(long)]
    dry_run: bool,
}

pub fn run(workspace: &'static Workspace, options: &Options) -> Result<()> {
    let points = select(plan::points(), &options.filters, Point::name)?;
    let programs = Programs::build(workspace)?;
    let mut rows = Vec::new();
    println!("{}", page::HEADER);
    for point in points {
        let (run, floor) = (|side| programs.run(side, point), || programs.floor(point));
        let row = Comparison::measure(point, options.rounds.get(), run, floor);
        let row = row.context(point.name())?;
        println!("{}", page::row(&row));
        rows.push(row);
    }
    if let Some(targets) = page::targets(&rows) {
        println!("\n{targets}");
    }
    let caption = page::caption(options.rounds.get(), &programs.versions()?);
    println!("\n{caption}");
    if options.dry_run || !options.filters.is_empty() {
        return Ok(());
    }
    let path = workspace.root().join("docs/reference/performance.md");
    let old =
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, chart) = (page::rewrite(&old, &rows, &caption)?, chart::draw(&rows)?);
    fs::write(&path, text)?;
    fs::write(path.with_extension("svg"), chart)?;
    println!("\nWrote {} and its chart", path.display());
    Ok(())
}
