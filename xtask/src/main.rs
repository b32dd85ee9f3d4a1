//! Builds, checks and measures efa-rs: `cargo xtask --help`.

mod bench;
mod cc;
mod cross;
mod data_path;
mod dist;
mod fabtest;
mod fuzz;
mod install;
mod libfabric;
mod lint;
mod package;
mod process;
mod runner;
mod sanitize;
mod sim;
#[path = "../../tests/harness/src/skipped.rs"]
mod skipped;
mod soak;
mod test;
mod wheel;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use libtest_mimic::Arguments;

use crate::runner::{Case, Runner};
use crate::workspace::Workspace;

/// Builds, checks and measures efa-rs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run the checks that CI runs; with CI=true a skipped check fails
    Test {
        /// Add Wine, aarch64, the sanitizers, packet loss, fuzzing, the long simulation and more
        #[arg(long)]
        full: bool,
        /// Run only the steps whose name contains one of these
        filters: Vec<String>,
    },
    /// Check every crate against CONVENTIONS.md
    LintNaming,
    /// Build for release, and lay out target/dist
    Dist,
    /// Run the multi-process suite, from Rust and from C
    Fabtest {
        /// Instead, run the hardware backend on soft-RoCE in a virtual machine (needs Debian 12)
        #[arg(long, group = "instead", conflicts_with = "filter")]
        soft_roce: bool,
        /// Instead, run udp between network namespaces, with loss, duplicates and a partition
        #[arg(long, group = "instead")]
        hosts: bool,
        /// Instead, run NIXL, Mooncake, Intel MPI and mpi4py's tests, from PyPI and conda-forge
        #[arg(long, group = "instead")]
        clients: bool,
        /// Instead, run libfabric's own fabtests, whose programs are in DIR
        #[arg(long, group = "instead", value_name = "DIR")]
        upstream: Option<PathBuf>,
        #[command(flatten)]
        arguments: Arguments,
    },
    /// Run seeded sequences of every operation and fault on the simulated network, against a model
    Sim(sim::Options),
    /// Feed bad bytes to the parser, an endpoint, udp and the rings (needs a C++ compiler)
    Fuzz(fuzz::Options),
    /// Run the suites under AddressSanitizer and ThreadSanitizer
    Sanitize(Arguments),
    /// Run mixed traffic on shm and on udp while peers are killed and restarted
    Soak {
        /// For how long
        #[arg(long, default_value_t = 10)]
        minutes: u32,
    },
    /// Measure against libfabric's providers and UCX, and update docs/reference/performance.md
    Bench(bench::Options),
}

fn main() -> ExitCode {
    run(Task::parse())
        .inspect_err(|error| eprintln!("error: {error:#}"))
        .map_or(ExitCode::FAILURE, |()| ExitCode::SUCCESS)
}

fn run(task: Task) -> Result<()> {
    let workspace = Box::leak(Box::new(Workspace::locate()?));
    match task {
        Task::Test { full, filters } => test::run(workspace, full, &filters),
        Task::LintNaming => lint::run(workspace),
        Task::Dist => dist::build(workspace).map(|dist| println!("{}", dist.root().display())),
        Task::Fabtest { soft_roce: true, .. } => fabtest::soft_roce::run(workspace),
        Task::Fabtest { hosts, clients, upstream, arguments, .. } => {
            let cases = match upstream {
                Some(directory) => fabtest::upstream::cases(workspace, &directory),
                None if hosts => fabtest::hosts::cases(workspace),
                None if clients => fabtest::clients::cases(workspace),
                None => fabtest::cases(workspace),
            };
            run_cases("fabtest", cases?, &arguments)
        }
        Task::Sim(options) => sim::run(workspace, options),
        Task::Fuzz(options) => fuzz::run(workspace, &options),
        Task::Sanitize(arguments) => {
            let mut cases = sanitize::cases(workspace, sanitize::ADDRESS)?;
            cases.extend(sanitize::cases(workspace, sanitize::THREAD)?);
            run_cases("sanitize", cases, &arguments)
        }
        Task::Soak { minutes } => soak::run(workspace, minutes),
        Task::Bench(options) => bench::run(workspace, &options),
    }
}

fn run_cases(name: &'static str, cases: Vec<Case>, arguments: &Arguments) -> Result<()> {
    let mut runner = Runner::default();
    runner.run([(name, Ok(cases))], arguments);
    if arguments.list { Ok(()) } else { runner.finish() }
}

#[test]
fn fabtest_runs_one_suite_at_a_time() {
    let parses = |line: &str| Task::try_parse_from(line.split(' ')).is_ok();
    assert!(parses("xtask fabtest --hosts loss") && parses("xtask fabtest --upstream . ours"));
    assert!(
        !parses("xtask fabtest --hosts --soft-roce") && !parses("xtask fabtest --soft-roce loss")
    );
}
