//! The emulator's own C programs, built on the system's rdma-core and on conda-forge's.

use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::Result;

use super::{Case, Setting};
use crate::report::Skip;
use crate::{cc, packages};

pub fn cases(Setting { workspace, dist, .. }: &Setting) -> Result<Vec<Case>> {
    let directory = workspace.root().join("crates/efa-emu/tests/c");
    let system = packages::verbs().map(|()| None);
    let conda = packages::PEERS.prefix(workspace).map(Some);
    let mut cases = Vec::new();
    for (name, source) in cc::programs(&directory)? {
        let program = workspace.scratch("emulator")?.join(&name);
        for (headers, prefix) in [("system", &system), ("conda", &conda)] {
            let commands = compile(&source, &program, prefix).map(|compile| {
                let mut run = Command::new(dist.tool());
                run.env_clear().args(["emu", "--"]).arg(&program);
                vec![compile, run]
            });
            cases.push(Case::new(format!("emulator {headers} {name}"), commands));
        }
    }
    Ok(cases)
}

fn compile(
    source: &Path,
    program: &Path,
    prefix: &Result<Option<PathBuf>, Skip>,
) -> Result<Command, Skip> {
    let mut cc = cc::compile_alone(source, program);
    if let Some(prefix) = prefix.clone()? {
        cc.arg("-DHEADERS_ARE_NEW").arg("-isystem").arg(prefix.join("include"));
        cc.arg("-L").arg(prefix.join("lib"));
    }
    cc.args(["-libverbs", "-lefa"]);
    Ok(cc)
}
