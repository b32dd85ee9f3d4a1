//! Our provider against the C provider on the emulated adapter, judged by what was on the wire.

mod scenario;

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result};

use self::scenario::{DIRECT, MESSAGES, ONE_SIDED, Scenario};
use super::emulated::{Provider, emu_on};
use super::{Case, Fixture, traffic};
use crate::libfabric::Libfabric;
use crate::process::{self, MINUTE, capture};

pub fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    let [system, recent] = &fixture.libfabrics;
    let mut cases = Vec::new();
    for (libfabric, is_recent) in [(recent, true), (system, false)] {
        let scenarios = MESSAGES.iter().chain(ONE_SIDED).chain(DIRECT);
        for scenario in scenarios.filter(|scenario| is_recent || !scenario.needs_recent) {
            for pair in scenario.pairs.iter().map(|pair| pair.map(Provider::name)) {
                let name = ["interop", &libfabric.name, &pair.join("-"), scenario.name].join(" ");
                let file =
                    fixture.workspace.scratch("interop")?.join(name.replace(' ', "_") + ".cap");
                cases.push(Case::new(name, move || run(fixture, libfabric, scenario, pair, &file)));
            }
        }
    }
    Ok(cases)
}

/// The capture `file` is kept if the case fails.
fn run(
    fixture @ Fixture { dist, .. }: &Fixture,
    libfabric: &Libfabric,
    scenario: &Scenario,
    pair: [&str; 2],
    file: &Path,
) -> Result<()> {
    _ = fs::remove_file(file);
    let mut run = emu_on(libfabric, dist, scenario.adapter)?;
    run.arg("--capture").arg(file).arg("--").arg(fixture.c_program("interop", scenario.program)?);
    run.args(pair).args(scenario.option).envs(scenario.settings.iter().copied());
    process::test(run.envs([dist.provider_path()]).env_remove("FI_EFA_ENABLE_SHM_TRANSFER"))?;
    if scenario.has_protocol {
        let decoded =
            capture(Command::new(dist.tool()).args(["decode", "--json"]).arg(file), MINUTE)?;
        let checked = traffic::check(&decoded, &scenario.expected.concat());
        checked.with_context(|| format!("in {}", file.display()))?;
    }
    Ok(fs::remove_file(file)?)
}
