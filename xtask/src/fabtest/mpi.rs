//! A four-rank mpi4py program under `efa run`, judged by what each endpoint logs as it closes.

use std::collections::BTreeMap;
use std::ffi::{OsStr, OsString};
use std::process::Command;

use anyhow::{Result, ensure};

use super::emulated::emu;
use super::{Case, Fixture};
use crate::install::{self, Conda};
use crate::process::{self, MINUTE};
use crate::workspace::Workspace;

pub const PROGRAM: &str = "crates/efa-ffi/tests/mpi/program.py";
const RANKS: usize = 4;

/// An MPI library.
pub struct Mpi {
    pub(super) name: &'static str,
    pub(super) conda: Conda<'static>,
    /// What it needs beyond `efa run` to send everything through libfabric, on one small machine.
    pub(super) settings: &'static str,
    /// What every rank must have done through us.
    kinds: &'static [&'static str],
}

pub const OPEN_MPI: Mpi = Mpi {
    name: "openmpi",
    conda: install::OPEN_MPI,
    settings: "OMPI_MCA_osc=rdma OMPI_MCA_coll=basic,tuned,libnbc,self,inter \
               OMPI_MCA_mpi_yield_when_idle=1 \
               PRTE_MCA_rmaps_default_mapping_policy=:oversubscribe \
               PRTE_MCA_hwloc_default_binding_policy=none \
               OMPI_ALLOW_RUN_AS_ROOT=1 OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1",
    kinds: &["sends", "receives", "writes", "reads", "fetching_atomics"],
};

pub const MPICH: Mpi = Mpi {
    name: "mpich",
    conda: install::MPICH,
    settings: "MPIR_CVAR_NOLOCAL=1",
    kinds: &["sends", "receives", "writes", "reads", "atomics", "fetching_atomics"],
};

pub fn mpich_cases(workspace: &'static Workspace) -> Result<Vec<Case>> {
    Ok(cases(Fixture::get(workspace)?, &MPICH))
}

/// MPI listens on every address, so each job gets a network namespace of its own.
pub(super) fn cases(fixture: &'static Fixture, mpi: &'static Mpi) -> Vec<Case> {
    const ADAPTER: &str = "--profile write --reorder 1";
    let plain = Case::new(format!("mpi {} no adapter", mpi.name), || {
        run(install::unshare()?, fixture, mpi, Default::default())
    });
    let emulated = Case::new(format!("mpi {} emulated {ADAPTER}", mpi.name), || {
        let efa = emu(Command::new(fixture.moved.tool()), ADAPTER);
        let host = |host: &str| {
            let words = [efa.get_program()].into_iter().chain(efa.get_args());
            words.chain(["--host", host, "--"].map(OsStr::new)).map(OsString::from).collect()
        };
        let (mut namespace, path) = (install::unshare()?, fixture.libfabrics[1].data_path);
        path.choose_for(fixture.workspace, &mut namespace)?;
        path.expect_in(&mut namespace, ADAPTER);
        run(namespace, fixture, mpi, ["1", "2"].map(host))
    });
    vec![plain, emulated]
}

/// Runs the program in the network namespace that the command `namespace` makes. Each of the
/// `hosts` is a command, or none, through which two of the ranks start.
pub(super) fn run(
    mut namespace: Command,
    Fixture { workspace, moved, .. }: &Fixture,
    mpi: &Mpi,
    hosts: [Vec<OsString>; 2],
) -> Result<()> {
    let bin = mpi.conda.prefix(workspace)?.join("bin");
    let run = namespace.args(["sh", "-c", r#"ip link set lo up && exec "$@" 2>&1"#, "sh"]);
    run.arg(moved.tool()).args(["run", "--"]).arg(bin.join("mpiexec"));
    for (separator, host) in [None, Some(":")].into_iter().zip(hosts) {
        run.args(separator).args(["-n", "2"]).args(host).arg(bin.join("python"));
        run.args(["-m", "mpi4py"]).arg(workspace.root().join(PROGRAM));
    }
    run.envs(mpi.settings.split_whitespace().filter_map(|it| it.split_once('=')));
    run.envs([("FI_LOG_LEVEL", "info"), ("FI_LOG_PROV", "efa")]);
    run.env_remove("FI_PROVIDER").env_remove("LD_LIBRARY_PATH");
    process::test_with(run, 3 * MINUTE, |output| check(output, mpi.kinds))
}

/// No fallback writes our log, so it shows which operations really came to us.
fn check(output: &str, kinds: &[&str]) -> Result<()> {
    let mut ranks = BTreeMap::<_, BTreeMap<_, u64>>::new();
    for (place, op_counts) in
        output.lines().filter_map(|it| it.split_once("endpoint closes after "))
    {
        let process = place.split(':').nth(1);
        for (kind, count) in op_counts.split(' ').filter_map(|it| it.split_once('=')) {
            *ranks.entry(process).or_default().entry(kind).or_default() += count.parse::<u64>()?;
        }
    }
    ensure!(ranks.len() == RANKS, "{} ranks used efa-rs, not {RANKS}", ranks.len());
    for (counts, kind) in ranks.values().flat_map(|it| kinds.iter().map(move |kind| (it, kind))) {
        ensure!(counts.get(kind) > Some(&0), "a rank's {kind} went another way: {counts:?}");
    }
    Ok(())
}

#[test]
fn every_rank_must_log_every_kind() {
    let line = |process: u32, reads: u32| {
        format!("libfabric:{process}:9::efa:core:f():1<info> endpoint closes after reads={reads}\n")
    };
    let three = line(1, 5) + &line(2, 5) + &line(3, 0) + &line(3, 1);
    assert!(check(&(three.clone() + &line(4, 1)), &["reads"]).is_ok());
    assert!(check(&(three.clone() + &line(4, 1)), &["reads", "writes"]).is_err());
    assert!(check(&(three.clone() + &line(4, 0)), &["reads"]).is_err());
    assert!(check(&three, &["reads"]).is_err());
}
