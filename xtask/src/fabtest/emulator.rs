//! The emulator's own C programs, on the system's rdma-core and on conda-forge's.

use std::process::Command;

use anyhow::Result;

use super::emulated::emu;
use super::{Case, Fixture};
use crate::{cc, install, process};

pub fn cases(Fixture { workspace, dist, .. }: &'static Fixture) -> Result<Vec<Case>> {
    let mut cases = Vec::new();
    for (name, source) in cc::programs(&workspace.root().join("crates/efa-emu/tests/c"))? {
        // rdma-core 44 does not expose the rings.
        for headers in
            ["conda", "system"].into_iter().take(if name == "descriptors" { 1 } else { 2 })
        {
            let program = workspace.scratch("emulator")?.join(format!("{name}-{headers}"));
            let mut compile = cc::compile_alone(&source, &program);
            cases.push(Case::new(format!("emulator {headers} {name}"), move || {
                if headers == "conda" {
                    let prefix = install::PEERS.prefix(workspace)?;
                    compile.arg("-DHEADERS_ARE_NEW").arg("-isystem").arg(prefix.join("include"));
                    let lib = prefix.join("lib");
                    compile.arg("-L").arg(&lib).args(["-Xlinker", "-rpath", "-Xlinker"]).arg(lib);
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
