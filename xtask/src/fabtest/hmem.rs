//! Accelerator memory on each backend, with stand-ins for the accelerators' libraries.

use std::process::Command;

use anyhow::{Result, ensure};

use super::emulated::emu_on;
use super::{Case, Fixture, standins};
use crate::process::{self, CASE};

const EMULATED: &[&str] = &["--profile none", "--profile read", "--profile write --reorder 1"];

/// A case of `rdm.c`, the emulator's options and the variables, and the hosts of its second process.
const RDM: &[(&str, &str, &[&str])] = &[
    ("forbidden", "--profile read --", &["1", "2"]),
    ("forbidden", "--profile write --reorder 1 --", &["1", "2"]),
    (
        "forbidden",
        "--profile read --reorder 2 -- env FI_EFA_USE_DEVICE_RDMA=0 FI_EFA_TX_SIZE=16",
        &["2"],
    ),
    ("gdrcopy", "--profile read --", &["2"]),
    ("permitted", "--profile read --", &["1"]),
    ("permitted", "--profile write --", &["1"]),
    ("staged", "--profile write --", &["1", "2"]),
    ("p2p_disabled", "--profile write --", &["2"]),
    ("p2p_required", "--profile write --", &["2"]),
    ("closed_region", "--profile read --", &["2"]),
    ("closed_region", "--profile read -- env FI_EFA_USE_DEVICE_RDMA=0", &["2"]),
    ("closing", "--profile read --", &["2"]),
];

const ADAPTER: Option<&str> = Some("--profile read -- env");

/// A machine's name, the emulator's options and the variables, and what `efa doctor` says there.
const DOCTOR: &[(&str, Option<&str>, &str, &[&str])] = &[
    (
        "none",
        None,
        "CUDA_VISIBLE_DEVICES=",
        &["ok    accelerator    none: CUDA is not", "NO_DEVICE"],
    ),
    (
        "software",
        None,
        "EFA_TEST_STANDIN=neuron",
        &[
            "ok    accelerator    CUDA memory is staged through the host: a software device",
            "WARN  accelerator    Neuron memory cannot be used",
            "GDRCopy        not used: cannot pin",
        ],
    ),
    (
        "dmabuf",
        ADAPTER,
        "EFA_TEST_STANDIN=dmabuf,gdrcopy,rocr,neuron",
        &[
            "efa_0 reaches CUDA memory by dmabuf",
            "efa_0 reaches ROCr memory by dmabuf",
            "Neuron memory will be registered",
            "GDRCopy        maps CUDA memory",
        ],
    ),
    (
        "peer memory",
        ADAPTER,
        "EFA_TEST_STANDIN=peer-memory",
        &["CUDA memory as peer memory", "NOT_SUPPORTED"],
    ),
    (
        "staged",
        ADAPTER,
        "EFA_TEST_STANDIN=",
        &["WARN  accelerator    CUDA memory is staged", "and no peer memory"],
    ),
    (
        "disabled",
        ADAPTER,
        "EFA_TEST_STANDIN=dmabuf FI_HMEM_DISABLE_P2P=yes",
        &["host: FI_HMEM_DISABLE_P2P is set"],
    ),
];

pub fn cases(fixture @ Fixture { dist, libfabrics, .. }: &'static Fixture) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (libfabric, backend) in libfabrics.iter().zip(["shm", "udp"]) {
        cases.push(Case::new(format!("hmem {} {backend}", libfabric.name), move || {
            run(fixture, "hmem/hmem.c", libfabric.command("env")?.env("FI_EFA_BACKEND", backend))
        }));
    }
    for options in EMULATED {
        cases.push(Case::new(format!("hmem emulated {options}"), move || {
            run(fixture, "hmem/hmem.c", emu_on(&libfabrics[1], dist, options)?.arg("--"))
        }));
    }
    let emu = move |options| emu_on(&libfabrics[1], dist, options);
    cases.push(Case::new("hmem emulated registration", move || {
        run(fixture, "hmem/registration.c", &mut emu("--profile write --")?)
    }));
    for (name, host) in [("one host", "1"), ("two hosts", "2")] {
        cases.push(Case::new(format!("hmem emulated efa-direct, {name}"), move || {
            let mut launcher = emu("--profile write --")?;
            run(fixture, "hmem/direct.c", launcher.env("EFA_TEST_SECOND_HOST", host))
        }));
    }
    for &(case, options, hosts) in RDM {
        for &host in hosts {
            cases.push(Case::new(
                format!("hmem emulated efa {case} {options} host {host}"),
                move || {
                    let variables = [("EFA_TEST_CASE", case), ("EFA_TEST_SECOND_HOST", host)];
                    run(fixture, "hmem/rdm.c", emu(options)?.envs(variables))
                },
            ));
        }
    }
    for &(name, options, variables, says) in DOCTOR {
        cases.push(Case::new(format!("hmem doctor {name}"), move || {
            doctor(fixture, options.map_or(Ok(Command::new("env")), emu)?, variables, says)
        }));
    }
    Ok(cases)
}

/// Runs the test program as the last argument of `launcher`.
fn run(fixture: &Fixture, source: &str, launcher: &mut Command) -> Result<()> {
    launcher.arg(standins::compile(fixture, source)?).envs([fixture.dist.provider_path()]);
    process::test(standins::isolate(launcher).env("FI_EFA_ENABLE_SHM_TRANSFER", "no"))
}

/// Runs `efa doctor` through `env`, which must say all of `says`.
fn doctor(fixture: &Fixture, mut env: Command, variables: &str, says: &[&str]) -> Result<()> {
    let script = r#"LD_LIBRARY_PATH="$1${LD_LIBRARY_PATH:+:$LD_LIBRARY_PATH}" exec "$2" doctor"#;
    standins::isolate(&mut env).args(variables.split(' ')).args(["sh", "-c", script, "sh"]);
    env.arg(standins::build(fixture)?).arg(fixture.dist.tool());
    process::test_with(&mut env, CASE, |output| {
        ensure!(says.iter().all(|it| output.contains(it)), "it should say {says:?}");
        Ok(())
    })
}
