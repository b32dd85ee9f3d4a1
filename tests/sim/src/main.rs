//! Seeded runs of many endpoints, every operation and every fault, checked against a model.
//!
//! `efa-sim FIRST END` plays those seeds; `cargo xtask sim` builds it optimised and starts it. A
//! seed decides the [`Climate`](climate::Climate), each action and all that the network does.

mod climate;
mod model;
mod run;
mod saboteur;

use std::ops::Range;
use std::process::ExitCode;
use std::time::Instant;
use std::{env, panic};

use crate::run::{Run, Tally};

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
        Ok(tally) => {
            println!("seeds {first}..{end} passed in {:.1?}: {tally}", start.elapsed());
            ExitCode::SUCCESS
        }
        Err(seeds) => {
            println!("seeds {seeds:?} failed, within {:.1?}", start.elapsed());
            ExitCode::FAILURE
        }
    }
}

/// Fails with the first few seeds that do. One seed alone tells its whole story.
fn play_all(seeds: Range<u64>, backend: Option<efa_rdm::Backend>) -> Result<Tally, Vec<u64>> {
    let (mut tally, is_traced) = (Tally::default(), seeds.clone().nth(1).is_none());
    let fails = |&seed: &u64| {
        let result = panic::catch_unwind(|| Run::new(seed, backend, is_traced).play());
        let result = result.map(|one| tally.add(&one));
        result.inspect_err(|_| eprintln!("replay with `cargo xtask sim --seed {seed}`\n")).is_err()
    };
    let failed: Vec<_> = seeds.filter(fails).take(MAX_FAILURES).collect();
    if failed.is_empty() { Ok(tally) } else { Err(failed) }
}

#[cfg(test)]
mod tests {
    use efa_rdm::Backend;

    use super::*;

    #[test]
    fn fixed_seeds_pass() {
        let tally = play_all(0..300, None).unwrap();
        assert!(tally.counts().all(|count| count > 0), "something never happens: {tally}");
    }

    #[test]
    fn a_seed_replays_exactly() {
        assert_eq!(play_all(0..20, None).unwrap(), play_all(0..20, None).unwrap());
    }

    /// Here a seed fixes the climate, but not the timing.
    #[test]
    fn the_model_holds_on_shm() {
        play_all(0..12, Some(Backend::Shm)).unwrap();
    }

    #[test]
    fn the_model_holds_on_udp() {
        play_all(0..6, Some(Backend::Udp)).unwrap();
    }
}
