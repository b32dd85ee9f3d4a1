//! Runs the ranks of a client under `efa run`, and proves which provider carried their traffic.

use std::ffi::{OsStr, OsString};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{fmt, fs};

use anyhow::{Context, Result, anyhow, ensure};
use tempfile::TempDir;

use crate::fabtest::Fixture;
use crate::fabtest::emulated::{Provider, emu};
use crate::install;
use crate::process::{MINUTE, capture};

/// What each provider logs for an endpoint, and the other does not.
const OURS_SAYS: &str = "endpoint closes after ";
const STOCK_SAYS: &str = "efa endpoint created!";

/// Where the ranks run.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    /// The options of `efa emu`, and the number of hosts.
    Emulated(&'static str, usize),
    /// No adapter and no emulator, but the settings of a software device.
    Software(&'static str),
}

impl Place {
    pub const TWO_HOSTS: Self = Self::Emulated("--profile write --reorder 1", 2);
    pub const ONE_HOST: Self = Self::Emulated("--profile write", 1);
    pub const SHM: Self = Self::Software("");
    pub const UDP: Self = Self::Software("FI_EFA_ENABLE_SHM_TRANSFER=0");

    /// The providers that can run here.
    pub fn providers(self) -> &'static [Provider] {
        match self {
            Self::Emulated(..) => &[Provider::Ours, Provider::Stock],
            Self::Software(_) => &[Provider::Ours],
        }
    }
}

impl fmt::Display for Place {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        match self {
            Self::Emulated(options, 1) => write!(f, "one-host {options}"),
            Self::Emulated(options, _) => write!(f, "two-hosts {options}"),
            Self::Software("") => f.write_str("no adapter"),
            Self::Software(settings) => write!(f, "no adapter {settings}"),
        }
    }
}

pub struct Job {
    /// To which add the program that starts the ranks.
    pub launcher: Command,
    /// The ranks' working directory.
    directory: TempDir,
    rank_script: PathBuf,
    provider: Provider,
    place: Place,
    ranks: usize,
}

