//! Builds, checks and measures efa-rs: `cargo xtask --help`.

mod lint;
mod workspace;

use anyhow::Result;
use clap::Parser;

use crate::workspace::Workspace;

/// Builds, checks and measures efa-rs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Check every crate against CONVENTIONS.md
    LintNaming,
}

fn main() -> Result<()> {
    let task = Task::parse();
    let workspace = Workspace::locate()?;
    match task {
        Task::LintNaming => lint::run(&workspace),
    }
}
