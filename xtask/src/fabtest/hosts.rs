//! `cargo xtask fabtest --hosts`: `udp` between network namespaces, through faults that nftables makes.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};
use serde_json::Value;

use super::{Case, Setting, mpi, rust};
use crate::packages;
use crate::process::{MINUTE, capture};
use crate::report::Skip;
use crate::workspace::Workspace;

/// As many as the largest case has ranks.
const HOSTS: usize = 9;
/// Runs the cases `$2`... of the program `$1`, each rank on a host of its own.
const EACH_CASE: &str = r#"program=$1; shift
    for case; do echo "$case"; "$program" run udp "$case" --launcher 'ip netns exec h{}' 2>&1 || exit; done"#;
/// Measures from h0 to h1 with the tool `$1`.
const PERF: &str = r#"ip netns exec h1 "$1" perf --listen 192.0.2.2 &
    ip netns exec h0 "$1" perf 192.0.2.2 --sizes 8,1m --time 500ms --json && wait $!"#;

pub fn cases(setting: &Setting) -> Result<Vec<Case>> {
    let Setting { workspace, dist, .. } = setting;
    let (program, listed) = rust::build(workspace)?;
    let all = Vec::from_iter(listed.lines().filter_map(|line| line.strip_prefix("udp ")));
    ensure!(!all.is_empty(), "efa-fabtest lists no case for udp");
    let suite = |network: &str, names: &[&str]| {
        let commands = shell(workspace, network, EACH_CASE, &program).map(|mut run| {
            run.args(names);
            vec![run]
        });
        Case { limit: 10 * MINUTE, ..Case::new(format!("hosts {network}"), commands) }
    };
    let networks = ["offload", "ipv6", "loss=0", "loss=1", "loss=10", "duplication"];
    let mut cases = Vec::from(networks.map(|network| suite(network, &all)));
    cases.push(suite("partition", &["bandwidth-tagged"]));
    cases.push(suite("bottleneck", &["incast"]).checked(is_fair));
    cases.push(bandwidth(workspace, &dist.tool()));
    cases.push(loopback(workspace, &dist.tool()));
    cases.push(mpi_job(setting));
    Ok(cases)
}

/// Add a command to it, which then runs beside the hosts. See the script.
fn beside_hosts(workspace: &Workspace, network: &str) -> Result<Command, Skip> {
    packages::nftables()?;
    let mut command = packages::unshare()?;
    command.args(["-m", "sh"]).arg(workspace.root().join("xtask/src/fabtest/hosts.sh"));
    command.args([&HOSTS.to_string(), network]).env("FI_EFA_UDP_IFACE", "eth0");
    command.env("FI_EFA_BACKEND", "udp");
    Ok(command)
}

fn shell(workspace: &Workspace, network: &str, script: &str, with: &Path) -> Result<Command, Skip> {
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
    println!("      eight senders took {fastest:.2} to {slowest:.2} s");
    ensure!(slowest <= 2.0 * fastest, "that is unfair");
    Ok(())
}

/// With 1% of datagrams lost, more than half of the bandwidth is left.
fn bandwidth(workspace: &Workspace, tool: &Path) -> Case {
    let networks = ["offload", "loss=0", "loss=1", "loss=10"];
    let runs = networks.iter().map(|network| shell(workspace, network, PERF, tool));
    let runs = runs.collect::<Result<Vec<_>, _>>();
    let commands = runs.as_ref().map(|_| Vec::new()).map_err(Skip::clone);
    Case::new("hosts bandwidth".into(), commands).checked(move |_| {
        let mut rates = Vec::new();
        for (network, mut run) in networks.into_iter().zip(runs?) {
            let report: Value = serde_json::from_str(&capture(&mut run, 2 * MINUTE)?)?;
            let figure = |row: usize, name| report["results"][row][name].as_f64().context(name);
            let (latency, rate) = (figure(0, "latency_ns")? / 1e3, figure(1, "bytes_per_second")?);
            println!("      {network:8} 8 B in {latency:.1} us, 1 MiB at {:.2} GB/s", rate / 1e9);
            rates.push(rate);
        }
        ensure!(rates[2] > rates[1] / 2.0, "1% of loss costs more than half of the bandwidth");
        Ok(())
    })
}

/// Two ranks on each of two hosts, which reach `mpiexec` through the bridge.
fn mpi_job(setting: &Setting) -> Case {
    let namespace = beside_hosts(setting.workspace, "loss=1").map(|mut namespace| {
        namespace.env("PMIX_MCA_ptl_base_if_include", "192.0.2.0/24");
        namespace
    });
    let hosts = ["h0", "h1"].map(|host| ["ip", "netns", "exec", host].map(Into::into).into());
    mpi::case_in(namespace, setting, &mpi::OPEN_MPI, "on two hosts", hosts)
}

/// Two hosts that have not set FI_EFA_UDP_IFACE are told to.
fn loopback(workspace: &Workspace, tool: &Path) -> Case {
    let script = format!("! ({PERF}) 2>&1");
    let commands = shell(workspace, "offload", &script, tool).map(|mut run| {
        run.env_remove("FI_EFA_UDP_IFACE");
        vec![run]
    });
    Case::new("hosts loopback".into(), commands).checked(|output| {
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
