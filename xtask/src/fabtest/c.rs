//! Each C program of efa-ffi's tests, on each libfabric, and most again on udp and the emulated adapter.

use std::process::Command;

use anyhow::Result;

use super::emulated::emu_on;
use super::{Case, Setting};
use crate::report::Skip;

/// The programs that run on the adapter too, as the control does, and on which of its generations.
const EMULATED: &[(&str, &[&str])] = &[
    ("atomics", &["write"]),
    ("counters", &["none", "write"]),
    ("direct", &["none", "write"]),
    ("extensions", &["none", "write"]),
    ("messages", &["write"]),
    ("multi_recv", &["write"]),
    ("objects", &["write"]),
    ("options", &["none", "write"]),
    ("processes", &["write"]),
    ("queues", &["write"]),
    ("rails", &["none --adapters 4", "write --adapters 4 --reorder 7"]),
    ("rma", &["none", "read", "write"]),
    ("threads", &["write"]),
    ("upstream_ops", &["write"]),
    ("waits", &["write"]),
];

pub fn cases(Setting { dist, libfabrics, c_programs, .. }: &Setting) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (name, program) in c_programs {
        let mut add = |place: &str, run: Result<Command, Skip>| {
            let run = run.map(|mut run| {
                run.envs([dist.provider_path()]);
                run
            });
            cases.push(Case::of(program, format!("c {place} {name}"), run));
        };
        for libfabric in libfabrics {
            add(&libfabric.name, libfabric.command(&program.path));
        }
        let [_, newest] = libfabrics;
        if EMULATED.iter().any(|it| it.0 == name) {
            let run = newest.command(&program.path).map(|mut run| {
                run.envs([("FI_EFA_BACKEND", "udp"), ("FI_EFA_ENABLE_SHM_TRANSFER", "no")]);
                run
            });
            add("udp", run);
        }
        for profile in EMULATED.iter().filter(|it| it.0 == name).flat_map(|it| it.1) {
            let run = emu_on(newest, dist, &format!("--profile {profile}")).map(|mut run| {
                run.env("FI_EFA_ENABLE_SHM_TRANSFER", "no").arg("--").arg(&program.path);
                run
            });
            add(&format!("emulated {profile}"), run);
        }
    }
    Ok(cases)
}
