//! The calls of clients that need a GPU, replayed on the stand-in for CUDA. The C provider is the
//! control, on host memory.

use anyhow::Result;

use super::defaults::{Place, launcher_with};
use super::emulated::Provider;
use super::{Case, Fixture, standins};
use crate::process;

/// How the kernel can reach GPU memory.
const EITHER: &[&str] = &["dmabuf", "peer-memory"];

/// A program of efa-ffi's tests/clients, a profile that its client runs on, and the stand-in's
/// features for each run.
const RUNS: &[(&str, &str, &[&str])] = &[
    ("nccl_sendrecv", "p4d", &["dmabuf", "peer-memory", "dmabuf gdrcopy"]),
    ("nccl_sendrecv", "p5", &["dmabuf"]),
    ("nccl_rdma", "p5", EITHER),
    ("nccl_gin", "p5en", EITHER),
    ("nccl_gdaki", "p5en", &["dmabuf"]),
    ("nvshmem", "p5", &["dmabuf peer-memory", "peer-memory"]),
    ("pplx", "p5en", EITHER),
    ("pplx", "p4d", &["dmabuf"]),
    ("nixl", "p5", EITHER),
    ("mooncake", "p5", EITHER),
];

pub fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for &(client, profile, features) in RUNS {
        let ours = features.iter().map(|&features| (Provider::Ours, features));
        for (provider, features) in ours.chain([(Provider::Stock, features[0])]) {
            for (place, hosts) in [(Place::TwoHosts, "two-hosts"), (Place::OneHost, "one-host")] {
                let name = [provider.name(), client, profile, hosts, features].join(" ");
                cases.push(Case::new(format!("replay {name}"), move || {
                    let options = format!("--profile {profile} --adapters 2 --reorder 1");
                    let mut run = launcher_with(fixture, place, &options)?;
                    run.arg("env").arg(provider.assignment(fixture.dist));
                    run.arg(standins::compile(fixture, &format!("clients/{client}.c"))?);
                    run.args(["replay", hosts]).env("EFA_TEST_STANDIN", features);
                    process::test(standins::isolate(&mut run))
                }));
            }
        }
    }
    Ok(cases)
}
