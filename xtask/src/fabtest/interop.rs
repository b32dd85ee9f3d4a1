//! Our provider against the C provider on the emulated adapter, judged by what was on the wire.

use std::process::Command;

use anyhow::Result;

use super::emulated::Provider::{self, Ours, Stock};
use super::emulated::emu_on;
use super::traffic::{self, OVERTAKEN, RNR};
use super::{Case, Setting};
use crate::cc;
use crate::libfabric::Libfabric;
use crate::process::{MINUTE, capture};

/// The subprotocols that need no RDMA.
const BY_PACKETS: &[&str] = &[
    "HANDSHAKE",
    "EAGER_*RTM",
    "MEDIUM_*RTM",
    "LONGCTS_*RTM",
    "CTS",
    "CTSDATA",
    "DC_EAGER_*RTM",
    "DC_MEDIUM_*RTM",
    "DC_LONGCTS_*RTM",
    "RECEIPT",
];
const LONG_READ: &[&str] = &["LONGREAD_*RTM", "RDMA_READ", "EOR"];
const RUNT: &[&str] = &["RUNTREAD_*RTM"];
const READ_NACK: &[&str] = &["LONGREAD_*RTM", "READ_NACK"];

const BOTH_WAYS: &[[Provider; 2]] = &[[Ours, Stock], [Stock, Ours]];

struct Scenario {
    name: &'static str,
    /// Who makes the first contact, and with whom. After that both send everything.
    pairs: &'static [[Provider; 2]],
    /// The options of `efa emu`.
    adapter: &'static str,
    settings: &'static [(&'static str, &'static str)],
    /// The program's last argument.
    option: Option<&'static str>,
    /// What each side must be seen to send.
    claims: &'static [&'static [&'static str]],
    /// Whether to leave out the system's libfabric, which may be as old as 1.17.
    needs_recent: bool,
}

const PLAIN: Scenario = Scenario {
    name: "plain",
    pairs: BOTH_WAYS,
    adapter: "",
    settings: &[],
    option: None,
    claims: &[BY_PACKETS, LONG_READ],
    needs_recent: false,
};

const SCENARIOS: &[Scenario] = &[
    PLAIN,
    Scenario {
        name: "reordered",
        adapter: "--reorder 1",
        claims: &[BY_PACKETS, LONG_READ, &[OVERTAKEN]],
        ..PLAIN
    },
    Scenario {
        name: "rnr",
        pairs: &[[Ours, Stock]],
        adapter: "--reorder 2 --rnr 0.02",
        claims: &[BY_PACKETS, LONG_READ, &[RNR]],
        ..PLAIN
    },
    Scenario {
        name: "no-rdma",
        pairs: &[[Stock, Ours]],
        adapter: "--reorder 3 --profile none",
        claims: &[BY_PACKETS],
        ..PLAIN
    },
    Scenario {
        name: "runt",
        pairs: &[[Ours, Stock]],
        adapter: "--reorder 4 --profile read",
        settings: &[("FI_EFA_RUNT_SIZE", "100000")],
        claims: &[BY_PACKETS, LONG_READ, RUNT],
        ..PLAIN
    },
    Scenario {
        name: "runt-is-all",
        pairs: &[[Stock, Ours]],
        settings: &[("FI_EFA_RUNT_SIZE", "1048576")],
        claims: &[BY_PACKETS, LONG_READ, RUNT],
        ..PLAIN
    },
    Scenario {
        name: "read-nack",
        pairs: &[[Ours, Stock]],
        // The C provider's cache would keep registrations from before they ran out.
        settings: &[("FI_EFA_MR_CACHE_ENABLE", "0")],
        option: Some("exhausted"),
        claims: &[BY_PACKETS, READ_NACK],
        needs_recent: true,
        ..PLAIN
    },
    Scenario {
        name: "runt-read-nack",
        pairs: &[[Stock, Ours]],
        adapter: "--reorder 5",
        settings: &[("FI_EFA_MR_CACHE_ENABLE", "0"), ("FI_EFA_RUNT_SIZE", "100000")],
        option: Some("exhausted"),
        claims: &[BY_PACKETS, READ_NACK, RUNT],
        needs_recent: true,
    },
    Scenario { name: "one-host", pairs: &[[Stock, Ours]], option: Some("one-host"), ..PLAIN },
    Scenario {
        name: "reordered",
        pairs: &[[Ours, Ours]],
        adapter: "--reorder 6",
        claims: &[BY_PACKETS, LONG_READ, &[OVERTAKEN]],
        needs_recent: true,
        ..PLAIN
    },
    Scenario {
        name: "one-host",
        pairs: &[[Ours, Ours]],
        option: Some("one-host"),
        claims: &[],
        needs_recent: true,
        ..PLAIN
    },
];

pub fn cases(setting: &Setting) -> Result<Vec<Case>> {
    let [system, recent] = &setting.libfabrics;
    let mut cases = Vec::new();
    for (libfabric, is_recent) in [(recent, true), (system, false)] {
        for scenario in SCENARIOS.iter().filter(|scenario| is_recent || !scenario.needs_recent) {
            for pair in scenario.pairs {
                cases.push(case(setting, libfabric, scenario, pair.map(Provider::name))?);
            }
        }
    }
    Ok(cases)
}

fn case(
    Setting { workspace, dist, .. }: &Setting,
    libfabric: &Libfabric,
    scenario: &'static Scenario,
    pair: [&str; 2],
) -> Result<Case> {
    let name = format!("interop {} {} {}", libfabric.name, pair.join("-"), scenario.name);
    let directory = workspace.scratch("interop")?;
    let (program, file) =
        (directory.join("interop"), directory.join(name.replace(' ', "_") + ".cap"));
    let commands = emu_on(libfabric, dist, scenario.adapter).map(|mut run| {
        let source = workspace.root().join("crates/efa-ffi/tests/interop/interop.c");
        let mut compile = cc::compile(&source, &program);
        compile.arg("-I").arg(dist.include());
        let mut forget = Command::new("rm");
        forget.arg("-f").arg(&file);
        run.arg("--capture").arg(&file).arg("--").arg(&program).args(pair).args(scenario.option);
        run.envs([dist.provider_path()]).envs(scenario.settings.iter().copied());
        run.env_remove("FI_EFA_ENABLE_SHM_TRANSFER");
        vec![compile, forget, run]
    });
    let tool = dist.tool();
    Ok(Case::new(name, commands).checked(move |_| {
        let decoded = capture(Command::new(&tool).args(["decode", "--json"]).arg(&file), MINUTE)?;
        let verdict = traffic::check(&decoded, &scenario.claims.concat());
        verdict.map_err(|error| error.context(format!("in {}", file.display())))?;
        Ok(std::fs::remove_file(&file)?)
    }))
}
