//! mpi4py's own tests over three MPI libraries, and Intel MPI's benchmarks.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};

use super::job::{Job, Place, op_count};
use crate::fabtest::emulated::Provider;
use crate::fabtest::mpi::{MPICH, OPEN_MPI, PROGRAM};
use crate::fabtest::{Case, Fixture};
use crate::install::pypi;

/// The modules that use the network most, without their classes for one process or for a copy of
/// the communicator. `EFA_TEST_MPI4PY` replaces these options of mpi4py's `test/main.py`.
const MODULES: &str = "-i test_p2p_ -i test_msgzero -i test_cco_(buf|nb_vec|obj).py -i test_rma.py \
                       -i test_threads -i test_util_pkl5 -x Self -x Dup";
const FEWEST_TESTS: usize = 200;

/// Each program, its options, and how many benchmarks that runs. Intel builds them without
/// their check of the data.
const BENCHMARKS: &[(&str, &str, usize)] = &[
    ("IMB-MPI1", "-msglog 18:20 -iter 3 -npmin 4", 17),
    ("IMB-RMA", "-msglog 18:20 -iter 3 -npmin 4", 19),
];

#[derive(Clone, Copy)]
enum Library {
    OpenMpi,
    Mpich,
    Intel,
}

impl Library {
    fn name(self) -> &'static str {
        match self {
            Self::OpenMpi => OPEN_MPI.name,
            Self::Mpich => MPICH.name,
            Self::Intel => "intel-mpi",
        }
    }

    /// Makes `job` send everything through libfabric and yield while it waits. Returns the prefix.
    fn prepare(self, Fixture { workspace, .. }: &Fixture, job: &mut Job) -> Result<PathBuf> {
        match self {
            Self::OpenMpi => {
                job.set(OPEN_MPI.settings);
                OPEN_MPI.conda.prefix(workspace)
            }
            Self::Mpich => {
                job.set(&format!("{} MPIR_CVAR_ENABLE_HEAVY_YIELD=1", MPICH.settings));
                MPICH.conda.prefix(workspace)
            }
            Self::Intel => {
                let prefix = pypi::INTEL_MPI.prefix(workspace)?;
                job.set("I_MPI_FABRICS=ofi I_MPI_PIN=0 I_MPI_THREAD_YIELD=2 I_MPI_SPIN_COUNT=1");
                job.launcher.env("I_MPI_ROOT", &prefix).env("LD_LIBRARY_PATH", prefix.join("lib"));
                job.set_own_providers(&prefix.join("lib/libfabric"));
                Ok(prefix)
            }
        }
    }
}

pub fn cases(fixture: &'static Fixture) -> Vec<Case> {
    let mut cases = Vec::new();
    for library in [Library::OpenMpi, Library::Mpich, Library::Intel] {
        for place in [Place::Emulated("--profile write", 2), Place::SHM] {
            let name = format!("mpi4py {} {place}", library.name());
            cases.push(Case::new(name, move || compare(fixture, library, place)));
        }
    }
    for place in [Place::TWO_HOSTS, Place::SHM] {
        for &provider in place.providers() {
            let name = |program| format!("intel-mpi {program} {} {place}", provider.name());
            cases.push(Case::new(name("program.py"), move || program(fixture, provider, place)));
            cases.extend(
                BENCHMARKS.iter().map(|it| {
                    Case::new(name(it.0), move || benchmark(fixture, provider, place, it))
                }),
            );
        }
    }
    cases
}

/// Whatever passes on the C provider must pass on efa-rs. With no control, everything must.
fn compare(fixture: &Fixture, library: Library, place: Place) -> Result<()> {
    let outcomes = place.providers().iter().map(|&it| suite(fixture, library, it, place));
    let outcomes = outcomes.collect::<Result<Vec<_>>>()?;
    let (ours, none) = (&outcomes[0], Outcome { ran: outcomes[0].ran, ..Outcome::default() });
    let control = outcomes.get(1).unwrap_or(&none);
    ensure!(ours.ran == control.ran, "{} tests ran, and {} in the control", ours.ran, control.ran);
    let worse = Vec::from_iter(ours.failed.difference(&control.failed));
    ensure!(worse.is_empty(), "these fail only with efa-rs: {worse:#?}");
    Ok(())
}

