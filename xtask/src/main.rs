//! Builds, checks and measures efa-rs: `cargo xtask --help`.

mod bench;
mod cc;
mod crates;
mod cross;
mod dist;
mod fabtest;
mod filter;
mod fuzz;
mod libfabric;
mod lint;
mod packages;
mod process;
mod report;
mod sanitize;
mod sim;
mod soak;
mod test;
mod workspace;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;

use crate::filter::Filter;
use crate::workspace::Workspace;

/// Builds, checks and measures efa-rs.
#[derive(Parser)]
#[command(bin_name = "cargo xtask")]
enum Task {
    /// Run every check, as CI does; with CI=true a skipped check fails
    Test,
    /// Check every crate against CONVENTIONS.md
    LintNaming,
    /// Make the .crate files, and check that each layer has its README, example and licences
    Package,
    /// Test for Windows under Wine and for aarch64 under qemu, and run clippy for MSVC and macOS
    Cross {
        /// Run only the steps whose name contains this
        filter: Option<Filter>,
    },
    /// Build for release, and lay out target/dist
    Dist {
        /// Leave out the hardware backend, and with it the need for libibverbs
        #[arg(long)]
        no_verbs: bool,
    },
    /// Run the multi-process suite, from Rust and from C
    Fabtest {
        /// Run only the cases whose name contains this
        filter: Option<Filter>,
        /// Instead, run the hardware backend on soft-RoCE in an emulated machine (needs Debian 12)
        #[arg(long, group = "instead", conflicts_with = "filter")]
        guest: bool,
        /// Instead, run udp between network namespaces, with loss, duplicates and a partition
        #[arg(long, group = "instead")]
        hosts: bool,
        /// Instead, run libfabric's own fabtests, whose programs are in DIR
        #[arg(long, group = "instead", value_name = "DIR")]
        upstream: Option<PathBuf>,
        /// Instead, run the MPI program on MPICH
        #[arg(long, group = "instead")]
        mpich: bool,
        /// Instead, run every C scenario on the C provider, those in which it hangs too
        #[arg(long, group = "instead")]
        control: bool,
    },
    /// Play seeded runs of every operation and fault on the simulated network, against a model
    Sim(sim::Options),
    /// Feed bad bytes to the parser, an endpoint, udp and the rings (needs a C++ compiler)
    Fuzz(fuzz::Options),
    /// Run the suites under AddressSanitizer and ThreadSanitizer
    Sanitize {
        /// Run only the checks whose name contains this, such as `address` or `thread c`
        filter: Option<Filter>,
    },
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
    let workspace = Workspace::locate()?;
    match task {
        Task::Test => test::run(&workspace),
        Task::LintNaming => lint::run(&workspace),
        Task::Package => crates::check(&workspace),
        Task::Cross { filter } => cross::run(&workspace, &filter.unwrap_or_default()),
        Task::Dist { no_verbs } => dist::build_with(&workspace, !no_verbs)
            .map(|dist| println!("{}", dist.root().display())),
        Task::Fabtest { guest: true, .. } => fabtest::guest::run(&workspace),
        Task::Fabtest { filter, hosts, mpich, control, upstream, .. } => {
            let filter = filter.unwrap_or_default();
            let report = match upstream {
                Some(directory) => fabtest::run_upstream(&workspace, &directory, &filter),
                None if hosts => fabtest::run_hosts(&workspace, &filter),
                None if mpich => fabtest::run_mpich(&workspace, &filter),
                None if control => fabtest::run_control(&workspace, &filter),
                None => fabtest::run(&workspace, &filter),
            };
            report?.verdict(report::in_ci())
        }
        Task::Sim(options) => sim::run(&workspace, options),
        Task::Fuzz(options) => fuzz::run(&workspace, &options),
        Task::Sanitize { filter } => sanitize::run(&workspace, &filter.unwrap_or_default()),
        Task::Soak { minutes } => soak::run(&workspace, minutes),
        Task::Bench(options) => bench::run(&workspace, &options),
    }
}

#[test]
fn fabtest_runs_one_suite_at_a_time() {
    let parses = |line: &str| Task::try_parse_from(line.split(' ')).is_ok();
    assert!(parses("xtask fabtest --hosts loss") && parses("xtask fabtest --upstream . ours"));
    assert!(!parses("xtask fabtest --hosts --mpich") && !parses("xtask fabtest --guest loss"));
}
