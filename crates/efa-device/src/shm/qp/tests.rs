//! Tests that need the private state of a queue pair.

use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use efa_os::ipc::Listener;
use efa_os::process::HAS_PEER_MEMORY;

use super::polled_set::ALWAYS_POLLED;
use super::{MAX_GROWN, ShmQp};
use crate::shm::ring::{BULK, CellHeader, MAX_PACKET};
use crate::shm::{ShmDevice, control};
use crate::{
    Addr, AnyQp, Device, Fault, Origin, Outgoing, PostError, Qp, QpAttr, Reader, Route, Sink,
};

#[derive(Default)]
struct Log {
    packets: Vec<Vec<u8>>,
    gone: Vec<Addr>,
}

impl Sink for Log {
    fn received(&mut self, _: Origin<'_>, packet: Reader<'_>) {
        self.packets.push(packet.to_vec());
    }

    fn completed(&mut self, _: u64, _: Result<(), Fault>, _: Reader<'_>) {
        panic!("shared memory has no completions");
    }

    fn written(&mut self, _: Origin<'_>, _: usize, _: u32) {
        panic!("shared memory has no RDMA");
    }

    fn gone(&mut self, peer: &Addr) {
        self.gone.push(*peer);
    }
}

fn qp() -> ShmQp {
    qp_with(&QpAttr::default())
}

fn qp_with(attr: &QpAttr) -> ShmQp {
    match ShmDevice::open().unwrap().qp_open(attr).unwrap() {
        AnyQp::Shm(qp) => *qp,
        other => panic!("{other:?}"),
    }
}

fn peer_of(hub: &ShmQp) -> (ShmQp, Route) {
    let mut peer = qp();
    let route = peer.route_alloc(&hub.addr).unwrap();
    (peer, route)
}

fn send(qp: &mut ShmQp, route: &Route, packet: &[u8]) -> Result<(), PostError> {
    let shape = Outgoing { len: packet.len(), ..Outgoing::default() };
    qp.send(route, shape, |mut bytes| bytes.put_all(packet))
}

#[track_caller]
fn poll_until(qp: &mut ShmQp, is_done: impl Fn(&ShmQp, &Log) -> bool) -> Log {
    let (start, mut log) = (Instant::now(), Log::default());
    while !is_done(qp, &log) {
        assert!(start.elapsed() < Duration::from_secs(30), "no progress");
        qp.poll(&mut log);
        std::thread::yield_now();
    }
    log
}

/// Uses more peers than the doorbell has bits, so that some share one.
#[test]
fn idle_peers_come_back_through_the_doorbell() {
    let mut hub = qp();
    let mut peers: Vec<_> = (0..70).map(|_| peer_of(&hub)).collect();
    for _ in 0..3 {
        poll_until(&mut hub, |hub, _| {
            hub.inbound.len() == peers.len() && hub.polled.len() == ALWAYS_POLLED
        });
        for ((peer, route), i) in peers.iter_mut().zip(0..) {
            send(peer, route, &[i]).unwrap();
        }
        // Not through a poll, whose scan and link checks would find the packets too.
        hub.service_doorbell();
        assert_eq!(hub.polled.len(), peers.len());
        let mut log = poll_until(&mut hub, |_, log| log.packets.len() >= peers.len());
        log.packets.sort();
        assert!(log.packets.concat().into_iter().eq(0..70) && log.gone.is_empty());
    }
}

#[test]
fn a_corrupt_cell_header_drops_that_peer_only() {
    let (long, end) = (MAX_PACKET as u16, BULK as u32);
    for (len, offset) in [(long + 1, 0), (long, end - u32::from(long) + 1), (200, u32::MAX)] {
        let mut hub = qp();
        let ((mut bad, bad_route), (mut good, good_route)) = (peer_of(&hub), peer_of(&hub));
        send(&mut bad, &bad_route, b"before").unwrap();
        let ring = &bad.outbound[bad_route.index as usize].as_ref().unwrap().ring;
        ring.cell(1).header.store(CellHeader { number: 2, len, offset }.into(), Release);

        let log = poll_until(&mut hub, |_, log| !log.gone.is_empty());
        assert_eq!((log.packets, log.gone), (vec![b"before".to_vec()], vec![bad.addr]));
        send(&mut good, &good_route, b"after").unwrap();
        let log = poll_until(&mut hub, |_, log| !log.packets.is_empty());
        assert_eq!((log.packets, log.gone), (vec![b"after".to_vec()], vec![]));

        assert_eq!(poll_until(&mut bad, |_, log| !log.gone.is_empty()).gone, [hub.addr]);
        assert_eq!(send(&mut bad, &bad_route, b""), Err(PostError::Failed(Fault::RESET)));
    }
}

#[test]
fn only_some_rings_grow_and_idle_ones_shrink() {
    let mut hub = qp();
    let mut readers: Vec<_> = (0..MAX_GROWN + 1).map(|_| qp()).collect();
    let packet = [1; MAX_PACKET];
    let mut counts = Vec::new();
    for reader in &readers {
        let route = hub.route_alloc(&reader.addr).unwrap();
        counts.push((0..99).filter(|_| send(&mut hub, &route, &packet).is_ok()).count());
    }
    assert_eq!(counts, [&[16; MAX_GROWN][..], &[2]].concat());
    for (reader, count) in readers.iter_mut().zip(counts) {
        let log = poll_until(reader, |_, log| log.packets.len() == count);
        assert!(log.packets.iter().all(|received| *received == packet));
    }
    poll_until(&mut hub, |hub, _| hub.grown.is_empty());
    assert!(hub.outbound.iter().all(|(_, out)| !out.as_ref().unwrap().writer.is_grown()));
}