impl Job {
    /// Clients listen on every address, and some look for a cloud's metadata service, so each job
    /// gets a network namespace of its own.
    pub fn new(fixture: &Fixture, provider: Provider, place: Place, ranks: usize) -> Result<Self> {
        let (directory, tool) = (tempfile::tempdir()?, fixture.dist.tool());
        let mut launcher = install::unshare()?;
        launcher.args(["sh", "-c", r#"ip link set lo up && exec "$@""#, "sh"]);
        launcher.arg(&tool).args(["run", "--"]).current_dir(&directory);
        for name in ["FI_PROVIDER", "FI_PROVIDER_PATH", "LD_LIBRARY_PATH", "PYTHONPATH"] {
            launcher.env_remove(name);
        }
        launcher.env("JOB_TOOL", tool).env("JOB_RANKS", ranks.to_string());
        let rank_script = fixture.workspace.root().join("xtask/src/fabtest/clients/rank.sh");
        let mut job = Self { launcher, directory, rank_script, provider, place, ranks };
        job.set("AWS_EC2_METADATA_DISABLED=true PYTHONDONTWRITEBYTECODE=1");
        job.set("FI_LOG_LEVEL=info FI_LOG_PROV=efa");
        job.set_own_providers(Path::new(""));
        match place {
            Place::Software(settings) => job.set(settings),
            Place::Emulated(options, hosts) => {
                let efa = emu(Command::new("efa"), &format!("{options} --stats"));
                job.launcher.env("JOB_EMU", Vec::from_iter(efa.get_args()).join(OsStr::new(" ")));
                job.launcher.env("JOB_HOSTS", hosts.to_string());
            }
        }
        Ok(job)
    }

    /// Sets variables, given as `NAME=VALUE` with spaces between.
    pub fn set(&mut self, settings: &str) {
        self.launcher.envs(settings.split_whitespace().filter_map(|it| it.split_once('=')));
    }

    /// Names the directory of the client's own providers. `efa run` puts efa-rs before it, which
    /// the ranks of the control undo.
    pub fn set_own_providers(&mut self, directory: &Path) {
        self.launcher.env("FI_PROVIDER_PATH", directory);
        if let Provider::Stock = self.provider {
            self.launcher.env("JOB_PROVIDERS", directory);
        }
    }

    /// Starts each rank of `program` from a shell. It finds its rank in `JOB_RANK`.
    pub fn launch(&mut self, program: &[OsString]) {
        const EACH: &str = r#"script=$1; shift; status=0
            for rank in $(seq 0 $((JOB_RANKS - 1))); do sh "$script" $rank "$@" & all="$all $!"; done
            for rank in $all; do wait $rank || status=$?; done; exit $status"#;
        self.launcher.args(["sh", "-c", EACH, "sh"]).arg(&self.rank_script).args(program);
    }

    /// Starts the ranks of `program` with the `mpiexec` of `prefix`.
    pub fn launch_with_mpi(&mut self, prefix: &Path, program: &[OsString]) {
        self.launcher.arg(prefix.join("bin/mpiexec"));
        for rank in 0..self.ranks {
            self.launcher.args((rank > 0).then_some(":")).args(["-n", "1", "sh"]);
            self.launcher.arg(&self.rank_script).arg(rank.to_string()).args(program);
        }
    }

    pub fn file(&self, name: &str) -> PathBuf {
        self.directory.path().join(name)
    }

    /// Runs the job, which must succeed, and gives the output of each rank to `check`.
    pub fn run<T>(&mut self, check: impl FnOnce(&[String]) -> Result<T>) -> Result<T> {
        let status = capture(&mut self.launcher, 10 * MINUTE);
        let read = |rank| fs::read(self.file(&format!("{rank}.log"))).unwrap_or_default();
        let logs = (0..self.ranks).map(|rank| String::from_utf8_lossy(&read(rank)).into_owned());
        let logs = Vec::from_iter(logs);
        let has_two_hosts = matches!(self.place, Place::Emulated(_, 2..));
        let result = status.and_then(|_| {
            for (rank, log) in logs.iter().enumerate() {
                prove(log, self.provider, has_two_hosts).with_context(|| format!("rank {rank}"))?;
            }
            check(&logs)
        });
        result.map_err(|error| anyhow!("{}: {error:#}\n{}", self.provider.name(), excerpts(&logs)))
    }
}

fn prove(log: &str, provider: Provider, has_two_hosts: bool) -> Result<()> {
    let is_ours = matches!(provider, Provider::Ours);
    let (own, other) = if is_ours { (OURS_SAYS, STOCK_SAYS) } else { (STOCK_SAYS, OURS_SAYS) };
    ensure!(log.contains(own), "it opened no endpoint of this provider");
    ensure!(!log.contains(other), "it opened an endpoint of the other provider");
    ensure!(!is_ours || op_count(log, "sends") + op_count(log, "writes") > 0, "it sent nothing");
    ensure!(!has_two_hosts || sum(log, "]: stats ", "bytes") > 0, "its adapters moved nothing");
    Ok(())
}

/// How many operations of a kind a rank's endpoints of efa-rs took.
pub fn op_count(log: &str, kind: &str) -> u64 {
    sum(log, OURS_SAYS, kind)
}

/// Adds up each `name=N` that follows `marker` on a line.
fn sum(log: &str, marker: &str, name: &str) -> u64 {
    let words = log.lines().filter_map(|it| it.split_once(marker)).flat_map(|it| it.1.split(' '));
    let counts = words.filter_map(|it| it.split_once('=')).filter(|it| it.0 == name);
    counts.filter_map(|it| it.1.parse::<u64>().ok()).sum()
}

/// The end of each log, without what providers say at the level `info`.
fn excerpts(logs: &[String]) -> String {
    let excerpt = |(rank, log): (usize, &String)| {
        let lines = Vec::from_iter(log.lines().filter(|line| !line.contains("<info>")));
        format!("---- rank {rank}\n{}\n", lines[lines.len().saturating_sub(40)..].join("\n"))
    };
    logs.iter().enumerate().map(excerpt).collect()
}

#[test]
fn a_log_must_show_traffic_on_one_provider() {
    let ours = |sends| format!("<info> {OURS_SAYS}sends={sends} receives=9\n");
    let stats = |bytes| format!("efa-emu[7]: stats registered_bytes=5 bytes={bytes}\n");
    assert!(prove(&(ours(1) + &stats(1)), Provider::Ours, true).is_ok());
    assert!(prove(&(ours(1) + &stats(0)), Provider::Ours, true).is_err());
    assert!(prove(&ours(0), Provider::Ours, false).is_err());
    assert!(prove(&(ours(1) + STOCK_SAYS), Provider::Ours, false).is_err());
    assert!(prove(STOCK_SAYS, Provider::Stock, false).is_ok());
    assert!(prove(&ours(1), Provider::Stock, false).is_err());
}
