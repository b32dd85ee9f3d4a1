//! Random transfers, while a rail is lost or a peer is killed at a random step.
//!
//! Each side overwrites its pages as soon as it is told that they are free. Any later write, and any
//! read of a freed source, then shows as a wrong byte. `EFA_TEST_SEEDS` is a count, or `A..B`.

use std::cell::{Cell, RefCell};
use std::pin::Pin;
use std::time::Duration;

use efa_ext::*;

use crate::cluster::*;

const REUSED: u8 = 0xee;
const PAGES: usize = 24;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    None,
    /// Of this node. It may heal.
    LoseRail(usize, usize),
    Kill {
        node: usize,
        is_silent: bool,
    },
    /// The node stops, and may go on later.
    Hang(usize),
    /// The target stops, is evicted by node 0 or evicts that, and goes on.
    Evict {
        by: usize,
    },
    Cancel,
    Revoke,
}

/// One request, with its own pages. Node 0 is the initiator.
struct Job {
    is_read: bool,
    /// The local and the remote index of each page.
    pages: Vec<(usize, usize)>,
    grant: Grant,
    transfer: Transfer,
    has_landed: Cell<bool>,
}

fn play(seed: u64) {
    let mut random = fastrand::Rng::with_seed(seed);
    let (rails, rdma) = ([random.usize(1..=4), random.usize(1..=4)], random.u8(0..4));
    let attr = adapter(seed).rdma_read(rdma > 0).rdma_write(rdma > 1);
    let attr = attr.rnr_rate(0.02).refusal_rate(0.02).rx_depth([8, 8192][random.usize(0..2)]);
    let (page, count) = ([1, 4096, 20_000, 140_000][random.usize(0..4)], random.usize(1..=3));
    let node = random.usize(0..2);
    let trouble = match random.u8(0..12) {
        0 => Trouble::None,
        1..=5 => Trouble::LoseRail(node, random.usize(0..rails[node])),
        6 | 7 => Trouble::Kill { node, is_silent: random.bool() },
        8 => Trouble::Hang(node),
        9 => Trouble::Evict { by: node },
        10 => Trouble::Cancel,
        _ => Trouble::Revoke,
    };
    let lasts = [20, 300, 1500, 10_000].map(Duration::from_millis)[random.usize(0..4)];
    let last_step = 1 << random.u8(3..9);
    let at_step = random.usize(0..last_step);
    println!(
        "seed {seed}: {rails:?} rails, RDMA {rdma}, {count} x {page}, {trouble:?} at {at_step} for {lasts:?}"
    );

    let (cluster, len) = (Cluster::open(attr, &rails), count * PAGES * page);
    let initial = [pattern(seed, len), pattern(!seed, len)];
    let regions = [0, 1].map(|node| cluster.register(node, initial[node].clone()));
    let peers = [cluster.peer(0, 1), cluster.peer(1, 0)];
    let mut indexes = [(); 2].map(|()| Vec::from_iter(0..count * PAGES));
    indexes.iter_mut().for_each(|indexes| random.shuffle(indexes));
    let start = |job: usize| {
        let used = (job * PAGES..).take(random.usize(1..=PAGES));
        let pages = Vec::from_iter(used.map(|at| (indexes[0][at], indexes[1][at])));
        let (grant, is_read) = (peers[1].grant(&regions[1]).unwrap(), random.u8(0..4) == 0);
        let make = if is_read { Request::read } else { Request::write };
        let request =
            make(&peers[0], &regions[0], grant.descriptor(), &Layout::pages(page, pages.clone()));
        let transfer = cluster.engine(0).start(&request.immediate(7).notify([job as u8])).unwrap();
        Job { is_read, pages, grant, transfer, has_landed: false.into() }
    };
    let jobs = Vec::from_iter((0..count).map(start));

    let ranges = |job: &Job, node: usize| {
        let indexes = job.pages.iter().map(move |pair| [pair.0, pair.1][node]);
        Vec::from_iter(indexes.map(|index| index * page..(index + 1) * page))
    };
    let check = |job: &Job, to: usize| {
        for (here, there) in ranges(job, to).into_iter().zip(ranges(job, 1 - to)) {
            assert!(
                bytes(&regions[to], here) == initial[1 - to][there],
                "a wrong byte at node {to}"
            );
        }
    };
    let expected = initial.clone().map(RefCell::new);
    let reuse = |job: &Job, node: usize| {
        for range in ranges(job, node) {
            regions[node].part_mut(range.clone()).unwrap().write(0, &vec![REUSED; page]).unwrap();
            expected[node].borrow_mut()[range].fill(REUSED);
        }
    };
    let mut tasks: Vec<Pin<Box<dyn Future<Output = ()>>>> = Vec::new();
    for job in &jobs {
        tasks.push(Box::pin(async {
            if job.transfer.wait().await.is_err() {
                job.transfer.drained().await;
            } else if job.is_read {
                check(job, 0);
            }
            reuse(job, 0);
        }));
        tasks.push(Box::pin(async {
            if job.grant.landed(7, job.pages.len() as u64, 20 * SECOND).await.is_err() {
                job.grant.revoke().await;
            } else {
                job.has_landed.set(true);
                (!job.is_read).then(|| check(job, 1));
            }
            reuse(job, 1);
        }));
    }

    let (mut step, mut ends_at) = (0, None);
    let mut disturb = || {
        let has_ended = ends_at.take_if(|end| *end <= cluster.net.now()).is_some();
        step += 1;
        if step - 1 == at_step {
            ends_at = Some(cluster.net.now() + lasts);
        } else if !has_ended {
            return;
        }
        match trouble {
            Trouble::LoseRail(node, rail) => cluster.cut_off(node, rail, !has_ended),
            Trouble::Hang(node) => cluster.nodes[node].is_stopped.set(!has_ended),
            Trouble::Evict { by } => {
                cluster.nodes[1 - by].is_stopped.set(!has_ended);
                drop(peers[by].evict());
            }
            Trouble::Kill { node, is_silent } if !has_ended => cluster.kill(node, is_silent),
            Trouble::Cancel => jobs[0].transfer.cancel(),
            Trouble::Revoke => drop(jobs[0].grant.revoke()),
            _ => {}
        }
    };
    cluster.run_with(join(tasks), &mut disturb);
    let results = Vec::from_iter(jobs.iter().map(|job| job.transfer.result().unwrap()));
    let settling =
        if matches!(trouble, Trouble::None | Trouble::Cancel) { SECOND } else { lasts + SECOND };
    cluster.run_for(settling.min(2 * SECOND), std::future::pending::<()>(), disturb);

    assert!(
        [0, 1].iter().all(|&node| all(&regions[node]) == *expected[node].borrow()),
        "a late write"
    );
    let next = || cluster.run_for(Duration::from_micros(1), peers[1].recv(), || {})?.ok();
    let notified = Vec::from_iter(std::iter::from_fn(next));
    for (index, (job, result)) in jobs.iter().zip(results).enumerate() {
        let must_succeed = match trouble {
            Trouble::None => true,
            Trouble::LoseRail(node, _) => rails[node] > 1 || lasts < SECOND,
            Trouble::Hang(_) => lasts < PEER_TIMEOUT,
            Trouble::Cancel | Trouble::Revoke => index > 0,
            _ => false,
        };
        assert!(result.is_ok() || !must_succeed, "job {index}: {result:?}");
        assert!(result.is_err() || job.has_landed.get(), "job {index} succeeded without landing");
        assert_eq!(job.transfer.result().unwrap().is_ok(), result.is_ok(), "a second completion");
        let again = cluster.run_for(Duration::from_micros(1), job.grant.landed(7, 1, None), || {});
        assert!(
            !job.has_landed.get() || again.is_none_or(|it| it.is_err()),
            "job {index} counted twice"
        );
        let notifications = notified.iter().filter(|it| **it == [index as u8]).count();
        let least = usize::from(result.is_ok() && trouble != Trouble::Evict { by: 1 });
        assert!((least..=1).contains(&notifications), "job {index} notified {notifications} times");
    }
}

#[test]
fn no_fault_gives_a_wrong_byte_a_second_completion_or_a_hang() {
    let seeds = std::env::var("EFA_TEST_SEEDS").unwrap_or("150".into());
    let (first, end) = seeds.split_once("..").unwrap_or(("0", &seeds));
    (first.parse().unwrap()..end.parse().unwrap()).for_each(play);
}
