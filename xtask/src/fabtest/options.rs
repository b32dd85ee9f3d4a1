//! The options that reach an adapter, with efa-rs and with the C provider.

use anyhow::{Result, ensure};

use super::emulated::{Provider, emu_on};
use super::{Case, Fixture};
use crate::cc;
use crate::process::{self, CASE, build_once};

pub fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    let Fixture { workspace, dist, libfabrics: [_, recent], .. } = fixture;
    let case = |provider: Provider| {
        Case::new(format!("options {}", provider.name()), move || {
            let program = workspace.scratch("options")?.join("adapter_options");
            let mut cc = cc::compile(&fixture.c_tests("emulated/adapter_options.c"), &program);
            build_once(cc.arg("-I").arg(dist.include()).args(["-rdynamic", "-ldl"]))?;
            let mut run = emu_on(recent, dist, "--profile p6 --adapters 1 --stats -- env")?;
            process::test(run.arg(provider.assignment(dist)).arg(program))
        })
    };
    let info = Case::new("options ours info", move || {
        let mut run = emu_on(recent, dist, "--")?;
        process::test_with(run.arg(dist.tool()).arg("info"), CASE, |output| {
            let line = format!("data path     {}\n", recent.data_path.description(""));
            ensure!(output.contains(&line), "it lacks {line}");
            Ok(())
        })
    });
    Ok(vec![case(Provider::Ours), case(Provider::Stock), info])
}
