//! `cargo xtask test`: the steps of both tiers.

use std::path::Path;
use std::process::Command;
use std::thread;
use std::time::Duration;

use anyhow::{Result, ensure};
use libtest_mimic::Arguments;

use crate::process::{self, BUILD, MINUTE, capture};
use crate::runner::Step::{Check, Suite};
use crate::runner::{self, Runner, Skip, Step};
use crate::workspace::Workspace;
use crate::{cross, fabtest, install, package, sanitize, wheel};

/// The first stage. Its steps all start at once, because most of them keep only one core busy or
/// wait for Cargo's lock.
const BUILDS: &[Step] = &[
    Check("build tests", |workspace| run_long(workspace.cargo_all("test --no-run"))),
    Check("release build", |workspace| workspace.dist().map(drop)),
    Check("wheel", |workspace| wheel::build(workspace).map(drop)),
    Check("install", install::for_fabtest),
    Check("rustfmt", |workspace| in_background(workspace.cargo("fmt --all --check"))),
    Check("clippy", clippy),
    Check("rustdoc", rustdoc),
    Check("lint-naming", |_| in_background(xtask("lint-naming"))),
    Check("package", package::check),
    Check("ruff and mypy", python),
    Check("macos build", |workspace| in_background(cross::macos_build(workspace)?)),
    Check("windows clippy", |workspace| in_background(cross::clippy(workspace, cross::MSVC)?)),
];

/// The second stage. Tests with deadlines do not share the cores with ten compilers.
const CASES: &[Step] = &[Check("tests", tests), Suite("fabtest", fabtest::cases)];

/// What `--full` adds. Steps that mostly sleep come first, next to one that compiles.
const FULL: &[Step] = &[
    Suite("wine", cross::wine::cases),
    Check("loom", loom),
    Check("macos clippy", |workspace| in_background(cross::clippy(workspace, cross::MACOS)?)),
    Check("upgrade", upgrade),
    Check("soak", |_| run_long(xtask("soak --minutes 1"))),
    Check("sim", |_| run_long(xtask("sim --seeds 5000"))),
    Check("engine seeds", engine_seeds),
    Suite("control hangs", fabtest::control::hanging_cases),
    Suite("libibverbs", fabtest::slow_libibverbs_cases),
    Suite("mpich", fabtest::mpi::mpich_cases),
    Suite("clients", fabtest::clients::cases),
    Suite("hosts", fabtest::hosts::cases),
    Suite("address sanitizer", |workspace| sanitize::cases(workspace, sanitize::ADDRESS)),
    Suite("thread sanitizer", |workspace| sanitize::cases(workspace, sanitize::THREAD)),
    Check("fuzz", |_| run_long(xtask("fuzz --minutes 0.5"))),
    Check("aarch64", cross::qemu::check),
];

pub fn run(workspace: &'static Workspace, is_full: bool, filters: &[String]) -> Result<()> {
    let stages = [BUILDS, CASES, if is_full { FULL } else { &[] }];
    let names = stages.iter().flat_map(|steps| steps.iter().map(Step::name));
    let chosen = runner::select(names.collect(), filters, |name| name.to_string())?;
    let mut runner = Runner::default();
    for (steps, test_threads) in stages.into_iter().zip([Some(BUILDS.len()), None, None]) {
        let steps = steps.iter().filter(|step| chosen.contains(&step.name()));
        let steps = steps.map(|step| (step.name(), step.cases(workspace)));
        runner.run(steps, &Arguments { test_threads, ..Arguments::default() });
    }
    runner.finish()
}

/// This program again, so that the output of a task is captured. Cargo may have replaced its file.
fn xtask(arguments: &str) -> Command {
    let mut xtask = Command::new("/proc/self/exe");
    xtask.args(arguments.split(' '));
    xtask
}

fn run_long(mut command: Command) -> Result<()> {
    capture(&mut command, BUILD).map(drop)
}

/// Runs `command` at a low priority, so that it does not starve tests that have deadlines.
fn in_background(command: Command) -> Result<()> {
    // On Linux this applies to the calling thread and to the processes that it starts.
    _ = rustix::process::nice(10);
    run_long(command)
}

fn tests(workspace: &Workspace) -> Result<()> {
    let passed = run_tests(&mut workspace.cargo_all("test --no-fail-fast"))?;
    println!("{passed} unit, integration and doc tests passed");
    let mut again = workspace
        .cargo_all("test --test rdm --test safe --test allocations --test ext --test engine");
    let passed = run_tests(again.env("EFA_TEST_NO_FAST_PATHS", "1"))?;
    println!("{passed} of them passed again with the fast paths off");
    Ok(())
}

/// Runs Rust tests, and returns how many passed. At least one must, and none may have been skipped.
pub fn run_tests(command: &mut Command) -> Result<usize> {
    count_passed(&capture(command, BUILD)?)
}

