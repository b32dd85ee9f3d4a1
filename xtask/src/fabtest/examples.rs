//! The Rust examples.

use std::process::Command;

use anyhow::{Result, ensure};

use super::emulated::emu;
use super::{Case, Fixture};
use crate::process::{self, CASE};

pub fn cases(Fixture { workspace, dist, .. }: &'static Fixture) -> Result<Vec<Case>> {
    let examples = workspace.debug_programs()?.join("examples");
    let plain = ["packet", "direct", "pingpong", "kv_cache"].map(|name| {
        let mut run = Command::new(examples.join(name));
        Case::new(format!("example {name}"), move || process::test(&mut run))
    });
    let emulated = Case::new("example kv_cache on four adapters", move || {
        let mut run = emu(Command::new(dist.tool()), "--adapters 4 --reorder 1 --");
        run.env("FI_EFA_ENABLE_SHM_TRANSFER", "0");
        process::test_with(run.arg(examples.join("kv_cache")), CASE, used_four_rails)
    });
    Ok(plain.into_iter().chain([emulated]).collect())
}

pub(super) fn used_four_rails(output: &str) -> Result<()> {
    let rails = output.lines().filter(|line| line.contains(" carried "));
    ensure!(rails.filter(|line| !line.ends_with(" 0 bytes")).count() == 4, "a rail was not used");
    Ok(())
}
