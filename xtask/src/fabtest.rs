//! `cargo xtask fabtest`: the multi-process suite. Each module below lists some of its cases.

mod adapter;
mod c;
pub mod clients;
pub mod control;
pub mod cost;
mod defaults;
pub mod emulated;
mod emulator;
mod examples;
mod gda;
mod header;
mod hmem;
mod hosting;
pub mod hosts;
mod interop;
pub mod mpi;
mod options;
mod peerbench;
mod perftest;
mod plain_install;
mod profiles;
mod python;
mod replays;
pub mod rust;
mod scale;
pub mod soft_roce;
mod standins;
mod tool;
mod traffic;
pub mod upstream;

use std::path::PathBuf;
use std::sync::OnceLock;

use anyhow::{Context, Result, ensure};

use crate::cc;
use crate::data_path::DataPath;
use crate::dist::Dist;
use crate::libfabric::Libfabric;
use crate::process::build_once;
use crate::runner::Case;
use crate::workspace::Workspace;

/// What the cases run on.
struct Fixture {
    workspace: &'static Workspace,
    dist: &'static Dist,
    /// A copy of `dist` at another path.
    moved: Dist,
    /// The system's libfabric, and a recent one.
    libfabrics: [Libfabric; 2],
}

impl Fixture {
    fn get(workspace: &'static Workspace) -> Result<&'static Self> {
        static g_fixture: OnceLock<Fixture> = OnceLock::new();
        if let Some(fixture) = g_fixture.get() {
            return Ok(fixture);
        }
        let (dist, libfabrics) =
            (workspace.dist()?, [Libfabric::system(), Libfabric::conda(workspace)]);
        let fixture = Self { workspace, dist, moved: dist.moved(workspace)?, libfabrics };
        Ok(g_fixture.get_or_init(|| fixture))
    }

    /// The same, but that the recent libfabric runs with the direct data path off.
    fn with_libibverbs(&self) -> &'static Self {
        let mut recent = Libfabric::conda(self.workspace);
        recent.data_path = DataPath::Libibverbs;
        let (libfabrics, moved) = ([Libfabric::system(), recent], self.moved.clone());
        Box::leak(Box::new(Self { libfabrics, moved, ..*self }))
    }

    /// A path under crates/efa-ffi/tests.
    fn c_tests(&self, path: &str) -> PathBuf {
        self.workspace.root().join("crates/efa-ffi/tests").join(path)
    }

    /// The program of `directory/name.c` in efa-ffi's tests. The first caller compiles it.
    fn c_program(&self, directory: &str, name: &str) -> Result<PathBuf> {
        crate::install::debian()?;
        let program = self.workspace.scratch(directory)?.join(name);
        let mut cc = cc::compile(&self.c_tests(&format!("{directory}/{name}.c")), &program);
        build_once(cc.arg("-I").arg(self.dist.include()))?;
        Ok(program)
    }
}

type List = fn(&'static Fixture) -> Result<Vec<Case>>;

const LISTS: &[(&str, List)] = &[
    ("python", python::cases),
    ("adapter", adapter::cases),
    ("rust", rust::cases),
    ("examples", examples::cases),
    ("scale", scale::cases),
    ("c", c::cases),
    ("defaults", defaults::cases),
    ("control", |fixture| control::cases(fixture, false)),
    ("gda", gda::cases),
    ("header", header::cases),
    ("hosting", hosting::cases),
    ("hmem", hmem::cases),
    ("replay", replays::cases),
    ("peerbench", peerbench::cases),
    ("cost", cost::cases),
    ("interop", interop::cases),
    ("mpi", |fixture| Ok(mpi::cases(fixture, &mpi::OPEN_MPI))),
    ("tool", tool::cases),
    ("plain install", plain_install::cases),
    ("emulator", emulator::cases),
    ("options", options::cases),
    ("libibverbs", |fixture| {
        on_libibverbs(fixture, &[(c::cases, "c emulated"), (options::cases, "options ours")])
    }),
    ("profiles", profiles::cases),
    ("perftest", perftest::cases),
];

/// The rest of the cases on emulated adapters, through libibverbs.
pub fn slow_libibverbs_cases(workspace: &'static Workspace) -> Result<Vec<Case>> {
    let lists: [(List, _); _] = [
        (defaults::cases, "-host"),
        (gda::cases, "gda rust"),
        (hmem::cases, "emulated"),
        (replays::cases, "replay ours"),
        (|it| Ok(mpi::cases(it, &mpi::OPEN_MPI)), "emulated"),
        (hosting::cases, "libfabric-2.6"),
        (interop::cases, "libfabric-2.6"),
        (|it| rust::cases_through(it.workspace, &[DataPath::System]), "rust verbs"),
    ];
    on_libibverbs(Fixture::get(workspace)?, &lists)
}

/// The cases of each list that have the given text in their names, with the direct data path off.
fn on_libibverbs(fixture: &Fixture, lists: &[(List, &str)]) -> Result<Vec<Case>> {
    let (fixture, mut all) = (fixture.with_libibverbs(), Vec::new());
    for (list, text) in lists {
        let (before, cases) = (all.len(), list(fixture)?.into_iter());
        all.extend(cases.filter(|it| it.name().contains(text)).map(|it| it.prefixed("libibverbs")));
        ensure!(all.len() > before, "no case has `{text}` in its name");
    }
    Ok(all)
}

pub fn cases(workspace: &'static Workspace) -> Result<Vec<Case>> {
    let (fixture, mut all) = (Fixture::get(workspace)?, Vec::new());
    for (name, list) in LISTS {
        let cases = list(fixture).with_context(|| format!("cannot list the cases of {name}"))?;
        ensure!(!cases.is_empty(), "{name} has no cases");
        all.extend(cases);
    }
    Ok(all)
}
