//! A goal that several comparisons must all meet.

use super::comparison::{Comparison, Pair};
use super::point::Point;

#[derive(Clone, Copy)]
pub enum Goal {
    /// The least that the peer's cost over ours may be.
    Ratio(f64),
    /// The least that the geometric mean may be, over the sizes, of the ratio to the best peer at each.
    Mean(f64),
    /// The most that our cost may be.
    AtMost(f64),
}

pub struct Target {
    pub measure: &'static str,
    pub goal: Goal,
    pub points: Vec<Point>,
}

impl Goal {
    fn is_met(self, worst: &Pair, mean: f64) -> bool {
        match self {
            Self::Ratio(least) => worst.ratio() >= least,
            Self::Mean(least) => mean >= least,
            Self::AtMost(most) => worst.ours.cost <= most,
        }
    }
}

fn ratio(row: &Comparison) -> f64 {
    row.median.as_ref().map_or(f64::INFINITY, Pair::ratio)
}

impl Target {
    fn rows<'a>(&self, rows: &'a [Comparison]) -> Option<Vec<&'a Comparison>> {
        self.points.iter().map(|point| rows.iter().find(|row| row.point == *point)).collect()
    }

    /// Returns the geometric mean, over the sizes that have figures, of the ratio to the best peer.
    pub fn mean(&self, rows: &[Comparison]) -> f64 {
        let rows = self.rows(rows).unwrap_or_default();
        let sizes = rows.chunk_by(|a, b| a.point.size == b.point.size);
        let least =
            sizes.map(|peers| peers.iter().map(|row| ratio(row)).fold(f64::INFINITY, f64::min));
        let logs: Vec<_> = least.filter(|it| it.is_finite()).map(f64::ln).collect();
        (logs.iter().sum::<f64>() / logs.len() as f64).exp()
    }

    /// Returns the worst comparison and the verdict, unless `rows` lacks a point of this target.
    pub fn judge<'a>(&self, rows: &'a [Comparison]) -> Option<(&'a Comparison, &'static str)> {
        let (mean, rows) = (self.mean(rows), self.rows(rows)?);
        let worst = *rows.iter().min_by(|a, b| ratio(a).total_cmp(&ratio(b)))?;
        let verdict = match &worst.median {
            Some(pair) if !self.goal.is_met(pair, mean) => "**missed**",
            _ if rows.iter().any(|row| row.median.is_none()) => "unknown",
            _ => "met",
        };
        Some((worst, verdict))
    }
}

#[test]
fn the_worst_comparison_decides_and_a_gap_is_no_success() {
    use super::comparison::tests::replay;
    use super::point::{Peer, Test};

    let points = [8, 16, 32].map(|size| Test::Lat.at(size, Peer::Shm));
    let rows = [
        replay(points[0], 1, &[(100, 25, 25), (400, 25, 25)]),
        replay(points[1], 1, &[(100, 25, 25), (200, 25, 25)]),
        replay(points[2], 1, &[(100, 25, 140)]),
    ];
    let judge = |goal, count: usize, rows| {
        let target = Target { measure: "", goal, points: points[..count].into() };
        target.judge(rows).map(|(worst, verdict)| (worst.point.size, verdict))
    };
    assert_eq!(judge(Goal::Ratio(2.0), 2, &rows), Some((16, "met")));
    assert_eq!(judge(Goal::Ratio(2.0), 3, &rows), Some((16, "unknown")));
    assert_eq!(judge(Goal::Ratio(3.0), 3, &rows), Some((16, "**missed**")));
    assert_eq!(judge(Goal::Mean(2.8), 2, &rows), Some((16, "met")));
    assert_eq!(judge(Goal::Mean(2.9), 2, &rows), Some((16, "**missed**")));
    assert_eq!(judge(Goal::AtMost(100.0), 1, &rows), Some((8, "met")));
    assert_eq!(judge(Goal::AtMost(99.0), 1, &rows), Some((8, "**missed**")));
    assert_eq!(judge(Goal::Ratio(2.0), 2, &rows[..1]), None);
}
