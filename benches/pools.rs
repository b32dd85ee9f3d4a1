//! Taking an entry from a pool and giving it back.

use std::collections::VecDeque;
use std::hint::black_box;

use criterion::Criterion;

use self::rdm::pke_pool::{PkeList, PkePool};
use self::rdm::pool::Pool;

/// They are private to efa-rdm, so their source is compiled here.
#[allow(dead_code, unused_imports)]
#[path = "../crates/efa-rdm/src"]
mod rdm {
    pub mod pke_pool;
    pub mod pool;
}

/// Stands for a txe or an rxe.
type Entry = [u64; 16];

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    for held in [0, 16384] {
        let mut pool = Pool::<Entry>::default();
        let mut ids: VecDeque<_> = (0..held).map(|_| pool.alloc(Entry::default())).collect();
        criterion.bench_function(&format!("pool/{held}_held"), |bencher| {
            bencher.iter(|| {
                ids.push_back(pool.alloc(black_box(Entry::default())));
                pool.release(ids.pop_front().unwrap()).unwrap()
            });
        });
    }
    for len in [8, 8192] {
        let (mut pool, packet) = (PkePool::default(), vec![1; len]);
        criterion.bench_function(&format!("pke_pool/{len}_bytes"), |bencher| {
            bencher.iter(|| {
                let mut list = PkeList::default();
                pool.alloc(&mut list, 0, black_box(&packet[..]).into());
                pool.release(list, |_, bytes| _ = black_box(bytes));
            });
        });
    }
    criterion.final_summary();
}
