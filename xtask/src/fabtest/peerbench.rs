//! peerbench with every payload verified: on each libfabric, and between the two providers.

use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::Value;

use super::emulated::Provider::{self, Ours, Stock};
use super::emulated::emu_on;
use super::{Case, Fixture};
use crate::cc;
use crate::process::{self, MINUTE};

const ONE_HOST: &str = "-p efa -f efa -t lat,bw,posted,unexpected,startup -v -T 20";
const TWO_HOSTS: &str = "-p efa -f efa -t lat,bw -v -T 20 -s 8,64k,1m -w 4 \
                         -a EFA_EMU_HOST=1 -b EFA_EMU_HOST=2 -e FI_EFA_ENABLE_SHM_TRANSFER=0";

/// peerbench pins its two processes to two cores, so these cases run alone.
pub fn cases(Fixture { workspace, dist, libfabrics, .. }: &'static Fixture) -> Result<Vec<Case>> {
    let program = || cc::benchmark(workspace, "peerbench");
    let test = |run: &mut Command| process::test_with(run, 10 * MINUTE, check);
    let one_host = libfabrics.iter().map(|libfabric| {
        Case::new(format!("peerbench {}", libfabric.name), move || {
            let mut run = libfabric.command("env")?;
            test(run.arg(program()?).args(ONE_HOST.split(' ')).envs([dist.provider_path()]))
        })
    });
    let [_, recent] = libfabrics;
    let two_hosts = [[Ours, Stock], [Stock, Ours], [Ours, Ours]].map(|pair @ [a, b]| {
        let names = pair.map(Provider::name).join("-");
        Case::new(format!("interop {} {names} peerbench", recent.name), move || {
            let mut run = emu_on(recent, dist, "--")?;
            run.arg(program()?).args(TWO_HOSTS.split(' '));
            test(run.arg("-a").arg(a.assignment(dist)).arg("-b").arg(b.assignment(dist)))
        })
    });
    Ok(one_host.chain(two_hosts).map(Case::exclusive).collect())
}

/// peerbench itself forgives a provider that lacks what a test needs.
fn check(output: &str) -> Result<()> {
    ensure!(!output.is_empty(), "peerbench gave no result");
    for line in output.lines() {
        let result: Value = serde_json::from_str(line)?;
        ensure!(result.get("skipped").is_none(), "peerbench skipped a test");
    }
    Ok(())
}

#[test]
fn a_skipped_test_is_a_failure() {
    assert!(check(r#"{"test":"lat","size":8,"ns":557.7}"#).is_ok());
    assert!(check(r#"{"test":"lat","size":8,"skipped":"no such provider"}"#).is_err());
    assert!(check("").is_err());
}
