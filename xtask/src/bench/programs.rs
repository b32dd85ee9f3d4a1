//! The programs that measure, and how each side of a comparison is run.

use std::path::PathBuf;
use std::process::Command;

use anyhow::{Context, Result};
use serde_json::Value;

use super::engine::{self, Program};
use super::point::{K, M, Peer, Point, Test};
use super::sample::Sample;
use crate::dist::{self, Dist};
use crate::fabtest::cost::{Count, Path};
use crate::fabtest::emulated::{Provider, emu_on};
use crate::libfabric::Libfabric;
use crate::process::{BUILD, MINUTE, capture};
use crate::workspace::Workspace;
use crate::{cc, install};

/// Runs are short, so that a pair often fits between two changes of the hop.
const MILLISECONDS: usize = 100;
/// peerbench's default.
const WINDOW: usize = 64;
const LOOPBACK_MTU: u32 = 65536;
const MAX_DATAGRAM: usize = 65507;
/// Every message goes through libfabric, and the ranks pin themselves.
const MPIEXEC: &str = "-n 2 --allow-run-as-root --bind-to none --map-by :oversubscribe \
                       --mca pml cm --mca mtl ofi --mca btl self --mca mpi_yield_when_idle 0 \
                       --mca opal_common_ofi_provider_include";

#[derive(Clone, Copy, PartialEq)]
pub enum Side {
    Ours,
    Peer,
}

pub struct Programs {
    workspace: &'static Workspace,
    dist: Dist,
    libfabric: Libfabric,
    /// Where the programs of benches/peerbench are.
    directory: PathBuf,
    /// The prefix of Open MPI and UCX.
    conda: PathBuf,
}

impl Programs {
    pub fn build(workspace: &'static Workspace) -> Result<Self> {
        install::debian()?;
        let (directory, conda) =
            (workspace.scratch("bench")?, install::OPEN_MPI.prefix(workspace)?);
        for name in ["peerbench", "ring", "limits"] {
            cc::benchmark(workspace, name)?;
        }
        let mut mpi = cc::compile_benchmark(workspace, &directory.join("mpi"));
        mpi.arg("-I").arg(conda.join("include")).arg("-L").arg(conda.join("lib")).arg("-lmpi");
        capture(mpi.args(["-Xlinker", "-rpath", "-Xlinker"]).arg(conda.join("lib")), MINUTE)?;
        capture(&mut workspace.cargo("build --release -p efa-benches --bin safe-stream"), BUILD)?;
        let libfabric = Libfabric::conda(workspace);
        Ok(Self { workspace, dist: dist::build(workspace)?, libfabric, directory, conda })
    }

    /// Of the peers, as conda recorded them.
    pub fn versions(&self) -> Result<String> {
        let files = self.conda.join("conda-meta").read_dir()?;
        let files: Vec<_> = files.map(|file| Ok(file?.file_name())).collect::<Result<_>>()?;
        let version = |name: &str| {
            let prefix = format!("{}-", name.replace(' ', "").to_lowercase());
            let rest = files.iter().find_map(|file| file.to_str()?.strip_prefix(&prefix));
            format!("{name} {}", rest.and_then(|rest| rest.split('-').next()).unwrap_or("unknown"))
        };
        Ok(["libfabric", "UCX", "Open MPI"].map(version).join(", "))
    }

