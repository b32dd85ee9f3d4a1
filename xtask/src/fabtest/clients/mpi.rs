//! mpi4py's own tests over three MPI libraries, and Intel MPI's benchmarks.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::path::PathBuf;
use std::{env, fs};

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
const FEWEST_TESTS: usize = 186;

/// Each program, its ranks, and how many benchmarks it has. `IMB-RMA` leaves two out on more ranks.
/// Intel builds them without their check of the data.
const BENCHMARKS: &[(&str, usize, usize)] = &[("IMB-MPI1", 4, 19), ("IMB-RMA", 2, 17)];
const BENCHMARK_LENGTHS: &str = "0\n4\n8\n32768\n1048576\n";

/// The ways through libfabric that `cargo xtask fabtest mpi` does not take, for our own program:
/// the settings, the parts to run if not all, and whether the C provider finishes them.
///
/// With MPICH's rendezvous protocols, other parts fail by faults of its own: see docs/clients.md.
type Variant = (Library, &'static str, &'static str, bool);

const VARIANTS: &[Variant] = &[
    (Library::Intel, "", "", false),
    (Library::OpenMpi, "OMPI_MCA_pml=ob1 OMPI_MCA_btl_ofi_mode=2", "", true),
    (Library::Mpich, "MPIR_CVAR_CH4_OFI_RNDV_PROTOCOL=pipeline", "ring", true),
    (Library::Mpich, "MPIR_CVAR_CH4_OFI_RNDV_PROTOCOL=read", "ring", false),
    (Library::Mpich, "MPIR_CVAR_CH4_OFI_RNDV_PROTOCOL=write", "ring", false),
];

/// MPICH uses its rendezvous protocols only above this.
const THRESHOLD: &str = "MPIR_CVAR_CH4_OFI_EAGER_THRESHOLD=16384";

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
            let name = |what: &str| format!("{} {} {place}", what.trim(), provider.name());
            let variants = VARIANTS.iter().filter(|it| it.3 || matches!(provider, Provider::Ours));
            cases.extend(variants.map(|it @ (library, settings, ..)| {
                let name = name(&format!("program {} {settings}", library.name()));
                Case::new(name, move || program(fixture, provider, place, it))
            }));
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
    if let (Library::Mpich, Provider::Stock) = (library, provider) {
        // The C provider does not count an injected RDMA write, so `MPI_Win_flush` would hang.
        job.set("MPIR_CVAR_CH4_OFI_ENABLE_RMA=0");
    }
    // Status 1 says that tests failed, and would make `mpiexec` end the other rank.
    let mut program = words(["sh", "-c", r#""$@" || test $? = 1"#, "sh"]);
    let main = pypi::mpi4py_tests(fixture.workspace)?.join("main.py");
    program.extend([prefix.join("bin/python").into(), main.into(), "--no-builddir".into()]);
    let modules = env::var("EFA_TEST_MPI4PY").unwrap_or(MODULES.into());
    program.extend(words(modules.split_whitespace()));
    job.launch_with_mpi(&prefix, &program);
    let outcome = job.run(Outcome::parse)?;
    let Outcome { ran, failed } = &outcome;
    println!("{} {} {place}: {ran} tests, failed {failed:?}", library.name(), provider.name());
    ensure!(*ran >= FEWEST_TESTS, "only {ran} tests ran");
    Ok(outcome)
}

/// Our own program, which checks every value of messages up to 4 MiB.
fn program(
    fixture: &Fixture,
    provider: Provider,
    place: Place,
    &(library, settings, parts, _): &Variant,
) -> Result<()> {
    let mut job = Job::new(fixture, provider, place, 4)?;
    let prefix = library.prepare(fixture, &mut job)?;
    job.set(&format!("{THRESHOLD} {settings}"));
    let (python, script) = (prefix.join("bin/python"), fixture.workspace.root().join(PROGRAM));
    let program = vec![python.into(), "-m".into(), "mpi4py".into(), script.into()];
    job.launch_with_mpi(&prefix, &[program, words(parts.split_whitespace())].concat());
    job.run(|logs| {
        let one_sided = ["writes", "reads"].into_iter().filter(|_| parts.is_empty());
        for kind in one_sided.chain(["receives"]) {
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
    &(name, ranks, count): &(&str, usize, usize),
) -> Result<()> {
    let mut job = Job::new(fixture, provider, place, ranks)?;
    let prefix = Library::Intel.prepare(fixture, &mut job)?;
    let mut program = vec![prefix.join("bin").join(name).into()];
    fs::write(job.file("lengths"), BENCHMARK_LENGTHS)?;
    program.extend(words("-msglen lengths -iter 2 -npmin 4".split(' ')));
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
