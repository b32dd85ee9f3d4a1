//! Many peers, and peers that come and go.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Case, Fixture};
use crate::process::{self, CASE, capture};
use crate::{install, soak};

const POLLS: u32 = 20_000;
const PERIODIC: &str = "::housekeeping";

pub fn cases(Fixture { workspace, .. }: &'static Fixture) -> Result<Vec<Case>> {
    let programs = workspace.debug_programs()?;
    let mut cases = Vec::from(soak::DEVICES.map(|device| {
        let mut soak = soak::command(workspace, device, 3);
        Case::new(format!("soak {device}"), move || process::test(&mut soak))
    }));
    let mut all_to_all = Command::new(programs.join("efa-fabtest"));
    all_to_all.args(["run", "shm", "all-to-all-64"]);
    cases
        .push(Case::new("scale all-to-all-64", move || process::test(&mut all_to_all)).exclusive());
    cases.push(Case::exclusive(Case::new("scale empty-poll", move || {
        install::valgrind()?;
        let (program, scratch) =
            (programs.join("examples/empty_poll"), workspace.scratch("scale")?);
        let [few, many] = [2, 64].map(|peers| instructions(&program, peers, &scratch));
        let (few, many) = (few?, many?);
        print!("{few:.1} instructions with 2 peers, and {many:.1} with 64: ");
        ensure!(few > 1.0 && many <= few * 1.01, "it grows with the peers");
        Ok(())
    })));
    Ok(cases)
}

/// For one poll, without the periodic work, of which a slow run has more.
fn instructions(program: &Path, peers: u32, scratch: &Path) -> Result<f64> {
    let mut count = Command::new("valgrind");
    count.args([
        "--tool=callgrind",
        "--toggle-collect=*::poll_idle",
        "--callgrind-out-file=profile",
        "--compress-strings=no",
    ]);
    count.arg(program).args([peers, POLLS].map(|number| number.to_string()));
    capture(count.current_dir(scratch), CASE)?;
    let profile = std::fs::read_to_string(scratch.join("profile"))?;
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: "));
    let total: f64 = total.context("callgrind gave no total")?.trim().parse()?;
    // A call is three lines: the function, how often, and a position with the inclusive cost.
    let lines = Vec::from_iter(profile.lines());
    let calls =
        lines.windows(3).filter(|it| it[0].starts_with("cfn=") && it[0].ends_with(PERIODIC));
    let periodic: f64 = calls.filter_map(|it| it[2].split(' ').nth(1)?.parse::<f64>().ok()).sum();
    ensure!(periodic > 0.0, "the profile has no call of {PERIODIC}");
    Ok((total - periodic) / f64::from(POLLS))
}
