//! One row: runs taken in turn, of which only neighbours at a like hop are compared.

use anyhow::Result;

use super::point::Point;
use super::rig::Contender;
use super::sample::{Sample, alike};

/// How many runs may be spent on each pair, or ring result, that is wanted.
const ATTEMPTS: usize = 8;

pub struct Pair {
    pub ours: Sample,
    pub shm: Sample,
}

impl Pair {
    /// How many times faster ours is.
    pub fn ratio(&self) -> f64 {
        self.shm.ns / self.ours.ns
    }
}

pub struct Comparison {
    pub point: Point,
    pub pair_count: usize,
    /// The pair with the median ratio, if any two runs could be compared.
    pub median: Option<Pair>,
    /// The median of the ring's runs at that pair's hop.
    pub ring: Option<Sample>,
}

impl Comparison {
    pub fn measure(
        point: Point,
        rounds: usize,
        mut run: impl FnMut(Contender) -> Result<Sample>,
    ) -> Result<Self> {
        let (mut pairs, mut rings) = (Vec::new(), Vec::new());
        // The last run, unless it is in a pair already.
        let mut single: Option<Sample> = None;
        let turns = [Contender::Ours, Contender::Shm].into_iter().cycle();
        for contender in turns.take(rounds.saturating_mul(ATTEMPTS)) {
            let sample = run(contender)?;
            let Some(before) = single.take().filter(|before| alike(&[before, &sample])) else {
                single = Some(sample);
                continue;
            };
            pairs.push(match contender {
                Contender::Ours => Pair { ours: sample, shm: before },
                _ => Pair { ours: before, shm: sample },
            });
            // The ring has no figure for a whole round trip.
            if point.is_transfer() && point.test != "fadd" {
                rings.push(run(Contender::Ring)?);
            }
            if pairs.len() == rounds {
                break;
            }
        }
        let pair_count = pairs.len();
        let pair = median(pairs, Pair::ratio);
        rings
            .retain(|ring| pair.as_ref().is_some_and(|pair| alike(&[&pair.ours, &pair.shm, ring])));
        Ok(Self { point, pair_count, median: pair, ring: median(rings, |ring| ring.ns) })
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

    /// Replays `(ns, hop before, hop after)` for runs in turn, ours first.
    pub fn replay(point: Point, rounds: usize, runs: &[(u32, u32, u32)]) -> Comparison {
        let mut runs = runs.iter().cycle();
        let run = |contender| {
            let is_ring = contender == Contender::Ring;
            let (ns, before, after) = if is_ring { (50, 25, 25) } else { *runs.next().unwrap() };
            Sample::parse(&format!(r#"{{"ns":{ns},"hop_ns":[{before},{after}]}}"#))
        };
        Comparison::measure(point, rounds, run).unwrap()
    }

    const LAT: Point = Point { test: "lat", size: 8 };

    #[test]
    fn the_median_is_of_pairs_at_a_like_hop() {
        let (unlike, shm_first) = ([(10, 25, 25)], [(600, 140, 135), (300, 138, 141)]);
        let rest = [(150, 25, 26), (100, 27, 25), (400, 25, 25), (100, 25, 25)];
        let row = replay(LAT, 3, &[&unlike[..], &shm_first, &rest].concat());
        let pair = row.median.unwrap();
        assert_eq!((row.pair_count, pair.ours.ns, pair.shm.ns), (3, 300.0, 600.0));
        assert!(row.ring.is_none(), "the ring ran at another hop");
    }

    #[test]
    fn a_hop_that_never_settles_gives_no_figure() {
        assert!(replay(LAT, 5, &[(100, 25, 140)]).median.is_none());
    }
}
