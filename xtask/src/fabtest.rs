//! `cargo xtask fabtest`: the multi-process suite. Each module below is a source of cases.

mod adapter;
mod c;
mod case;
mod control;
pub mod cost;
mod defaults;
pub mod emulated;
mod emulator;
mod examples;
pub mod guest;
mod header;
mod hmem;
mod hosting;
mod hosts;
mod interop;
mod mixed;
pub mod mpi;
mod peerbench;
pub mod rust;
mod scale;
mod tool;
mod traffic;
mod upstream;

use std::path::Path;
use std::rc::Rc;

use anyhow::Result;

use self::case::Case;
use crate::cc::{self, Program};
use crate::dist::{self, Dist};
use crate::filter::Filter;
use crate::libfabric::Libfabric;
use crate::report::Report;
use crate::workspace::Workspace;

/// What a source may build its cases from.
struct Setting<'a> {
    workspace: &'a Workspace,
    dist: Dist,
    /// A copy of it.
    moved: Dist,
    libfabrics: [Libfabric; 2],
    /// Those of efa-ffi's tests/c.
    c_programs: Programs,
    /// Those of its tests/defaults.
    defaults_programs: Programs,
}

/// By name.
type Programs = Vec<(String, Rc<Program>)>;

impl<'a> Setting<'a> {
    fn build(workspace: &'a Workspace) -> Result<Self> {
        let dist = dist::build(workspace)?;
        let moved = dist.moved(workspace)?;
        let programs = |directory: &str| -> Result<Programs> {
            let sources = workspace.root().join("crates/efa-ffi/tests").join(directory);
            let scratch = workspace.scratch(directory)?;
            let programs = cc::programs(&sources)?.into_iter().map(|(name, source)| {
                let program = Program::new(source, scratch.join(&name), dist.include());
                (name, program)
            });
            Ok(programs.collect())
        };
        let (c_programs, defaults_programs) = (programs("c")?, programs("defaults")?);
        let libfabrics = Libfabric::both(workspace);
        Ok(Self { workspace, dist, moved, libfabrics, c_programs, defaults_programs })
    }
}

type Source = fn(&Setting) -> Result<Vec<Case>>;

const SOURCES: &[(&str, Source)] = &[
    ("adapter", adapter::cases),
    ("rust", rust::cases),
    ("examples", examples::cases),
    ("scale", scale::cases),
    ("c", c::cases),
    ("defaults", defaults::cases),
    ("control", |setting| control::cases(setting, false)),
    ("header", header::cases),
    ("hosting", hosting::cases),
    ("hmem", hmem::cases),
    ("peerbench", peerbench::cases),
    ("cost", cost::cases),
    ("interop", interop::cases),
    ("mixed", mixed::cases),
    ("mpi", |setting| mpi::cases(setting, &mpi::OPEN_MPI)),
    ("tool", tool::cases),
    ("emulator", emulator::cases),
];

pub fn run(workspace: &Workspace, filter: &Filter) -> Result<Report> {
    let setting = Setting::build(workspace)?;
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
    run_cases(cases, filter, report)
}

pub fn run_hosts(workspace: &Workspace, filter: &Filter) -> Result<Report> {
    run_cases(hosts::cases(&Setting::build(workspace)?)?, filter, Report::default())
}

/// Runs libfabric's own tests on our provider, on the C provider, and between the two.
pub fn run_upstream(workspace: &Workspace, directory: &Path, filter: &Filter) -> Result<Report> {
    let cases = upstream::cases(&Setting::build(workspace)?, directory)?;
    run_cases(cases, filter, Report::default())
}

pub fn run_control(workspace: &Workspace, filter: &Filter) -> Result<Report> {
    run_cases(control::cases(&Setting::build(workspace)?, true)?, filter, Report::default())
}

pub fn run_mpich(workspace: &Workspace, filter: &Filter) -> Result<Report> {
    run_cases(mpi::cases(&Setting::build(workspace)?, &mpi::MPICH)?, filter, Report::default())
}

fn run_cases(cases: Vec<Case>, filter: &Filter, mut report: Report) -> Result<Report> {
    let cases = filter.select(cases, |case| case.name.clone());
    for case in cases.inspect_err(|_| report.print_causes())? {
        println!("{}", report.record(&case.name.clone(), || case.run()));
    }
    report.print_causes();
    println!("\n{}", report.totals());
    Ok(report)
}