    pub fn run(&self, side: Side, point: Point) -> Result<Sample> {
        let (point, provider) = match side {
            Side::Ours => (point, Provider::Ours),
            Side::Peer => (point.for_peer(), Provider::Stock),
        };
        if let (Test::Instructions(operation), Peer::Stock(fabric)) = (point.test, point.peer) {
            let (fabric, operation) = match (side, operation) {
                (Side::Ours, "pages" | "writer" | "target") => ("efa", operation),
                // The peer provider has no paged write, and so would write each page.
                (Side::Peer, "pages" | "writer" | "target") => (fabric, "write"),
                _ => (fabric, operation),
            };
            let count = Count { provider, fabric, path: Path::Emulated, operation };
            return Sample::new(count.take(self.workspace, &self.dist, &self.libfabric)?.into());
        }
        let plain = || self.libfabric.command("env");
        // UCX's stream reuses one buffer, and never stops for an acknowledgement.
        let like_ucx = format!("-p efa -f efa -1 -w {}", (4 * M / point.size).clamp(16, 1024));
        let (mut command, options) = match (point.peer, side) {
            (Peer::Ucx | Peer::UcxMapped, Side::Peer) => {
                return self.between_hops(|| self.ucx(point));
            }
            (Peer::Rust | Peer::Nixl, Side::Ours) => return self.pages(Program::Python),
            (Peer::Rust, Side::Peer) => return self.pages(Program::Rust),
            (Peer::Nixl, Side::Peer) => return self.pages(Program::Nixl),
            (Peer::Mpi, _) => return self.between_hops(|| self.mpi(side, point)),
            (Peer::CAbi, Side::Ours) => return self.between_hops(|| self.rust(point)),
            (Peer::Ucx, Side::Ours) => (plain()?, like_ucx.as_str()),
            (Peer::UcxMapped | Peer::Memcpy, _) => (plain()?, "-p efa -f efa -m"),
            (Peer::ThreadDomain, Side::Ours) => (plain()?, "-p efa -f efa -S"),
            (Peer::Shm, Side::Peer) => (plain()?, "-p shm"),
            (Peer::Tcp(mtu), Side::Peer) => (self.isolated(mtu)?, "-p tcp"),
            (Peer::Tcp(mtu), Side::Ours) => (
                self.isolated(mtu)?,
                "-p efa -f efa -e FI_EFA_BACKEND=udp -e FI_EFA_UDP_IFACE= \
                 -e FI_EFA_ENABLE_SHM_TRANSFER=0",
            ),
            (Peer::Stock(_), _) => (
                emu_on(&self.libfabric, &self.dist, "-- env")?,
                "-p efa -f efa -e FI_EFA_ENABLE_SHM_TRANSFER=0",
            ),
            _ => (plain()?, "-p efa -f efa"),
        };
        let is_itself =
            matches!(point.peer, Peer::Size(_) | Peer::CAbi | Peer::ThreadDomain | Peer::Memcpy);
        command.arg(if is_itself { Provider::Ours } else { provider }.assignment(&self.dist));
        self.peerbench(command, options, point, side)
    }

    /// Measures a point's traffic with no library, if there is a program for that.
    pub fn floor(&self, Point { test, size, peer }: Point) -> Result<Option<Sample>> {
        let sample = match (test, size, peer) {
            (Test::Lat | Test::Bw | Test::Write | Test::Read, 8.., Peer::Shm)
                if size.is_power_of_two() =>
            {
                let test = if test.is_stream() { "bw" } else { "lat" };
                Sample::parse(&self.ring(&[test, &size.to_string()])?)?
            }
            (Test::Lat, 8, Peer::Tcp(_)) => self.between_hops(|| self.limit("udp_lat", 8))?,
            (Test::Bw, _, Peer::Tcp(LOOPBACK_MTU)) if size >= 64 * K => {
                self.between_hops(|| {
                    Ok(self.limit("udp_bw", MAX_DATAGRAM)? * size as f64 / MAX_DATAGRAM as f64)
                })?
            }
            _ => return Ok(None),
        };
        Ok(Some(sample))
    }

    /// `launcher` runs the program that is added to it.
    fn peerbench(
        &self,
        mut launcher: Command,
        options: &str,
        point: Point,
        side: Side,
    ) -> Result<Sample> {
        let test = match point.test {
            _ if (point.peer, side) == (Peer::Memcpy, Side::Peer) => "memcpy".into(),
            Test::Touched => "bw -c".into(),
            Test::Memory => "startup".into(),
            test => format!("{test:?}").to_lowercase(),
        };
        // Each test heeds one of `-s` and `-n`.
        let options = format!("{options} -T {MILLISECONDS} -t {test} -s {0} -n {0}", point.size);
        launcher.arg(self.directory.join("peerbench")).args(options.split_whitespace());
        let line = capture(&mut launcher, MINUTE)?;
        match point.test {
            Test::Startup => Sample::new(number(&line, "/total_us")? * 1e3),
            Test::Memory => Sample::new(number(&line, "/rss_first_kib")?),
            // UCX gives only a mean rate, in which every stall counts.
            test if test != Test::Lat && matches!(point.peer, Peer::Ucx | Peer::UcxMapped) => {
                Ok(Sample { cost: number(&line, "/mean_ns")?, ..Sample::parse(&line)? })
            }
            _ => Sample::parse(&line),
        }
    }

    fn ucx(&self, Point { test, size, peer }: Point) -> Result<f64> {
        // UCX's test runs for a count, not a time, so guess at 100 ns a message and 8 GB/s.
        let count = MILLISECONDS * 1_000_000 / (100 + size / 8);
        let name = match test {
            Test::Lat => "tag_lat",
            Test::Write => "ucp_put_bw",
            Test::Read => "ucp_get",
            Test::Fadd => "ucp_fadd",
            _ => "tag_bw",
        };
        // With all its transports of shared memory, UCX reads and writes its own memory more slowly.
        let transports =
            if peer == Peer::UcxMapped { "UCX_TLS=posix,self" } else { "UCX_TLS=sm,self" };
        let mut command = self.isolated(LOOPBACK_MTU)?;
        command.args([transports, "sh", "-c", include_str!("ucx.sh"), "ucx.sh"]);
        command.arg(self.conda.join("bin/ucx_perftest")).env_remove("LD_LIBRARY_PATH");
        command.args(format!("-t {name} -s {size} -n {count} -w {}", count / 4).split(' '));
        ucx_ns(&capture(&mut command, MINUTE)?, test)
    }

