//! linux-rdma's perftest between two emulated hosts, on the system's rdma-core and on conda-forge's.

use anyhow::{Result, ensure};

use super::emulated::emu;
use super::{Case, Fixture};
use crate::install;
use crate::process::{CASE, test_with};

const ITERATIONS: &str = "64";

/// Each test, its bytes a message, and its options. Debian's perftest 4.5 has no SRD write.
const TESTS: &[(&str, &str, &str)] = &[
    ("ib_send_bw", "8192", "-c SRD"),
    ("ib_send_bw", "64", "-c SRD --post_list 8 --bidirectional"),
    ("ib_send_lat", "8", "-c SRD"),
    ("ib_send_lat", "1024", "-c UD"),
    ("ib_read_bw", "65536", "-c SRD"),
    ("ib_read_lat", "8", "-c SRD"),
];

/// Runs the test `$@` on two hosts with the tool `$efa`. Its server listens on every address, so
/// this needs a network namespace of its own.
const PAIR: &str = r#"set -e; efa=$1; shift; ip link set lo up
    "$efa" emu --host 1 -- "$@" >&2 & server=$!
    until ss -Hltn | grep -q .; do kill -0 $server; sleep 0.02; done
    "$efa" emu --host 2 -- "$@" 127.0.0.1
    wait $server"#;

pub fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for rdma_core in ["system", "conda"] {
        cases.extend(TESTS.iter().map(|test @ (program, _, options)| {
            let name = format!("perftest {rdma_core} {program} {options}");
            Case::new(name, move || run(fixture, rdma_core, test))
        }));
    }
    Ok(cases)
}

fn run(
    Fixture { workspace, dist, .. }: &Fixture,
    rdma_core: &str,
    &(program, size, options): &(&str, &str, &str),
) -> Result<()> {
    install::adapter_tools()?;
    let mut namespace = install::unshare()?;
    namespace.arg(dist.tool()).env_remove("LD_LIBRARY_PATH");
    // It posts RDMA only to adapters that it knows.
    let mut pair = emu(namespace, "--profile p5 --adapters 1 -- sh -c");
    pair.args([PAIR, "sh"]).arg(dist.tool());
    if rdma_core == "conda" {
        let libraries = install::PEERS.prefix(workspace)?.join("lib");
        pair.arg("env").arg(format!("LD_LIBRARY_PATH={}", libraries.display()));
    }
    pair.args([program, "--gid-index", "0", "--CPU-freq", "--size", size, "--iters", ITERATIONS]);
    test_with(pair.args(options.split(' ')), CASE, |output| {
        let is_result = |line: &str| line.split_whitespace().take(2).eq([size, ITERATIONS]);
        ensure!(output.lines().any(is_result), "it reports no result");
        Ok(())
    })
}
