//! Messages between two shared-memory endpoints on one thread.
//!
//! No cache line changes cores, so this is the cost of the software alone.

use std::time::{Duration, Instant};

use criterion::{BenchmarkId, Criterion, Throughput};
use efa_rdm::{Av, Backend, Buf, Domain, Ep, EpAttr, Fabric, FiAddr, Match, Msg, Settings};

struct Pair {
    sender: Ep,
    receiver: Ep,
    to: FiAddr,
    /// The buffers that no operation has.
    spare: Vec<Buf>,
}

impl Pair {
    /// Makes first contact too, so that it is not measured.
    fn open(len: usize) -> Self {
        let mut settings = Settings::default();
        settings.backend = Some(Backend::Shm);
        let av = Av::open(&Domain::open(&Fabric::open(settings).unwrap(), None).unwrap());
        let [sender, receiver] = [(); 2].map(|()| Ep::open(&av, &EpAttr::default()).unwrap());
        let to = av.insert(receiver.addr()).unwrap();
        let spare = [1, 2].map(|byte| Buf::copy_of(av.domain(), &vec![byte; len]).unwrap()).into();
        let mut pair = Self { sender, receiver, to, spare };
        pair.expected(0);
        pair
    }

    fn send(&mut self, tag: u64) {
        self.sender.send(self.spare.pop().unwrap(), Msg::to(self.to).tag(tag), 0).unwrap();
    }

    fn recv(&mut self, tag: u64) {
        self.receiver.recv(self.spare.pop().unwrap(), Match::tag(tag), 0).unwrap();
    }

    /// Reads the clock only when it takes long.
    fn poll_until(&mut self, is_over: impl Fn(&Self) -> bool) {
        let mut start = None;
        for polls in 1_u64.. {
            if is_over(self) {
                return;
            }
            for done in [self.sender.poll(), self.receiver.poll()].into_iter().flatten() {
                self.spare.push(done.into_buf().unwrap());
            }
            if polls % 4096 == 0 {
                assert!(start.get_or_insert_with(Instant::now).elapsed() < Duration::from_secs(60));
            }
        }
    }

    fn expected(&mut self, tag: u64) {
        self.recv(tag);
        self.send(tag);
        self.poll_until(|pair| pair.spare.len() == 2);
    }

    fn leave_unexpected(&mut self, tag: u64) {
        let before = self.receiver.usage().unexpected;
        self.send(tag);
        self.poll_until(|pair| pair.spare.len() == 2 && pair.receiver.usage().unexpected > before);
    }

    fn unexpected(&mut self, tag: u64) {
        self.leave_unexpected(tag);
        self.recv(tag);
        self.poll_until(|pair| pair.spare.len() == 2);
    }
}

fn by_size(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("send_recv");
    for len in [8, 4096, 64 << 10, 1 << 20] {
        let mut pair = Pair::open(len);
        group.throughput(Throughput::Bytes(len as u64));
        group.bench_function(BenchmarkId::from_parameter(len), |b| b.iter(|| pair.expected(0)));
    }
}

/// The match is the newest entry, behind `depth` with other tags.
fn by_depth(criterion: &mut Criterion) {
    let mut group = criterion.benchmark_group("match");
    for depth in [0, 128, 16384] {
        let mut pair = Pair::open(8);
        for tag in 0..depth {
            pair.spare.push(Buf::new(pair.receiver.av().domain(), 8).unwrap());
            pair.recv(tag);
        }
        group
            .bench_function(BenchmarkId::new("posted", depth), |b| b.iter(|| pair.expected(depth)));

        let mut pair = Pair::open(8);
        (0..depth).for_each(|tag| pair.leave_unexpected(tag));
        group.bench_function(BenchmarkId::new("unexpected", depth), |b| {
            b.iter(|| pair.unexpected(depth))
        });
    }
}

fn main() {
    let mut criterion = Criterion::default().configure_from_args();
    by_size(&mut criterion);
    by_depth(&mut criterion);
    criterion.final_summary();
}
