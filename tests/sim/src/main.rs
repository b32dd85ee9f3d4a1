//! Seeded runs of many endpoints, every operation and every fault, checked against a model.
//!
//! `efa-sim FIRST END` plays those seeds; `cargo xtask sim` builds it optimised and starts it. A
//! seed decides the [`Scenario`](scenario::Scenario), each action and all that the network does.
//!
//! Each seed is played twice, with and without fast paths. The two runs must give the same
//! completions at the same virtual times, and the same traffic counters.

mod fault_injector;
mod model;
mod run;
mod scenario;

use std::ops::Range;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, panic};

use crate::run::{Run, Stats};

/// After so many, more seeds would tell nothing new.
const MAX_FAILURES: usize = 5;

fn main() -> ExitCode {
    let numbers: Result<Vec<u64>, _> = env::args().skip(1).map(|word| word.parse()).collect();
    let Ok(&[first, end]) = numbers.as_deref() else {
        eprintln!("usage: efa-sim FIRST END");
        return ExitCode::FAILURE;
    };
    let start = Instant::now();
    match play_all(first..end, None) {
        Ok(stats) => {
            println!("seeds {first}..{end} passed in {:.1?}: {stats}", start.elapsed());
            ExitCode::SUCCESS
        }
        Err(seeds) => {
            println!("seeds {seeds:?} failed, within {:.1?}", start.elapsed());
            ExitCode::FAILURE
        }
    }
}

/// Fails with the first few seeds that do. One seed alone tells its whole story.
fn play_all(seeds: Range<u64>, backend: Option<efa_rdm::Backend>) -> Result<Stats, Vec<u64>> {
    let (mut stats, is_traced) = (Stats::default(), seeds.clone().nth(1).is_none());
    let fails = |&seed: &u64| {
        let result = panic::catch_unwind(|| play_both_ways(seed, backend, is_traced));
        let result = result.map(|one| stats.add(&one));
        result.inspect_err(|_| eprintln!("replay with `cargo xtask sim --seed {seed}`\n")).is_err()
    };
    let failed: Vec<_> = seeds.filter(fails).take(MAX_FAILURES).collect();
    if failed.is_empty() { Ok(stats) } else { Err(failed) }
}

/// Returns the statistics of the run with fast paths.
fn play_both_ways(seed: u64, backend: Option<efa_rdm::Backend>, is_traced: bool) -> Stats {
    let [fast, general] = [true, false]
        .map(|has_fast_paths| Run::new(seed, backend, has_fast_paths, is_traced).play());
    assert_eq!(general.fast_paths, [0; _], "a fast path ran although it was turned off");
    // A real device's timing differs from run to run.
    if backend.is_none() {
        assert_eq!(
            Stats { fast_paths: fast.fast_paths, ..general },
            fast,
            "a fast path changed the run"
        );
    }
    fast
}

#[cfg(test)]
mod tests {
    use efa_rdm::Backend;

    use super::*;

    #[test]
    fn fixed_seeds_pass() {
        let stats = play_all(0..300, None).unwrap();
        assert!(stats.counts().all(|count| count > 0), "something never happens: {stats}");
        assert!(!stats.fast_paths.contains(&0), "a fast path never runs: {stats}");
    }

    #[test]
    fn a_seed_replays_exactly() {
        assert_eq!(play_all(0..20, None).unwrap(), play_all(0..20, None).unwrap());
    }

    /// Here a seed fixes the scenario, but not the timing.
    #[test]
    fn the_model_holds_on_shm() {
        play_all(0..12, Some(Backend::Shm)).unwrap();
    }

    #[test]
    fn the_model_holds_on_udp() {
        play_all(0..6, Some(Backend::Udp)).unwrap();
    }
}
