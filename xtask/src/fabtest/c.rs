//! Each C program of efa-ffi's tests, on each libfabric, and most again on udp and the emulated adapter.

use std::process::Command;

use anyhow::Result;

use super::emulated::emu_on;
use super::{Case, Setting};
use crate::cc;

/// The programs whose features an adapter serves in its own way, and on which of its generations.
const EMULATED: &[(&str, &[&str])] = &[
    ("atomics", &["write"]),
    ("counters", &["none", "write"]),
    ("direct", &["none", "write"]),
    ("extensions", &["none", "write"]),
    ("multi_recv", &["write"]),
    ("options", &["none", "write"]),
    ("rails", &["none --adapters 4", "write --adapters 4 --reorder 7"]),
    ("rma", &["none", "read", "write"]),
    ("upstream_ops", &["write"]),
    ("waits", &["write"]),
];

pub fn cases(Setting { workspace, dist, libfabrics, .. }: &Setting) -> Result<Vec<Case>> {
    let directory = workspace.root().join("crates/efa-ffi/tests/c");
    let mut cases = Vec::new();
    for (name, source) in cc::programs(&directory)? {
        let program = workspace.scratch("c")?.join(&name);
        let compiled = |mut run: Command| {
            let mut compile = cc::compile(&source, &program);
            compile.arg("-I").arg(dist.include());
            run.envs([dist.provider_path()]);
            vec![compile, run]
        };
        for libfabric in libfabrics {
            let commands = libfabric.command(&program).map(compiled);
            cases.push(Case::new(format!("c {} {name}", libfabric.name), commands));
        }
        let [_, newest] = libfabrics;
        if EMULATED.iter().any(|it| it.0 == name) {
            let commands = newest.command(&program).map(|mut run| {
                run.envs([("FI_EFA_BACKEND", "udp"), ("FI_EFA_ENABLE_SHM_TRANSFER", "no")]);
                compiled(run)
            });
            cases.push(Case::new(format!("c udp {name}"), commands));
        }
        for profile in EMULATED.iter().filter(|it| it.0 == name).flat_map(|it| it.1) {
            let commands = emu_on(newest, dist, &format!("--profile {profile}")).map(|mut run| {
                run.env("FI_EFA_ENABLE_SHM_TRANSFER", "no").arg("--").arg(&program);
                compiled(run)
            });
            cases.push(Case::new(format!("c emulated {profile} {name}"), commands));
        }
    }
    Ok(cases)
}
