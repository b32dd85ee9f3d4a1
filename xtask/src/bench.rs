//! `cargo xtask bench`: ours beside libfabric's `shm` and a bare ring, under like conditions.

mod chart;
mod comparison;
mod page;
mod point;
mod rig;
mod sample;
mod udp;

use std::fs;
use std::num::NonZeroUsize;

use anyhow::{Context, Result};

use self::comparison::Comparison;
use self::point::Point;
use self::rig::Rig;
use crate::filter::Filter;
use crate::workspace::Workspace;

#[derive(clap::Args)]
pub struct Options {
    /// Measure only the rows whose name contains this, such as `bw 64k`; implies --dry-run
    filter: Option<Filter>,
    /// Comparable pairs of runs to take for each row
    #[arg(long, default_value = "5")]
    rounds: NonZeroUsize,
    /// Print the table, and leave docs/ as it is
    #[arg(long)]
    dry_run: bool,
    /// Instead, measure udp against libfabric's tcp provider, for docs/udp.md
    #[arg(long)]
    udp: bool,
}

pub fn run(workspace: &Workspace, options: &Options) -> Result<()> {
    if options.udp {
        return udp::run(workspace, options);
    }
    let points = options.filter.clone().unwrap_or_default().select(Point::all(), Point::name)?;
    let rig = Rig::build(workspace)?;
    let mut rows = Vec::new();
    println!("{}", page::HEADER);
    for point in points {
        let run = |contender| rig.run(contender, point);
        let row = Comparison::measure(point, options.rounds.get(), run).context(point.name())?;
        println!("{}", page::row(&row));
        rows.push(row);
    }
    let caption = page::caption(&rows, options.rounds.get());
    println!("\n{caption}");
    if options.dry_run || options.filter.is_some() {
        return Ok(());
    }
    let path = workspace.root().join("docs/performance.md");
    let old =
        fs::read_to_string(&path).with_context(|| format!("cannot read {}", path.display()))?;
    let (text, chart) = (page::rewrite(&old, &rows, &caption)?, chart::draw(&rows)?);
    fs::write(&path, text)?;
    fs::write(path.with_extension("svg"), chart)?;
    println!("\nWrote {} and its chart", path.display());
    Ok(())
}
