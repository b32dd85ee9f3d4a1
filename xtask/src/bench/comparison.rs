//! One row: runs taken in turn, of which only neighbours at a like hop are compared.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::point::{Point, Test};
use super::programs::Side;
use super::sample::{Sample, alike};

/// How many runs may be spent on each pair that is wanted.
const ATTEMPTS: usize = 16;
/// After this long for each pair that is wanted, more than half of them are enough.
const TIME_PER_ROUND: Duration = Duration::from_secs(1);

pub struct Pair {
    pub ours: Sample,
    pub peer: Sample,
}

impl Pair {
    /// How many times better ours is.
    pub fn ratio(&self) -> f64 {
        self.peer.cost / self.ours.cost
    }
}

pub struct Comparison {
    pub point: Point,
    /// The pair with the median ratio, if there were more than half of the pairs wanted.
    pub median: Option<Pair>,
    /// The median of the floor's runs at that pair's hop.
    pub floor: Option<Sample>,
}

impl Comparison {
    pub fn measure(
        point: Point,
        rounds: usize,
        mut run: impl FnMut(Side) -> Result<Sample>,
        mut floor: impl FnMut() -> Result<Option<Sample>>,
    ) -> Result<Self> {
        // A count does not vary.
        let rounds = if matches!(point.test, Test::Instructions(_)) { 1 } else { rounds };
        let (start, mut pairs, mut floors) = (Instant::now(), Vec::new(), Vec::new());
        // The last run, unless it is in a pair already.
        let mut single: Option<Sample> = None;
        let turns = [Side::Ours, Side::Peer].into_iter().cycle();
        for side in turns.take(rounds.saturating_mul(ATTEMPTS)) {
            let sample = run(side)?;
            let Some(before) = single.take().filter(|before| alike(&[before, &sample])) else {
                single = Some(sample);
                continue;
            };
            pairs.push(match side {
                Side::Ours => Pair { ours: sample, peer: before },
                Side::Peer => Pair { ours: before, peer: sample },
            });
            floors.extend(floor()?);
            let is_late = start.elapsed().div_duration_f64(TIME_PER_ROUND) > rounds as f64;
            if pairs.len() == rounds || is_late && pairs.len() > rounds / 2 {
                break;
            }
        }
        let pair = if pairs.len() > rounds / 2 { median(pairs, Pair::ratio) } else { None };
        floors.retain(|it| pair.as_ref().is_some_and(|pair| alike(&[&pair.ours, &pair.peer, it])));
        Ok(Self { point, median: pair, floor: median(floors, |floor| floor.cost) })
    }
}

/// Of an even number, the lower: it flatters us less.
fn median<T>(mut items: Vec<T>, key: impl Fn(&T) -> f64) -> Option<T> {
    items.sort_by(|a, b| key(a).total_cmp(&key(b)));
    let middle = items.len().checked_sub(1)? / 2;
    Some(items.swap_remove(middle))
}

#[cfg(test)]
pub mod tests {
    use super::*;
    use crate::bench::point::Peer;

    /// Replays `(ns, hop before, hop after)` for runs in turn, ours first.
    pub fn replay(point: Point, rounds: usize, runs: &[(u32, u32, u32)]) -> Comparison {
        let mut runs = runs.iter().cycle();
        let sample = |(ns, before, after): (u32, u32, u32)| {
            Sample::parse(&format!(r#"{{"ns":{ns},"hop_ns":[{before},{after}]}}"#))
        };
        let run = |_| sample(*runs.next().unwrap());
        Comparison::measure(point, rounds, run, || sample((4096, 25, 25)).map(Some)).unwrap()
    }

    const LAT: Point = Point { test: Test::Lat, size: 8, peer: Peer::Shm };

    #[test]
    fn the_median_is_of_pairs_at_a_like_hop() {
        let (unlike, peer_first) = ([(10, 25, 25)], [(600, 140, 135), (300, 138, 141)]);
        let rest = [(150, 25, 26), (100, 27, 25), (400, 25, 25), (100, 25, 25)];
        let row = replay(LAT, 3, &[&unlike[..], &peer_first, &rest].concat());
        let pair = row.median.unwrap();
        assert_eq!((pair.ours.cost, pair.peer.cost), (300.0, 600.0));
        assert!(row.floor.is_none(), "the floor ran at another hop");
    }

    #[test]
    fn a_hop_that_never_stabilises_gives_no_figure() {
        assert!(replay(LAT, 5, &[(100, 25, 140)]).median.is_none());
        let two_pairs = [&[(100, 25, 25); 4][..], &[(100, 25, 140); 5 * ATTEMPTS]].concat();
        assert!(replay(LAT, 5, &two_pairs).median.is_none());
        assert!(replay(LAT, 3, &two_pairs).median.is_some());
    }
}
