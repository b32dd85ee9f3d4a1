//! Pairs of endpoints on each kind of device.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use efa_core::*;
use efa_device::sim::{SimAttr, SimNet};

pub const DEADLINE: Duration = Duration::from_secs(60);

pub struct Node {
    pub ep: DirectEp,
    pub domain: Domain,
    attr: DirectAttr,
    /// The other one.
    pub peer: FiAddr,
    pub done: VecDeque<Completion>,
}

impl Node {
    pub fn new(domain: &Domain, attr: &DirectAttr) -> Self {
        let ep = DirectEp::open(&Av::open(domain), attr).unwrap();
        Self {
            ep,
            domain: domain.clone(),
            attr: attr.clone(),
            peer: FiAddr::UNKNOWN,
            done: VecDeque::new(),
        }
    }

    pub fn buf(&self, bytes: &[u8]) -> Buf {
        Buf::copy_of(&self.domain, bytes).unwrap()
    }

    /// Whether the adapter receives straight into this endpoint's buffers.
    pub fn is_zero_copy(&self) -> bool {
        self.attr.is_zero_copy(&self.domain)
    }

    pub fn to_peer(&self) -> Msg {
        Msg::to(self.peer)
    }

    pub fn pump(&mut self) {
        self.done.extend(self.ep.poll());
    }

    /// The next completion, while `other` is driven too.
    #[track_caller]
    pub fn next(&mut self, mut other: Option<&mut Self>) -> Completion {
        until(|| {
            other.iter_mut().for_each(|other| other.pump());
            self.pump();
            self.done.pop_front()
        })
    }

    /// Calls `post` until it is not told to try again.
    #[track_caller]
    pub fn post(&mut self, mut post: impl FnMut(&mut Self) -> Result<(), Error>) {
        until(|| {
            self.pump();
            Some(post(self)).filter(|result| !matches!(result, Err(Error::Again)))
        })
        .unwrap();
    }
}

#[track_caller]
pub fn until<T>(mut step: impl FnMut() -> Option<T>) -> T {
    let start = Instant::now();
    loop {
        if let Some(found) = step() {
            return found;
        }
        assert!(start.elapsed() < DEADLINE, "nothing happens");
        std::thread::yield_now();
    }
}

/// On the first device of this machine, and on its last.
pub fn own_domains() -> [Domain; 2] {
    let fabric = || Fabric::open(Settings::from_env().unwrap()).unwrap();
    let last = fabric().devices().last().unwrap().name.clone();
    [None, Some(&*last)].map(|name| Domain::open(&fabric(), name).unwrap())
}

pub fn domains() -> [[Domain; 2]; 3] {
    let sim = |attr| {
        let net = SimNet::open(attr);
        let fabric = || Fabric::from_device(net.device(), Settings::default());
        [(); 2].map(|()| Domain::open(&fabric(), None).unwrap())
    };
    let (max_delay, rdma_read, rdma_write) = (Duration::from_micros(50), true, true);
    let calm = SimAttr::default();
    let wild = calm.clone().max_delay(max_delay).refusal_rate(0.2).rnr_rate(0.2);
    [sim(calm), sim(wild.rdma_read(rdma_read).rdma_write(rdma_write)), own_domains()]
}

pub fn attr(kind: QpKind) -> DirectAttr {
    DirectAttr::default().kind(kind)
}

pub fn pair(domains: &[Domain; 2], attr: &DirectAttr) -> (Node, Node) {
    let [mut a, mut b] = domains.each_ref().map(|domain| Node::new(domain, attr));
    a.peer = a.ep.av().insert(b.ep.addr()).unwrap();
    b.peer = b.ep.av().insert(a.ep.addr()).unwrap();
    (a, b)
}

pub fn pairs(attr: &DirectAttr) -> impl Iterator<Item = (Node, Node)> {
    domains().into_iter().map(|domains| pair(&domains, attr))
}

pub fn pairs_of_both_kinds() -> impl Iterator<Item = (Node, Node)> {
    let of = |kind| pairs(&attr(kind)).collect::<Vec<_>>();
    [QpKind::Reliable, QpKind::Datagram].into_iter().flat_map(of)
}

pub fn pattern(seed: usize, len: usize) -> Vec<u8> {
    (0..len).map(|i| ((i + seed * 17) % 251) as u8).collect()
}
