//! `cargo xtask test`: every check, then a summary.

use std::process::Command;
use std::thread;

use anyhow::{Result, ensure};

use crate::filter::Filter;
use crate::process::{self, BUILD, MINUTE};
use crate::report::{self, Report};
use crate::workspace::Workspace;
use crate::{crates, cross, fabtest, lint, packages};

pub type Step = fn(&Workspace) -> Result<()>;

const STEPS: &[(&str, Step)] = &[
    ("rustfmt", |workspace| cargo(workspace, "fmt --all --check")),
    ("clippy", clippy),
    ("rustdoc", rustdoc),
    ("lint-naming", lint::run),
    ("cargo package", crates::check),
    ("tests", |workspace| process::run(&mut workspace.cargo_all("test --no-fail-fast"), BUILD)),
    ("loom", loom),
    ("ruff and mypy", python),
    ("fabtest", |workspace| fabtest::run(workspace, &Filter::default())?.into_result()),
];

pub fn run(workspace: &Workspace) -> Result<()> {
    let mut report = Report::default();
    thread::scope(|scope| {
        scope.spawn(|| prepare(workspace));
        record(&mut report, workspace, STEPS);
    });
    record(&mut report, workspace, cross::IN_CI);
    sum_up(&report)
}

/// Does slow work for later steps, in the time that earlier ones leave the cores idle. A step
/// repeats what it needs of that, and so reports any failure.
fn prepare(workspace: &Workspace) {
    _ = (packages::verbs(), packages::debian(), packages::wine());
    _ = [packages::PYTHON, packages::OPEN_MPI, packages::PEERS].map(|it| it.prefix(workspace));
    let builds = cross::builds(workspace);
    // On Linux this is for the calling thread, and what it starts.
    _ = rustix::process::nice(15);
    builds.into_iter().flatten().for_each(|mut build| _ = process::capture(&mut build, BUILD));
}

pub fn run_steps(workspace: &Workspace, steps: &[(&str, Step)]) -> Result<()> {
    let mut report = Report::default();
    record(&mut report, workspace, steps);
    sum_up(&report)
}

fn record(report: &mut Report, workspace: &Workspace, steps: &[(&str, Step)]) {
    for (name, step) in steps {
        println!("\n==== {name}");
        report.record(name, || step(workspace));
    }
}

fn sum_up(report: &Report) -> Result<()> {
    println!("\n==== summary");
    report.print_causes();
    println!();
    report.rows.iter().for_each(|row| println!("{row}"));
    println!("\n{}", report.totals());
    report.verdict(report::in_ci())
}

fn cargo(workspace: &Workspace, arguments: &str) -> Result<()> {
    process::run(&mut workspace.cargo(arguments), BUILD)
}

/// Only efa-device has code that the feature `verbs` takes away.
fn clippy(workspace: &Workspace) -> Result<()> {
    cargo(workspace, "clippy -p efa-device -- -D warnings")?;
    packages::verbs()?;
    // `--all-targets` leaves out a test that does not run by default.
    let targets = "--lib --bins --tests --benches --examples --test adapter";
    cargo(workspace, &format!("clippy --workspace {targets} --all-features -- -D warnings"))
}

fn rustdoc(workspace: &Workspace) -> Result<()> {
    packages::verbs()?;
    let mut doc = workspace.cargo("doc --workspace --no-deps --all-features");
    process::run(doc.env("RUSTDOCFLAGS", "-D warnings"), BUILD)
}

fn loom(workspace: &Workspace) -> Result<()> {
    let mut test = workspace.cargo("test -p efa-device --lib loom");
    // Other flags would make Cargo rebuild everything in the usual directory, twice a run.
    test.env("RUSTFLAGS", "--cfg loom").env("CARGO_TARGET_DIR", workspace.scratch("loom")?);
    let output = process::capture(&mut test, BUILD)?;
    print!("{output}");
    ensure!(passed(&output) > 0, "no loom test ran");
    Ok(())
}

/// How many tests passed, by the test harness's closing lines.
pub fn passed(output: &str) -> usize {
    let results = output.lines().filter_map(|line| line.strip_prefix("test result: ok. "));
    results.filter_map(|result| result.split(' ').next()?.parse::<usize>().ok()).sum()
}

fn python(workspace: &Workspace) -> Result<()> {
    let (tools, cache) =
        (packages::PYTHON.prefix(workspace)?.join("bin"), workspace.scratch("py")?);
    // It has mpi4py, and with that its types.
    let python = packages::OPEN_MPI.prefix(workspace)?.join("bin/python");
    for (tool, arguments) in [("ruff", "check"), ("ruff", "format --check"), ("mypy", "--strict")] {
        let mut check = Command::new(tools.join(tool));
        check.args(arguments.split(' ')).arg(workspace.root().join("benches/peerbench"));
        check.arg(workspace.root().join(fabtest::mpi::PROGRAM));
        if tool == "mypy" {
            check.arg("--python-executable").arg(&python);
        }
        check.env("RUFF_CACHE_DIR", &cache).env("MYPY_CACHE_DIR", &cache);
        process::run(&mut check, 5 * MINUTE)?;
    }
    Ok(())
}

#[test]
fn a_run_that_filtered_out_every_test_passed_none() {
    assert_eq!(passed("test result: ok. 0 passed; 0 failed; 0 ignored; 9 filtered out"), 0);
    assert_eq!(passed("running 12 tests\ntest result: ok. 12 passed; 0 failed"), 12);
}
