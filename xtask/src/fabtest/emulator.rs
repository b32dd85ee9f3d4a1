//! The emulator's own C programs, built on the system's rdma-core and on conda-forge's.

use std::process::Command;

use anyhow::Result;

use super::emulated::emu;
use super::{Case, Fixture};
use crate::{cc, install, process};

pub fn cases(Fixture { workspace, dist, .. }: &'static Fixture) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (name, source) in cc::programs(&workspace.root().join("crates/efa-emu/tests/c"))? {
        for headers in ["system", "conda"] {
            let program = workspace.scratch("emulator")?.join(format!("{name}-{headers}"));
            let mut compile = cc::compile_alone(&source, &program);
            cases.push(Case::new(format!("emulator {headers} {name}"), move || {
                if headers == "conda" {
                    let prefix = install::PEERS.prefix(workspace)?;
                    compile.arg("-DHEADERS_ARE_NEW").arg("-isystem").arg(prefix.join("include"));
                    compile.arg("-L").arg(prefix.join("lib"));
                } else {
                    install::verbs()?;
                }
                process::test(compile.args(["-libverbs", "-lefa"]))?;
                process::test(emu(Command::new(dist.tool()), "--").env_clear().arg(program))
            }));
        }
    }
    Ok(cases)
}
