//! A queue pair with two peers, one of which writes whatever a fuzzer says to all that it has mapped.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::ShmQp;
use crate::fuzz::Choices;
use crate::shm::ShmDevice;
use crate::shm::ring::{BULK, CELLS, INLINE, MAX_PACKET, Ring, Stamp};
use crate::{Addr, AnyQp, Device, Fault, Origin, Outgoing, Qp, QpAttr, Reader, Route, Sink};

const HUB: usize = 0;
const GOOD: usize = 1;
const BAD: usize = 2;
/// From whom, and to whom. The first two carry packets that must arrive as they were sent.
const WAYS: [(usize, usize); 4] = [(GOOD, HUB), (HUB, GOOD), (BAD, HUB), (HUB, BAD)];

struct Trio {
    qps: [ShmQp; 3],
    /// For each of [`WAYS`].
    routes: [Route; 4],
    /// For the hub and the good peer.
    inboxes: [Inbox; 2],
}

struct Inbox {
    friend: Addr,
    /// What the friend has sent, and has yet to arrive.
    awaited: VecDeque<Vec<u8>>,
}

/// The rings and the doorbell. Whatever one peer does, the packets of another arrive unharmed.
pub fn fuzz(bytes: &[u8]) {
    let choices = &mut Choices::new(bytes);
    let mut trio = Trio::new(&QpAttr { may_sleep: choices.any(), ..QpAttr::default() });
    while choices.has_more() {
        match choices.up_to(9) {
            0..3 => trio.send(choices),
            3..5 => trio.poll(choices.up_to(BAD)),
            5 => trio.tend_hub(choices),
            6..9 => trio.scribble(choices),
            _ => trio.spoil_doorbell(choices),
        }
    }
    trio.qps[HUB].pause_receiving(false);
    let start = Instant::now();
    while trio.inboxes.iter().any(|inbox| !inbox.awaited.is_empty()) {
        assert!(start.elapsed() < Duration::from_secs(60), "a good packet is lost");
        [HUB, GOOD].into_iter().for_each(|at| trio.poll(at));
    }
}

impl Trio {
    fn new(attr: &QpAttr) -> Self {
        let device = ShmDevice::open().unwrap();
        let mut qps = [(); 3].map(|()| match device.qp_open(attr).unwrap() {
            AnyQp::Shm(qp) => *qp,
            other => panic!("{other:?}"),
        });
        let addrs = qps.each_ref().map(|qp| qp.addr);
        let routes = WAYS.map(|(from, to)| qps[from].route_alloc(&addrs[to]).unwrap());
        let inboxes = [GOOD, HUB].map(|at| Inbox { friend: addrs[at], awaited: VecDeque::new() });
        Self { qps, routes, inboxes }
    }

    fn send(&mut self, choices: &mut Choices<'_>) {
        let (way, most) = (choices.up_to(3), choices.one_of(&[INLINE + 1, 2000, MAX_PACKET]));
        let (len, (from, to)) = (choices.up_to(most), WAYS[way]);
        let shape = Outgoing { len, header_len: choices.up_to(len.min(99)), ..Outgoing::default() };
        let first = choices.any::<u8>();
        for number in 0..choices.one_of(&[1, 2, 1, 3, 1, 20, 1, CELLS]) {
            let packet = vec![first.wrapping_add(number as u8); len];
            if self.qps[from].send(&self.routes[way], shape, |mut it| it.put_all(&*packet)).is_err()
            {
                return;
            } else if from != BAD && to != BAD {
                self.inboxes[to].awaited.push_back(packet);
            }
        }
    }

    fn poll(&mut self, at: usize) {
        let mut ignored = Inbox { friend: Addr::default(), awaited: VecDeque::new() };
        self.qps[at].poll(self.inboxes.get_mut(at).unwrap_or(&mut ignored));
    }

    /// What its owner or its clock would have it do.
    fn tend_hub(&mut self, choices: &mut Choices<'_>) {
        let hub = &mut self.qps[HUB];
        match choices.up_to(3) {
            0 => hub.pace.hurry(),
            1 => _ = hub.arm(),
            2 => hub.pause_receiving(choices.any()),
            _ => hub.shrink_idle(hub.next_shrink),
        }
    }

    fn scribble(&mut self, choices: &mut Choices<'_>) {
        let way = 2 + choices.up_to(1);
        if let Some(Some(out)) = self.qps[WAYS[way].0].outbound.get(self.routes[way].index as usize)
        {
            let count = out.writer.written().wrapping_add_signed(choices.one_of(&[0, -1, 1, -2]));
            scribble(&out.ring, choices.near_word(count), choices);
        }
    }

    fn spoil_doorbell(&mut self, choices: &mut Choices<'_>) {
        let doorbell = &self.qps[HUB].doorbell;
        match choices.up_to(3) {
            0 => _ = doorbell.press(choices.any()),
            1 => _ = doorbell.answer(),
            2 => _ = doorbell.arm(),
            _ => doorbell.disarm(),
        }
    }
}

/// Changes a part of `ring` that matters to the packet with `count` others before it.
fn scribble(ring: &Ring, count: u32, choices: &mut Choices<'_>) {
    match choices.up_to(6) {
        0..3 => {
            let len = choices.one_of(&[8, INLINE, INLINE + 1, MAX_PACKET]);
            let offset = choices.one_of(&[0, BULK - len]);
            let stamp = Stamp {
                number: choices.near_word(count.wrapping_add(1)) as u16,
                len: choices.near(len as u64) as u16,
                offset: choices.near(offset as u64) as u32,
            };
            ring.cell(count).stamp.store(stamp.into(), SeqCst);
        }
        3 => ring.consumed.0.store(count, SeqCst),
        4 => ring.reader_mode.0.store(choices.up_to(8) as u32, SeqCst),
        5 => ring.writer_asleep.0.store(choices.any(), SeqCst),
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
        if from.connid == Some(self.friend.connid) {
            assert!(self.awaited.pop_front() == Some(packet), "a good packet is spoilt");
        }
    }

    fn completed(&mut self, _: u64, _: Result<(), Fault>, _: Reader<'_>) {
        panic!("shared memory has no completions");
    }

    fn written(&mut self, _: Origin<'_>, _: usize, _: u32) {
        panic!("shared memory has no RDMA");
    }

    fn gone(&mut self, peer: &Addr) {
        assert_ne!(*peer, self.friend, "the good peer is dropped");
    }
}
