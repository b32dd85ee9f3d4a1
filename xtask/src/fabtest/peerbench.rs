//! peerbench with every payload verified, on each libfabric.

use anyhow::{Result, ensure};
use serde_json::Value;

use super::{Case, Setting};
use crate::cc;
use crate::libfabric::Libfabric;
use crate::process::MINUTE;

const ARGUMENTS: &str = "-p efa -f efa -t lat,bw,posted,unexpected,startup -v -T 20";

pub fn cases(Setting { workspace, dist, libfabrics, .. }: &Setting) -> Result<Vec<Case>> {
    let program = workspace.scratch("fabtest")?.join("peerbench");
    let case = |libfabric: &Libfabric| {
        let commands = libfabric.command(&program).map(|mut run| {
            run.args(ARGUMENTS.split(' ')).envs([dist.provider_path()]);
            vec![cc::compile_benchmark(workspace, &program), run]
        });
        let name = format!("peerbench {}", libfabric.name);
        Case { limit: 10 * MINUTE, ..Case::new(name, commands) }.checked(check)
    };
    Ok(libfabrics.iter().map(case).collect())
}

/// peerbench itself forgives a provider that lacks what a test needs.
pub fn check(output: &str) -> Result<()> {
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
