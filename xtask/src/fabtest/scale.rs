//! Many peers, and peers that come and go. It follows the source that builds efa-fabtest.

use std::path::Path;
use std::process::Command;

use anyhow::{Context, Result, ensure};

use super::{Case, Setting};
use crate::process::{MINUTE, capture};
use crate::{packages, soak};

const POLLS: u32 = 20_000;
const CHORES: &str = "::do_chores";

pub fn cases(Setting { workspace, .. }: &Setting) -> Result<Vec<Case>> {
    let mut crowd = Command::new(workspace.target().join("debug/efa-fabtest"));
    crowd.args(["run", "shm", "all-to-all-64"]);
    let mut cases = vec![Case::new("scale all-to-all-64".into(), Ok(vec![crowd]))];
    for device in soak::DEVICES {
        let soak = soak::command(workspace, device, 3);
        cases.push(Case::new(format!("soak {device}"), Ok(vec![soak])));
    }
    let build = packages::valgrind().map(|()| Vec::new());
    let (program, scratch) =
        (workspace.target().join("debug/examples/empty_poll"), workspace.scratch("scale")?);
    let poll = Case::new("scale empty-poll".into(), build).checked(move |_| {
        let [few, many] = [2, 64].map(|peers| instructions(&program, peers, &scratch));
        let (few, many) = (few?, many?);
        println!("an empty poll: {few:.1} instructions with 2 peers, and {many:.1} with 64");
        ensure!(few > 1.0 && many <= few * 1.01, "it grows with the peers");
        Ok(())
    });
    cases.push(poll);
    Ok(cases)
}

/// For one poll, without the chores that go by the clock: a slow run has more of those.
fn instructions(program: &Path, peers: u32, scratch: &Path) -> Result<f64> {
    let mut count = Command::new("valgrind");
    count.args([
        "--tool=callgrind",
        "--toggle-collect=*::poll_in_vain",
        "--callgrind-out-file=profile",
        "--compress-strings=no",
    ]);
    count.arg(program).args([peers, POLLS].map(|number| number.to_string()));
    capture(count.current_dir(scratch), 2 * MINUTE)?;
    let profile = std::fs::read_to_string(scratch.join("profile"))?;
    let total = profile.lines().find_map(|line| line.strip_prefix("totals: "));
    let total: f64 = total.context("callgrind gave no total")?.trim().parse()?;
    // A call is three lines: the function, how often, and a position with the inclusive cost.
    let lines = Vec::from_iter(profile.lines());
    let calls = lines.windows(3).filter(|it| it[0].starts_with("cfn=") && it[0].ends_with(CHORES));
    let chores: f64 = calls.filter_map(|it| it[2].split(' ').nth(1)?.parse::<f64>().ok()).sum();
    ensure!(chores > 0.0, "the profile has no call of {CHORES}");
    Ok((total - chores) / f64::from(POLLS))
}
