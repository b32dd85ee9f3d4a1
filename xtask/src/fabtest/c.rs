//! Each C program of efa-ffi's tests, on each libfabric, and most again on udp and the emulated adapter.

use anyhow::Result;

use super::emulated::emu_on;
use super::{Case, Fixture};
use crate::{cc, process};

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

pub fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    let Fixture { dist, libfabrics: libfabrics @ [_, recent], .. } = fixture;
    let mut cases = Vec::new();
    for (name, _) in cc::programs(&fixture.c_tests("c"))? {
        let name: &str = name.leak();
        let program = move || fixture.c_program("c", name);
        for libfabric in libfabrics {
            cases.push(Case::new(format!("c {} {name}", libfabric.name), move || {
                process::test(libfabric.command(program()?)?.envs([dist.provider_path()]))
            }));
        }
        let Some((_, profiles)) = EMULATED.iter().find(|it| it.0 == name) else { continue };
        let no_shm = || [dist.provider_path(), ("FI_EFA_ENABLE_SHM_TRANSFER", "no".into())];
        cases.push(Case::new(format!("c udp {name}"), move || {
            process::test(recent.command(program()?)?.envs(no_shm()).env("FI_EFA_BACKEND", "udp"))
        }));
        for profile in *profiles {
            cases.push(Case::new(format!("c emulated {profile} {name}"), move || {
                let mut run = emu_on(recent, dist, &format!("--profile {profile} --"))?;
                process::test(run.arg(program()?).envs(no_shm()))
            }));
        }
    }
    Ok(cases)
}
