//! The matcher alone, with `depth` other entries waiting.

use std::hint::black_box;

use criterion::{BenchmarkId, Criterion};

use self::rdm::matcher::{Label, Matcher, Pattern};

/// The matcher is private to efa-rdm, so its source is compiled here.
#[allow(dead_code, unused_imports)]
#[path = "../crates/efa-rdm/src/matching"]
mod rdm {
    mod chains;
    pub mod matcher;
}

fn label(tag: u64) -> Label {
    Label { tag: black_box(tag), source: 0 }
}

fn pattern(tag: u64) -> Pattern {
    Pattern { tag: black_box(tag), ignore: 0, source: None }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for depth in [0, 16, 16384] {
        // The message is for the oldest receive, or for the newest.
        for (name, back) in [("posted_oldest", depth), ("posted_newest", 0)] {
            let (mut matcher, mut tag) = (Matcher::<u64, u64>::default(), depth);
            (0..depth).for_each(|tag| matcher.add_posted(pattern(tag), tag));
            criterion.bench_with_input(BenchmarkId::new(name, depth), &back, |bencher, back| {
                bencher.iter(|| {
                    matcher.add_posted(pattern(tag), tag);
                    let found = matcher.take_posted_if(label(tag - back), |&recv| Some(recv));
                    tag += 1;
                    found.unwrap()
                });
            });
        }
        let (mut matcher, mut tag) = (Matcher::<u64, u64>::default(), depth);
        (0..depth).for_each(|tag| matcher.add_unexpected(label(tag), tag));
        criterion.bench_function(&format!("unexpected_newest/{depth}"), |bencher| {
            bencher.iter(|| {
                tag += 1;
                matcher.add_unexpected(label(tag), tag);
                matcher.take_unexpected(pattern(tag)).unwrap()
            });
        });
    }
    criterion.final_summary();
}
