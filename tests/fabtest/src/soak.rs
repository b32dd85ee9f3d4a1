//! Four processes exchange messages, RMA and atomics. Two of them are killed and replaced in turn.
//!
//! Each checks every byte and completion. This one checks that only the dead are blamed, that the
//! two survivors got all of each other's messages, and that their footprints stay flat.

mod contact;
mod crew;
mod mail;
mod soaker;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
pub use soaker::play;

use self::crew::Crew;
use crate::device::{Device, Ranks};
use crate::footprint::Footprint;

/// Processes are numbered as they start. Each takes the place of an earlier one, or of none.
const PLACES: usize = 4;
const SURVIVORS: usize = 2;
/// How long anything may take on a machine that is busy with much else.
const PATIENCE: Duration = Duration::from_secs(60);
const MIN_KILLS: usize = 12;
/// From this many kills, pools have reached their size within the first quarter.
const LONG_RUN: usize = 400;

/// A soaker's lines. Any other says why it has failed.
const HELLO: &str = "hello ";
const LOST: &str = "lost ";
const COUNTS: &str = "counts ";
/// The lines that it is sent, besides the others' hellos. Each is answered with its counts.
const REPORT: &str = "report";
const STOP: &str = "stop";
const FINISH: &str = "finish ";

fn place_of(id: u64) -> usize {
    turn_of(id, PLACES)
}

/// Which of `count` things a process gets. The survivors keep theirs, and the rest go round.
fn turn_of(id: u64, count: usize) -> usize {
    let id = id as usize;
    if id < SURVIVORS { id } else { SURVIVORS + id % (count - SURVIVORS) }
}

pub fn run(device: &Device, time: Duration) -> Result<()> {
    let Ranks::Processes(settings) = device.ranks else { bail!("a soak needs processes") };
    let (mut crew, start) = (Crew::construct(settings), Instant::now());
    (0..PLACES).try_for_each(|_| crew.hire())?;
    let mut samples = Vec::new();
    while start.elapsed() < time || samples.len() < MIN_KILLS {
        thread::sleep(Duration::from_millis(fastrand::u64(..400)));
        (0..SURVIVORS).try_for_each(|place| crew.ask(place, REPORT).map(drop))?;
        samples.push([crew.footprint(0)?, crew.footprint(1)?]);
        crew.hire()?;
    }
    crew.kill_victims()?;
    let stopped = [crew.ask(0, STOP)?, crew.ask(1, STOP)?];
    println!("{}: {} kills in {:.0?}", device.name, samples.len(), start.elapsed());
    for place in 0..SURVIVORS {
        // The first count is that of the messages to the other survivor.
        let owed = stopped[1 - place].split(' ').next().unwrap_or_default();
        let counts = crew.ask(place, &format!("{FINISH}{owed}"))?;
        let trend = check_flat(&Vec::from_iter(samples.iter().map(|sample| sample[place])))?;
        println!("{} survivor {place}: {counts}; {trend}", device.name);
    }
    Ok(())
}

/// Compares the medians of the second and the last quarter.
fn check_flat(samples: &[Footprint]) -> Result<String> {
    let quarter = samples.len() / 4;
    let medians = |field: fn(&Footprint) -> usize| {
        [quarter, samples.len() - quarter].map(|start| {
            let mut values = Vec::from_iter(samples[start..][..quarter].iter().map(field));
            *values.select_nth_unstable(quarter / 2).1
        })
    };
    let ([kib, last_kib], [descriptors, last_descriptors]) =
        (medians(|it| it.kib), medians(|it| it.descriptors));
    let trend = format!("{kib} to {last_kib} KiB, {descriptors} to {last_descriptors} descriptors");
    let slack_kib = if samples.len() < LONG_RUN { 8 << 10 } else { 512 };
    // A peer that has just come or gone accounts for two descriptors.
    ensure!(
        last_kib <= kib + slack_kib && last_descriptors <= descriptors + 4,
        "it grows: {trend}"
    );
    Ok(trend)
}

#[test]
fn a_leak_of_one_descriptor_or_a_page_for_each_kill_is_found() {
    let is_flat = |kills, kib, descriptors| {
        let sample =
            |kill| Footprint { kib: kill * kib, peak_kib: 0, descriptors: kill * descriptors };
        check_flat(&Vec::from_iter((0..kills).map(sample))).is_ok()
    };
    assert!(is_flat(LONG_RUN, 0, 0) && !is_flat(LONG_RUN, 4, 0) && !is_flat(MIN_KILLS, 0, 1));
}
