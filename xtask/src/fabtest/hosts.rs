//! `cargo xtask fabtest --hosts`: `udp` between network namespaces, through faults that nftables makes.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Case, Fixture, mpi, rust};
use crate::install;
use crate::process::{self, CASE, MINUTE, capture};
use crate::workspace::Workspace;

/// As many as the largest case has ranks.
const HOSTS: usize = 9;
/// Runs the cases `$2`... of the program `$1`, each rank on a host of its own.
const EACH_CASE: &str = r#"program=$1; shift
    for case; do echo "$case"; "$program" run udp "$case" --launcher 'ip netns exec h{}' 2>&1 || exit; done"#;
/// Measures from h0 to h1 with the tool `$1`.
const PERF: &str = r#"ip netns exec h1 "$1" perf --listen 192.0.2.2 &
    ip netns exec h0 "$1" perf 192.0.2.2 --sizes 8,1m --time 500ms --json && wait $!"#;

pub fn cases(workspace: &'static Workspace) -> Result<Vec<Case>> {
    let fixture = Fixture::get(workspace)?;
    let listed = rust::list(workspace)?;
    let all = Vec::from_iter(listed.iter().filter_map(|line| line.strip_prefix("udp ")));
    ensure!(!all.is_empty(), "efa-fabtest lists no case for udp");
    let suite = |network: &'static str, names: &[&str], check: fn(&str) -> Result<()>| {
        let names = Vec::from_iter(names.iter().map(|name| name.to_string()));
        Case::new(format!("hosts {network}"), move || {
            let program = workspace.debug_programs()?.join("efa-fabtest");
            let mut run = shell(workspace, network, EACH_CASE, &program)?;
            process::test_with(run.args(names), 10 * MINUTE, check)
        })
    };
    let networks = ["offload", "ipv6", "loss=0", "loss=1", "loss=10", "duplication"];
    let mut cases = Vec::from(networks.map(|network| suite(network, &all, |_| Ok(()))));
    cases.extend([
        suite("partition", &["bandwidth-tagged"], |_| Ok(())),
        suite("bottleneck", &["incast"], is_fair).exclusive(),
        Case::new("hosts bandwidth", || bandwidth(workspace, &fixture.dist.tool())).exclusive(),
        Case::new("hosts loopback", || loopback(workspace, &fixture.dist.tool())),
        Case::new("hosts mpi", || mpi_job(fixture)),
    ]);
    Ok(cases)
}

/// The command that sets up the hosts with hosts.sh. Add a command to run next to them.
fn beside_hosts(workspace: &Workspace, network: &str) -> Result<Command> {
    install::nftables()?;
    let mut command = install::unshare()?;
    command.args(["-m", "sh"]).arg(workspace.root().join("xtask/src/fabtest/hosts.sh"));
    command.args([&HOSTS.to_string(), network]).env("FI_EFA_UDP_IFACE", "eth0");
    command.env("FI_EFA_BACKEND", "udp");
    Ok(command)
}

fn shell(workspace: &Workspace, network: &str, script: &str, with: &Path) -> Result<Command> {
    let mut command = beside_hosts(workspace, network)?;
    command.args(["sh", "-c", script, "sh"]).arg(with);
    Ok(command)
}

/// The slowest of the eight senders takes at most twice as long as the fastest.
fn is_fair(output: &str) -> Result<()> {
    let times = output.lines().filter_map(|line| line.strip_prefix("seconds: ")?.parse().ok());
    let mut times: Vec<f64> = times.collect();
    times.sort_by(f64::total_cmp);
    let [fastest, _, _, _, _, _, _, slowest] = times[..] else {
        anyhow::bail!("{} senders finished, not 8", times.len());
    };
    print!("eight senders took {fastest:.2} to {slowest:.2} s: ");
    ensure!(slowest <= 2.0 * fastest, "that is unfair");
    Ok(())
}

/// With 1% of datagrams lost, more than half of the bandwidth is left.
fn bandwidth(workspace: &Workspace, tool: &Path) -> Result<()> {
    let mut rates = Vec::new();
    println!();
    for network in ["offload", "loss=0", "loss=1", "loss=10"] {
        let report = capture(&mut shell(workspace, network, PERF, tool)?, CASE)?;
        let report: Value = serde_json::from_str(&report)?;
        let figure = |row: usize, name| report["results"][row][name].as_f64().context(name);
        let (latency, rate) = (figure(0, "latency_ns")? / 1e3, figure(1, "bytes_per_second")?);
        println!("      {network:8} 8 B in {latency:.1} us, 1 MiB at {:.2} GB/s", rate / 1e9);
        rates.push(rate);
    }
    ensure!(rates[2] > rates[1] / 2.0, "1% of loss costs more than half of the bandwidth");
    Ok(())
}

/// Two ranks on each of two hosts, which reach `mpiexec` through the bridge.
fn mpi_job(fixture: &Fixture) -> Result<()> {
    let mut namespace = beside_hosts(fixture.workspace, "loss=1")?;
    namespace.env("PMIX_MCA_ptl_base_if_include", "192.0.2.0/24");
    let hosts = ["h0", "h1"].map(|host| ["ip", "netns", "exec", host].map(Into::into).into());
    mpi::run(namespace, fixture, &mpi::OPEN_MPI, hosts)
}

/// Two hosts that have not set FI_EFA_UDP_IFACE are told to.
fn loopback(workspace: &Workspace, tool: &Path) -> Result<()> {
    let mut run = shell(workspace, "offload", &format!("! ({PERF}) 2>&1"), tool)?;
    process::test_with(run.env_remove("FI_EFA_UDP_IFACE"), CASE, |output| {
        ensure!(output.contains("set FI_EFA_UDP_IFACE"), "the error does not say what to do");
        Ok(())
    })
}

#[test]
fn fairness_takes_eight_senders_within_a_factor_of_two() {
    let seven = "seconds: 1.0\n".repeat(7);
    assert!(is_fair(&format!("{seven}seconds: 1.9")).is_ok());
    assert!(is_fair(&format!("{seven}seconds: 2.1")).is_err());
    assert!(is_fair(&seven).is_err());
}
