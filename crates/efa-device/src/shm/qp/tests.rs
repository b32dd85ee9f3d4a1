//! Tests that need the private state of a queue pair.

use std::sync::atomic::Ordering::Release;
use std::time::{Duration, Instant};

use super::polled_set::ALWAYS_POLLED;
use super::{MAX_GROWN, ShmQp};
use crate::shm::ShmDevice;
use crate::shm::ring::{BULK, CellHeader, MAX_PACKET};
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
    match ShmDevice::open().unwrap().qp_open(&QpAttr::default()).unwrap() {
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
    for (len, offset) in [(long + 1, 0), (long, end - u32::from(long) + 1), (100, u32::MAX)] {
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