    fn mpi(&self, side: Side, point: Point) -> Result<f64> {
        let (provider, name) =
            if side == Side::Ours { (Provider::Ours, "efa") } else { (Provider::Stock, "shm") };
        let mut command = self.isolated(LOOPBACK_MTU)?;
        command.env_remove("LD_LIBRARY_PATH").env("FI_PROVIDER", name);
        command.arg(provider.assignment(&self.dist)).arg(self.conda.join("bin/mpiexec"));
        command.args(MPIEXEC.split_whitespace()).arg(name).arg(self.directory.join("mpi"));
        command.args([point.size, MILLISECONDS].map(|number| number.to_string()));
        number(&capture(&mut command, MINUTE)?, "/ns")
    }

    fn rust(&self, point: Point) -> Result<f64> {
        let mut stream = Command::new(self.workspace.target().join("release/safe-stream"));
        stream.args([point.size, WINDOW, MILLISECONDS].map(|number| number.to_string()));
        number(&capture(&mut stream, MINUTE)?, "/ns")
    }

    /// The time of one page.
    fn pages(&self, program: Program) -> Result<Sample> {
        let mut launcher = self.isolated(LOOPBACK_MTU)?;
        launcher.env_remove("LD_LIBRARY_PATH");
        let mut command = engine::rate(self.workspace, program, launcher)?;
        self.between_hops(|| {
            let output = capture(&mut command, MINUTE)?;
            let line = output.lines().find(|line| line.starts_with('{'));
            Ok(number(line.unwrap_or(&output), "/ns")? / engine::PAGES)
        })
    }

    fn ring(&self, arguments: &[&str]) -> Result<String> {
        capture(Command::new(self.directory.join("ring")).args(arguments), MINUTE)
    }

    /// The nanoseconds of a test of limits.c.
    fn limit(&self, test: &str, size: usize) -> Result<f64> {
        let mut limits = Command::new(self.directory.join("limits"));
        let output = capture(limits.args(["-T", "25", test]), MINUTE)?;
        let line = output.lines().find(|line| line.contains(&format!("\"size\":{size},")));
        number(line.context("limits lacks a test")?, "/ns")
    }

    /// For a program that does not read the hop itself.
    fn between_hops(&self, run: impl FnOnce() -> Result<f64>) -> Result<Sample> {
        let hop = || number(&self.ring(&["hop"])?, "/ns");
        let (before, sample) = (hop()?, Sample::new(run()?)?);
        Ok(Sample { hop_ns: vec![before, hop()?], ..sample })
    }

    /// `env` in a network namespace of its own: UCX and MPI listen on every address.
    fn isolated(&self, mtu: u32) -> Result<Command> {
        let mut command = install::unshare()?;
        let script = format!(r#"ip link set lo up mtu {mtu} && exec env "$@""#);
        command.args(["sh", "-c", &script, "sh"]);
        self.libfabric.choose_for(command)
    }
}

fn number(json: &str, pointer: &str) -> Result<f64> {
    let value = serde_json::from_str::<Value>(json).unwrap_or_default();
    value.pointer(pointer).and_then(Value::as_f64).with_context(|| format!("no {pointer}: {json}"))
}

/// From its mean rate; or from its median latency if that is better, since ours is a median too.
fn ucx_ns(csv: &str, test: Test) -> Result<f64> {
    let mut lines = csv.lines().skip_while(|line| !line.starts_with("iterations,"));
    let mut next = || lines.next().unwrap_or_default().split(',');
    let columns: Vec<_> = next().zip(next()).collect();
    let column = |wanted| {
        let value = columns.iter().find(|(name, _)| *name == wanted);
        value.and_then(|it| it.1.parse::<f64>().ok()).with_context(|| format!("no {wanted}: {csv}"))
    };
    let mean = 1e9 / column("overall_mr")?;
    Ok(if test != Test::Lat { mean } else { mean.min(column("50.0_percentile_lat")? * 1e3) })
}

#[test]
fn ucx_is_read_by_the_names_of_its_columns() {
    let csv = "a warning\n\
               iterations,50.0_percentile_lat,avg_lat,overall_lat,avg_bw,overall_bw,avg_mr,overall_mr\n\
               200000,0.125,0.200,0.200,38.15,38.15,4000000,5000000\n";
    assert_eq!([Test::Lat, Test::Bw].map(|test| ucx_ns(csv, test).unwrap()), [125.0, 200.0]);
    assert!(ucx_ns("a warning\n", Test::Lat).is_err());
}
