//! The Rust examples. It follows the source that builds them.

use std::process::Command;

use anyhow::{Result, ensure};

use super::emulated::emu;
use super::{Case, Setting};
use crate::packages;

pub fn cases(Setting { workspace, dist, .. }: &Setting) -> Result<Vec<Case>> {
    let example = |name| workspace.target().join("debug/examples").join(name);
    let alone = |name| Case::new(format!("example {name}"), Ok(vec![Command::new(example(name))]));
    let emulated = packages::verbs().map(|()| {
        let mut command = emu(Command::new(dist.tool()), "--adapters 4 --reorder 1 --");
        command.arg(example("kv_cache"));
        vec![command]
    });
    let emulated = Case::new("example kv_cache on four adapters".into(), emulated);
    let alone = ["packet", "direct", "pingpong", "kv_cache"].map(alone);
    Ok(alone.into_iter().chain([emulated.checked(used_four_rails)]).collect())
}

fn used_four_rails(output: &str) -> Result<()> {
    let rails = output.lines().filter(|line| line.contains("a rail carried"));
    ensure!(rails.filter(|line| !line.ends_with(" 0 bytes")).count() == 4, "a rail was not used");
    Ok(())
}