pub fn count_passed(output: &str) -> Result<usize> {
    let skipped = Vec::from_iter(output.lines().filter(|line| line.contains("... ignored (")));
    ensure!(skipped.is_empty(), Skip(format!("{} tests\n{}", skipped.len(), skipped.join("\n"))));
    let results = output.lines().filter_map(|line| line.strip_prefix("test result: ok. "));
    let passed = results.filter_map(|result| result.split(' ').next()?.parse::<usize>().ok()).sum();
    ensure!(passed > 0, "no test ran");
    Ok(passed)
}

/// Installs what the feature `verbs` needs, and lets the step `tests` take Cargo's lock first. The
/// linters then run during the tests, which leave a core idle. Only speed depends on this order.
fn after_test_build() -> Result<()> {
    let installed = install::verbs();
    thread::sleep(Duration::from_secs(3));
    installed
}

/// The first run sees the code of efa-device that its features take away.
fn clippy(workspace: &Workspace) -> Result<()> {
    let installed = after_test_build();
    in_background(workspace.cargo("clippy -p efa-device -- -D warnings"))?;
    installed?;
    // `--all-targets` leaves out a test that does not run by default.
    let targets = "--lib --bins --tests --benches --examples --test adapter --test rings";
    let arguments = format!("clippy --workspace {targets} --all-features -- -D warnings");
    in_background(workspace.cargo(&arguments))
}

fn rustdoc(workspace: &Workspace) -> Result<()> {
    after_test_build()?;
    let mut doc = workspace.cargo("doc --workspace --no-deps --all-features");
    doc.env("RUSTDOCFLAGS", "-D warnings");
    in_background(doc)
}

fn loom(workspace: &Workspace) -> Result<()> {
    let mut test = workspace.cargo("test -p efa-device --lib loom");
    // Other flags would make Cargo rebuild everything in the usual directory, twice a run.
    test.env("RUSTFLAGS", "--cfg loom").env("CARGO_TARGET_DIR", workspace.scratch("loom")?);
    run_tests(&mut test).map(drop)
}

/// The seeds after those that `cargo test` plays.
fn engine_seeds(workspace: &Workspace) -> Result<()> {
    let mut test = workspace.cargo_all("test --test engine seeds");
    run_tests(test.env("EFA_TEST_SEEDS", "150..5000")).map(drop)
}

/// The examples of the last commit before the redesign, and the code in its user docs, must build
/// and run against today's crates.
fn upgrade(workspace: &Workspace) -> Result<()> {
    const COMMIT: &str = "4e94871";
    let (root, directory) = (workspace.root(), workspace.scratch("upgrade")?);
    let found =
        process::test(Command::new("git").args(["cat-file", "-e", COMMIT]).current_dir(root));
    found.map_err(|_| Skip(format!("needs a clone that has commit {COMMIT}")))?;
    install::debian()?;
    let mut build = Command::new("sh");
    build.args(["xtask/upgrade/build.sh", COMMIT]).arg(&directory).current_dir(root);
    capture(&mut build, BUILD)?;
    let mut run = install::unshare()?;
    run.args(["-m", "sh"]).arg(root.join("xtask/upgrade/run.sh")).current_dir(directory);
    process::test(run.envs([workspace.dist()?.provider_path()]))
}

fn python(workspace: &Workspace) -> Result<()> {
    let (tools, cache) = (install::PYTHON.prefix(workspace)?.join("bin"), workspace.scratch("py")?);
    // This environment has mpi4py, and with that its types.
    let python = install::OPEN_MPI.prefix(workspace)?.join("bin/python");
    let run = |tool: &str, arguments: &str, python: Option<&Path>| {
        let mut check = Command::new(tools.join(tool));
        check.args(arguments.split(' ')).current_dir(workspace.root());
        check.args(python.into_iter().flat_map(|it| ["--python-executable".as_ref(), it]));
        capture(check.env("RUFF_CACHE_DIR", &cache).env("MYPY_CACHE_DIR", &cache), 5 * MINUTE)
    };
    let clients =
        format!("benches/peerbench {} {}", fabtest::mpi::PROGRAM, fabtest::clients::PROGRAMS);
    for arguments in ["check", "format --check"] {
        run("ruff", &format!("{arguments} {clients} benches crates/efa-py"), None)?;
    }
    run("mypy", &format!("--strict {clients}"), Some(&python))?;
    run("mypy", "--strict benches/pages.py crates/efa-py/python crates/efa-py/examples", None)
        .map(drop)
}

#[test]
fn a_run_of_rust_tests_must_have_a_pass_and_no_skip() {
    assert!(count_passed("test result: ok. 0 passed; 0 failed; 9 filtered out").is_err());
    assert_eq!(count_passed("running 12 tests\ntest result: ok. 12 passed; 0 failed").unwrap(), 12);
    let skipped = count_passed("test a ... ignored (needs root)\ntest result: ok. 1 passed");
    assert!(skipped.unwrap_err().downcast::<Skip>().unwrap().0.contains("needs root"));
}
