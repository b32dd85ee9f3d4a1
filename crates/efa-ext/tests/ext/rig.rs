use std::time::Duration;

use efa_ext::device::sim::{SimAttr, SimNet};
use efa_ext::*;

pub const DEADLINE: Duration = Duration::from_secs(30);
pub const BOTH: Access = Access::REMOTE_READ.union(Access::REMOTE_WRITE);

pub fn pattern(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A network that reorders packets heavily.
pub fn reordering(seed: u64, has_rdma: bool) -> SimAttr {
    let (max_delay, rdma_read, rdma_write) = (Duration::from_micros(50), has_rdma, has_rdma);
    let (refusal_rate, rnr_rate) = (0.02, 0.02);
    SimAttr::default()
        .seed(seed)
        .max_delay(max_delay)
        .rdma_read(rdma_read)
        .rdma_write(rdma_write)
        .refusal_rate(refusal_rate)
        .rnr_rate(rnr_rate)
}

pub fn sim_domain(net: &SimNet) -> Domain {
    Domain::open(&Fabric::from_device(net.device(), Settings::default()), None).unwrap()
}

pub fn real_domain(backend: Backend) -> Domain {
    let settings = Settings::default().backend(backend).enable_shm_transfer(false);
    Domain::open(&Fabric::open(settings).unwrap(), None).unwrap()
}

/// Each is `FiAddr(0)` to the other.
pub fn pair(mut domain: impl FnMut() -> Domain, attr: &EpAttr) -> [Ep; 2] {
    let eps = [(); 2].map(|()| Ep::open(&Av::open(&domain()), attr).unwrap());
    (0..2).for_each(|i| _ = eps[i].av().insert(eps[1 - i].addr()).unwrap());
    eps
}

pub const PEER: FiAddr = FiAddr(0);

pub fn buf(ep: &Ep, bytes: &[u8]) -> Buf {
    Buf::copy_of(ep.av().domain(), bytes).unwrap()
}

pub fn window(ep: &Ep, len: usize) -> Window {
    Window::open(ep.av().domain(), buf(ep, &vec![0; len]), BOTH).unwrap()
}

/// Progresses every endpoint, and returns the next completion of the one `at`.
#[track_caller]
pub fn next<E: CqSource<Completion = Completion>>(all: &mut [E], at: usize) -> Completion {
    (0..500_000).find_map(|_| step(all, at)).expect("it hangs")
}

pub fn step<E: CqSource<Completion = Completion>>(all: &mut [E], at: usize) -> Option<Completion> {
    let mut found = None;
    for (index, one) in all.iter_mut().enumerate() {
        one.drain(Side::Both, usize::from(index == at), |done| {
            found = Some(done);
            std::ops::ControlFlow::Break(())
        });
    }
    found
}

#[track_caller]
pub fn stays_quiet<E: CqSource<Completion = Completion>>(all: &mut [E], at: usize) {
    assert!((0..500).all(|_| step(all, at).is_none()));
}