/// What unittest reports for all ranks.
#[derive(Default)]
struct Outcome {
    ran: usize,
    failed: BTreeSet<String>,
}

impl Outcome {
    fn parse(logs: &[String]) -> Result<Self> {
        let count = |line: &str| line.strip_prefix("Ran ")?.split(' ').next()?.parse().ok();
        let counts = logs.iter().map(|log| log.lines().find_map(count));
        let ran = counts.min().flatten().context("a rank did not finish the tests")?;
        let lines = logs.iter().flat_map(|log| log.lines());
        let failures = lines.filter(|it| it.starts_with("FAIL: ") || it.starts_with("ERROR: "));
        let failed = failures.filter_map(|it| it.split(['(', ')']).nth(1)).map(String::from);
        Ok(Self { ran, failed: failed.collect() })
    }
}

fn suite(fixture: &Fixture, library: Library, provider: Provider, place: Place) -> Result<Outcome> {
    let mut job = Job::new(fixture, provider, place, 2)?;
    let prefix = library.prepare(fixture, &mut job)?;
    // Status 1 says that tests failed, and would make `mpiexec` end the other rank.
    let mut program = words(["sh", "-c", r#""$@" || test $? = 1"#, "sh"]);
    let main = pypi::mpi4py_tests(fixture.workspace)?.join("main.py");
    program.extend([prefix.join("bin/python").into(), main.into(), "--no-builddir".into()]);
    let modules = std::env::var("EFA_TEST_MPI4PY").unwrap_or(MODULES.into());
    program.extend(words(modules.split_whitespace()));
    job.launch_with_mpi(&prefix, &program);
    let outcome = job.run(Outcome::parse)?;
    let Outcome { ran, failed } = &outcome;
    println!("{} {} {place}: {ran} tests, failed {failed:?}", library.name(), provider.name());
    ensure!(*ran >= FEWEST_TESTS, "only {ran} tests ran");
    Ok(outcome)
}

/// Our own program, which checks every value of messages up to 4 MiB.
fn program(fixture: &Fixture, provider: Provider, place: Place) -> Result<()> {
    let mut job = Job::new(fixture, provider, place, 4)?;
    let prefix = Library::Intel.prepare(fixture, &mut job)?;
    let (python, script) = (prefix.join("bin/python"), fixture.workspace.root().join(PROGRAM));
    job.launch_with_mpi(&prefix, &[python.into(), "-m".into(), "mpi4py".into(), script.into()]);
    job.run(|logs| {
        for kind in ["sends", "receives", "writes", "reads"] {
            let is_logged = logs.iter().all(|log| op_count(log, kind) > 0);
            ensure!(is_logged || matches!(provider, Provider::Stock), "{kind} went another way");
        }
        Ok(())
    })
}

fn benchmark(
    fixture: &Fixture,
    provider: Provider,
    place: Place,
    &(name, options, count): &(&str, &str, usize),
) -> Result<()> {
    let mut job = Job::new(fixture, provider, place, 4)?;
    let prefix = Library::Intel.prepare(fixture, &mut job)?;
    let mut program = vec![prefix.join("bin").join(name).into()];
    program.extend(words(options.split(' ')));
    job.launch_with_mpi(&prefix, &program);
    job.run(|logs| {
        let names = logs[0].lines().filter_map(|line| line.strip_prefix("# Benchmarking "));
        let ran = BTreeSet::from_iter(names).len();
        ensure!(ran == count, "{ran} benchmarks ran, not {count}");
        ensure!(logs[0].contains("All processes entering MPI_Finalize"), "it stopped early");
        Ok(())
    })
}

fn words<'a>(words: impl IntoIterator<Item = &'a str>) -> Vec<OsString> {
    words.into_iter().map(OsString::from).collect()
}

#[test]
fn a_failure_on_any_rank_counts_and_every_rank_must_finish() {
    let passed = "..\nRan 2 tests in 1s\n\nOK\n".to_owned();
    let failed = "FAIL: testPut (rma.World.testPut) (rank=1)\nRan 2 tests in 1s\n".to_owned();
    let outcome = Outcome::parse(&[passed.clone(), failed]).unwrap();
    assert_eq!((outcome.ran, outcome.failed), (2, ["rma.World.testPut".to_owned()].into()));
    assert!(Outcome::parse(&[passed, "..".into()]).is_err());
}
