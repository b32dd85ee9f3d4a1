//! What the provider does to the process around it: its registration cache, `fork`, unloading, and
//! the variables that it lists. The C programs stand in for some of libibverbs's functions.

use std::path::Path;

use anyhow::{Result, ensure};
use efa_core::Settings;

use super::emulated::emu_on;
use super::{Case, Setting};
use crate::{cc, packages};

/// A program of efa-ffi's tests, the emulator's options, and FI_EFA_ENABLE_SHM_TRANSFER.
const EMULATED: &[(&str, &str, &str)] = &[
    ("emulated/cache", "--stats", "no"),
    ("emulated/gda", "", "no"),
    ("emulated/old_kernel", "", "no"),
    ("emulated/settings", "--stats", "no"),
    ("emulated/unload", "", "no"),
    ("emulated/versions", "", "no"),
    ("c/fork", "--profile none", "no"),
    ("c/fork", "--profile write", "no"),
    ("c/fork", "--profile write", "yes"),
];

pub fn cases(Setting { workspace, dist, libfabrics, .. }: &Setting) -> Result<Vec<Case>> {
    let tests = workspace.root().join("crates/efa-ffi/tests");
    let program = workspace.scratch("hosting")?.join("test");
    let mut cases = Vec::new();
    for libfabric in libfabrics {
        for (name, options, shm) in EMULATED {
            let commands = emu_on(libfabric, dist, options).and_then(|mut run| {
                let mut compile =
                    cc::compile_alone(&tests.join(name).with_extension("c"), &program);
                compile.arg("-I").arg(dist.include());
                if *name == "emulated/gda" {
                    // Debian's efadv.h is older than the calls that it stands in for.
                    compile.arg("-I").arg(packages::PEERS.prefix(workspace)?.join("include"));
                }
                compile.args(["-rdynamic", "-Wl,--as-needed", "-lfabric", "-ldl"]);
                run.envs([dist.provider_path()]).env("FI_EFA_ENABLE_SHM_TRANSFER", shm);
                run.arg("--").arg(&program);
                Ok(vec![compile, run])
            });
            let name = format!("hosting {} {name} shm={shm} {options}", libfabric.name);
            cases.push(Case::new(name.trim_end().into(), commands));
        }
        let commands = libfabric.command(Path::new("fi_info")).map(|mut list| {
            list.arg("-e").envs([dist.provider_path()]);
            vec![list]
        });
        let name = format!("hosting {} fi_info -e", libfabric.name);
        cases.push(Case::new(name, commands).checked(lists_each_setting));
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
