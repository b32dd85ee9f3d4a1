//! A queue pair with two peers, one of which writes a fuzzer's bytes to all that it has mapped.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::ShmQp;
use crate::fuzz::Choices;
use crate::shm::ShmDevice;
use crate::shm::ring::{BULK, CELLS, CellHeader, INLINE, MAX_PACKET, Ring};
use crate::{Addr, AnyQp, Device, Fault, Origin, Outgoing, Qp, QpAttr, Reader, Route, Sink};

const HUB: usize = 0;
const GOOD: usize = 1;
const BAD: usize = 2;
/// The sender and receiver of each route. Packets on the first two must arrive intact.
const ROUTES: [(usize, usize); 4] = [(GOOD, HUB), (HUB, GOOD), (BAD, HUB), (HUB, BAD)];

struct Harness {
    qps: [ShmQp; 3],
    /// For each of [`ROUTES`].
    routes: [Route; 4],
    /// For the hub and the good peer.
    inboxes: [Inbox; 2],
}

struct Inbox {
    good_peer: Addr,
    /// The packets that `good_peer` has sent, and that have not arrived yet.
    awaited: VecDeque<Vec<u8>>,
}

/// Fuzzes the rings and the doorbell of `shm`. Whatever one peer does, the packets of another
/// arrive intact.
pub fn fuzz(bytes: &[u8]) {
    let choices = &mut Choices::new(bytes);
    let mut harness = Harness::new(&QpAttr { may_sleep: choices.any(), ..QpAttr::default() });
    while choices.has_more() {
        match choices.up_to(9) {
            0..3 => harness.send(choices),
            3..5 => harness.poll(choices.up_to(BAD)),
            5 => harness.drive_hub(choices),
            6..9 => harness.corrupt_ring(choices),
            _ => harness.corrupt_doorbell(choices),
        }
    }
    harness.qps[HUB].pause_receiving(false);
    let start = Instant::now();
    while harness.inboxes.iter().any(|inbox| !inbox.awaited.is_empty()) {
        assert!(start.elapsed() < Duration::from_secs(60), "a good packet is lost");
        [HUB, GOOD].into_iter().for_each(|at| harness.poll(at));
    }
}

impl Harness {
    fn new(attr: &QpAttr) -> Self {
        let device = ShmDevice::open().unwrap();
        let mut qps = [(); 3].map(|()| match device.qp_open(attr).unwrap() {
            AnyQp::Shm(qp) => *qp,
            other => panic!("{other:?}"),
        });
        let addrs = qps.each_ref().map(|qp| qp.addr);
        let routes = ROUTES.map(|(from, to)| qps[from].route_alloc(&addrs[to]).unwrap());
        let inboxes =
            [GOOD, HUB].map(|at| Inbox { good_peer: addrs[at], awaited: VecDeque::new() });
        Self { qps, routes, inboxes }
    }

    fn send(&mut self, choices: &mut Choices<'_>) {
        let (route, most) = (choices.up_to(3), choices.one_of(&[INLINE + 1, 2000, MAX_PACKET]));
        let (len, (from, to)) = (choices.up_to(most), ROUTES[route]);
        let shape = Outgoing { len, header_len: choices.up_to(len.min(99)), ..Outgoing::default() };
        let first = choices.any::<u8>();
        for number in 0..choices.one_of(&[1, 2, 1, 3, 1, 20, 1, CELLS]) {
            let packet = vec![first.wrapping_add(number as u8); len];
            if self.qps[from]
                .send(&self.routes[route], shape, |mut it| it.put_all(&*packet))
                .is_err()
            {
                return;
            } else if from != BAD && to != BAD {
                self.inboxes[to].awaited.push_back(packet);
            }
        }
    }

    fn poll(&mut self, at: usize) {
        let mut ignored = Inbox { good_peer: Addr::default(), awaited: VecDeque::new() };
        self.qps[at].poll(self.inboxes.get_mut(at).unwrap_or(&mut ignored));
    }

    /// Does what the application or a timer would make the hub do.
    fn drive_hub(&mut self, choices: &mut Choices<'_>) {
        let hub = &mut self.qps[HUB];
        match choices.up_to(3) {
            0 => hub.link_timer.expire(),
            1 => _ = hub.arm(),
            2 => hub.pause_receiving(choices.any()),
            _ => hub.shrink_idle(hub.next_shrink),
        }
    }

    fn corrupt_ring(&mut self, choices: &mut Choices<'_>) {
        let route = 2 + choices.up_to(1);
        if let Some(Some(out)) =
            self.qps[ROUTES[route].0].outbound.get(self.routes[route].index as usize)
        {
            let count = out.writer.written().wrapping_add_signed(choices.one_of(&[0, -1, 1, -2]));
            corrupt_ring(&out.ring, choices.near_word(count), choices);
        }
    }

    fn corrupt_doorbell(&mut self, choices: &mut Choices<'_>) {
        let doorbell = &self.qps[HUB].doorbell;
        match choices.up_to(4) {
            0 => _ = doorbell.ring(choices.any()),
            1 => _ = doorbell.take_pending(),
            2 => _ = doorbell.arm(),
            3 => doorbell.announce_end(),
            _ => doorbell.disarm(),
        }
    }
}

/// Changes a part of `ring` that matters to the packet with `count` others before it.
fn corrupt_ring(ring: &Ring, count: u32, choices: &mut Choices<'_>) {
    match choices.up_to(7) {
        0..3 => {
            let len = choices.one_of(&[8, INLINE, INLINE + 1, MAX_PACKET]);
            let offset = choices.one_of(&[0, BULK - len]);
            let header = CellHeader {
                number: choices.near_word(count.wrapping_add(1)) as u16,
                len: choices.near(len as u64) as u16,
                offset: choices.near(offset as u64) as u32,
            };
            ring.cell(count).header.store(header.into(), SeqCst);
        }
        3 => ring.consumed.0.store(count, SeqCst),
        4 => ring.reader_mode.0.store(choices.up_to(8) as u32, SeqCst),
        5 => ring.writer_asleep.0.store(choices.any(), SeqCst),
        6 => ring.state.0.store(choices.up_to(7) as u32, SeqCst),
        _ => {
            let bytes = choices.bytes(INLINE);
            ring.cell(count).bytes.writer(0, bytes.len()).unwrap().put_all(bytes);
            let at = choices.up_to(BULK - bytes.len());
            ring.bulk.writer(at, bytes.len()).unwrap().put_all(bytes);
        }
    }
}

impl Sink for Inbox {
    fn received(&mut self, from: Origin<'_>, packet: Reader<'_>) {
        assert!(packet.len() <= MAX_PACKET);
        let packet = packet.to_vec();
        if from.connid == Some(self.good_peer.connid) {
            assert!(self.awaited.pop_front() == Some(packet), "a good packet is corrupt");
        }
    }

    fn completed(&mut self, _: u64, _: Result<(), Fault>, _: Reader<'_>) {
        panic!("shared memory has no completions");
    }

    fn written(&mut self, _: Origin<'_>, _: usize, _: u32) {
        panic!("shared memory has no RDMA");
    }

    fn gone(&mut self, peer: &Addr) {
        assert_ne!(*peer, self.good_peer, "the good peer is dropped");
    }
}
