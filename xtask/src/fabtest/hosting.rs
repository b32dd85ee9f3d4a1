//! What the provider does to the process around it: its registration cache, `fork`, unloading, and
//! the variables that it lists. The C programs stand in for some of libibverbs's functions.

use anyhow::{Result, ensure};
use efa_core::Settings;

use super::emulated::emu_on;
use super::{Case, Fixture};
use crate::cc;
use crate::process::{self, CASE, build_once};

/// A program of efa-ffi's tests, the emulator's options, and FI_EFA_ENABLE_SHM_TRANSFER.
const EMULATED: &[(&str, &str, &str)] = &[
    ("emulated/cache", "--stats", "no"),
    ("emulated/old_kernel", "", "no"),
    ("emulated/settings", "--stats", "no"),
    ("emulated/unload", "", "no"),
    ("emulated/versions", "", "no"),
    ("c/fork", "--profile none", "no"),
    ("c/fork", "--profile write", "no"),
    ("c/fork", "--profile write", "yes"),
];

pub fn cases(fixture: &'static Fixture) -> Result<Vec<Case>> {
    let Fixture { workspace, dist, libfabrics, .. } = fixture;
    let mut cases = Vec::new();
    for libfabric in libfabrics {
        for (name, options, shm) in EMULATED {
            let case = format!("hosting {} {name} shm={shm} {options}", libfabric.name);
            cases.push(Case::new(case.trim_end(), move || {
                let mut run = emu_on(libfabric, dist, options)?;
                let program = workspace.scratch("hosting")?.join(name.replace('/', "-"));
                let mut cc = cc::compile_alone(&fixture.c_tests(&format!("{name}.c")), &program);
                cc.arg("-I").arg(dist.include());

                build_once(cc.args(["-rdynamic", "-Wl,--as-needed", "-lfabric", "-ldl"]))?;
                run.envs([dist.provider_path()]).env("FI_EFA_ENABLE_SHM_TRANSFER", shm);
                process::test(run.arg("--").arg(program))
            }));
        }
        cases.push(Case::new(format!("hosting {} fi_info -e", libfabric.name), || {
            let mut list = libfabric.command("fi_info")?;
            process::test_with(
                list.arg("-e").envs([dist.provider_path()]),
                CASE,
                lists_each_setting,
            )
        }));
    }
    Ok(cases)
}

/// With our help text, since the built-in provider has the same names.
fn lists_each_setting(output: &str) -> Result<()> {
    for setting in Settings::ALL {
        let entry = format!("# {}: String\n# efa: {}\n", setting.variable, setting.help);
        ensure!(output.contains(&entry), "it lacks {entry}");
    }
    Ok(())
}
