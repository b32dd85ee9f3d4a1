//! Our provider against the C provider on the emulated adapter, judged by what was on the wire.

mod scenario;

use std::process::Command;

use anyhow::Result;

use self::scenario::{MESSAGES, ONE_SIDED, Scenario};
use super::emulated::{Provider, emu_on};
use super::{Case, Setting, traffic};
use crate::cc;
use crate::libfabric::Libfabric;
use crate::process::{MINUTE, capture};

pub fn cases(setting: &Setting) -> Result<Vec<Case>> {
    let [system, recent] = &setting.libfabrics;
    let mut cases = Vec::new();
    for (libfabric, is_recent) in [(recent, true), (system, false)] {
        let scenarios = MESSAGES.iter().chain(ONE_SIDED);
        for scenario in scenarios.filter(|scenario| is_recent || !scenario.needs_recent) {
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
        (directory.join(scenario.program), directory.join(name.replace(' ', "_") + ".cap"));
    let commands = emu_on(libfabric, dist, scenario.adapter).map(|mut run| {
        let source =
            workspace.root().join(format!("crates/efa-ffi/tests/interop/{}.c", scenario.program));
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
