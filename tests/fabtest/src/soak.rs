//! Four processes exchange messages, RMA and atomics. Two of them are killed and replaced in turn.
//!
//! Each checks every byte and completion. This process checks that only dead peers fail, that the
//! two survivors got all of each other's messages, and that their footprints stay flat.

mod payloads;
mod peer;
mod supervisor;
mod worker;

use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
pub use worker::run_child;

use self::supervisor::Supervisor;
use crate::device::{Device, Ranks};
use crate::footprint::Footprint;

/// Processes are numbered as they start. Each takes one of this many slots.
const SLOTS: usize = 4;
const SURVIVORS: usize = 2;
/// How long anything may take on a machine that is busy with much else.
const TIMEOUT: Duration = Duration::from_secs(60);
const MIN_KILLS: usize = 12;
/// From this many kills, pools have reached their size within the first quarter.
const LONG_RUN: usize = 400;

/// A worker's lines. Any other says why it has failed.
const HELLO: &str = "hello ";
const LOST: &str = "lost ";
const COUNTS: &str = "counts ";
/// The lines that it is sent, besides the others' hellos. Each is answered with its counts.
const REPORT: &str = "report";
const STOP: &str = "stop";
const FINISH: &str = "finish ";

fn slot_of(id: u64) -> usize {
    index_of(id, SLOTS)
}

/// A process's index among `count`. The survivors keep theirs, and the others take the rest in turn.
fn index_of(id: u64, count: usize) -> usize {
    let id = id as usize;
    if id < SURVIVORS { id } else { SURVIVORS + id % (count - SURVIVORS) }
}

pub fn run(device: &Device, time: Duration) -> Result<()> {
    let Ranks::Processes(settings) = device.ranks else { bail!("a soak needs processes") };
    let (mut supervisor, start) = (Supervisor::construct(settings), Instant::now());
    (0..SLOTS).try_for_each(|_| supervisor.spawn_next())?;
    let mut samples = Vec::new();
    while start.elapsed() < time || samples.len() < MIN_KILLS {
        thread::sleep(Duration::from_millis(fastrand::u64(..400)));
        (0..SURVIVORS).try_for_each(|slot| supervisor.request(slot, REPORT).map(drop))?;
        samples.push([supervisor.footprint(0)?, supervisor.footprint(1)?]);
        supervisor.spawn_next()?;
    }
    supervisor.kill_replaceable()?;
    let stopped = [supervisor.request(0, STOP)?, supervisor.request(1, STOP)?];
    println!("{}: {} kills in {:.0?}", device.name, samples.len(), start.elapsed());
    for slot in 0..SURVIVORS {
        // The first count is that of the messages to the other survivor.
        let expected = stopped[1 - slot].split(' ').next().unwrap_or_default();
        let counts = supervisor.request(slot, &format!("{FINISH}{expected}"))?;
        let trend = check_flat(&Vec::from_iter(samples.iter().map(|sample| sample[slot])))?;
        println!("{} survivor {slot}: {counts}; {trend}", device.name);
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
