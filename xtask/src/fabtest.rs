//! `cargo xtask fabtest`: the multi-process suite. Each module below is a source of cases.

mod adapter;
mod c;
mod case;
pub mod guest;
mod peerbench;
mod rust;
mod tool;

use anyhow::Result;

use self::case::Case;
use crate::dist::{self, Dist};
use crate::filter::Filter;
use crate::libfabric::Libfabric;
use crate::report::Report;
use crate::workspace::Workspace;

/// What a source may build its cases from.
struct Setting<'a> {
    workspace: &'a Workspace,
    dist: Dist,
    libfabrics: [Libfabric; 2],
}

type Source = fn(&Setting) -> Result<Vec<Case>>;

const SOURCES: &[(&str, Source)] = &[
    ("adapter", adapter::cases),
    ("rust", rust::cases),
    ("c", c::cases),
    ("peerbench", peerbench::cases),
    ("tool", tool::cases),
];

pub fn run(workspace: &Workspace, filter: &Filter) -> Result<Report> {
    let dist = dist::build(workspace)?;
    let setting = Setting { workspace, dist, libfabrics: Libfabric::both(workspace) };
    let mut report = Report::default();
    let mut cases = Vec::new();
    for (name, source) in SOURCES {
        // A broken source fails whatever the filter, since it may have held a match.
        match source(&setting) {
            Ok(found) if !found.is_empty() => cases.extend(found),
            Ok(_) => println!("{}", report.record(name, || anyhow::bail!("it lists no cases"))),
            Err(error) => println!("{}", report.record(name, || Err(error))),
        }
    }
    let cases = filter.select(cases, |case| case.name.clone());
    for case in cases.inspect_err(|_| report.print_causes())? {
        println!("{}", report.record(&case.name.clone(), || case.run()));
    }
    report.print_causes();
    println!("\n{}", report.totals());
    Ok(report)
}