#[test]
fn nothing_is_kept_of_a_peer_that_has_gone() {
    let mut hub = qp();
    let (peer, _) = peer_of(&hub);
    let route = hub.route_alloc(&peer.addr).unwrap();
    drop(peer);
    poll_until(&mut hub, |_, log| !log.gone.is_empty());
    hub.route_release(route);
    assert!(hub.inbound.is_empty() && hub.polled.is_empty() && hub.pending_links.is_empty());
    assert!(hub.outbound.is_empty() && hub.routes.is_empty() && hub.route_counts.is_empty());
}

/// A poll between the failed send and the sleep may be the one that learns of the free space.
#[test]
fn a_writer_does_not_sleep_on_room_that_a_poll_has_seen() {
    for was_armed in [false, true] {
        let mut reader = qp();
        let (mut writer, route) = peer_of(&reader);
        writer.may_sleep = true;
        let count = (0..99).filter(|_| send(&mut writer, &route, &[1; MAX_PACKET]).is_ok()).count();
        assert!(!was_armed || writer.arm());
        poll_until(&mut reader, |_, log| log.packets.len() == count);
        poll_until(&mut writer, |writer, _| writer.grown.is_empty());
        assert!(!writer.arm(), "there is room for the refused packet");
        assert!(writer.arm(), "and that is said once");
    }
}

/// Returns a writer, its route and its reader, which both may sleep. They have closed their link,
/// if the system allows that.
fn settled_pair() -> (ShmQp, Route, ShmQp) {
    let [mut writer, mut reader] = [(); 2].map(|()| qp_with(&QpAttr::default().may_sleep(true)));
    let route = writer.route_alloc(&reader.addr).unwrap();
    poll_until(&mut reader, |reader, _| reader.inbound.len() == 1);
    if HAS_PEER_MEMORY {
        poll_until(&mut writer, |it, _| it.outbound[0].as_ref().unwrap().channel.link.is_none());
        poll_until(&mut reader, |it, _| it.inbound[0].channel.link.is_none());
    }
    (writer, route, reader)
}

/// Arms `qp` with no event left, calls `wake`, and expects that to end a sleep.
#[track_caller]
fn assert_woken_by(qp: &mut ShmQp, wake: impl FnOnce()) {
    const DEADLINE: Duration = Duration::from_secs(30);
    let (start, mut keys) = (Instant::now(), vec![0]);
    while !keys.is_empty() || !qp.arm() {
        assert!(start.elapsed() < DEADLINE, "it cannot sleep");
        keys.clear();
        qp.check_peers();
        qp.poll(&mut Log::default());
        qp.poller.ready(&mut keys);
    }
    wake();
    efa_os::wait::wait_any(qp.wait_handle(), DEADLINE);
    assert!(start.elapsed() < DEADLINE, "the wake-up was lost");
}

#[test]
fn each_sleep_of_a_settled_reader_is_ended() {
    let (mut writer, route, mut reader) = settled_pair();
    for round in 0..20 {
        let burst = || (0..30).for_each(|_| send(&mut writer, &route, &[round]).unwrap());
        assert_woken_by(&mut reader, burst);
        let log = poll_until(&mut reader, |_, log| log.packets.len() >= 30);
        assert_eq!(log.packets, [[round]; 30]);
    }
}

#[test]
fn a_settled_writer_is_woken_by_room() {
    let (mut writer, route, mut reader) = settled_pair();
    let count = (0..99).filter(|_| send(&mut writer, &route, &[1; MAX_PACKET]).is_ok()).count();
    assert_woken_by(&mut writer, || {
        poll_until(&mut reader, |_, log| log.packets.len() == count);
    });
}

#[test]
fn a_settled_writer_learns_that_it_was_dropped() {
    let (mut writer, _, mut reader) = settled_pair();
    let ring = &writer.outbound[0].as_ref().unwrap().ring;
    ring.cell(0).header.store(CellHeader { number: 1, len: 200, offset: u32::MAX }.into(), Release);
    assert_woken_by(&mut writer, || _ = poll_until(&mut reader, |_, log| !log.gone.is_empty()));
    assert_eq!(poll_until(&mut writer, |_, log| !log.gone.is_empty()).gone, [reader.addr]);
}

#[test]
fn a_peer_of_another_version_is_named_as_such() {
    let mut qp = qp();
    let to = Addr { connid: qp.addr.connid ^ 1, ..qp.addr };
    for version in [control::VERSION - 1, control::VERSION + 1] {
        let listener = Listener::construct(&control::versioned_name(&to, version)).unwrap();
        let error = qp.route_alloc(&to).unwrap_err().to_string();
        assert!(error.contains("use the same version"), "{error}");
        drop(listener);
    }
    let error = qp.route_alloc(&to).unwrap_err().to_string();
    assert!(error.contains("closed or exited"), "{error}");
}
