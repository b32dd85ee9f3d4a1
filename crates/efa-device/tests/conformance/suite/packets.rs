//! A packet arrives whole, and says where it came from.

use super::default_attr;
use super::node::{Job, Node};
use super::rig::{Rig, assert_received, pattern, quiesce, shallow};
use efa_device::{Access, Fault, Outgoing, PostError, Qp, QpAttr};

/// Every length from none to the longest, with headers of many lengths.
pub fn every_size_arrives_intact(rig: &Rig) {
    let (mut a, mut b) = rig.pair(&default_attr());
    let source = pattern(0, a.caps.packet_size + 251);
    let sent: Vec<_> = (0..=a.caps.packet_size).map(|len| &source[len % 251..][..len]).collect();
    for batch in sent.chunks(2048) {
        batch.iter().for_each(|bytes| _ = a.send(0, bytes));
        quiesce(&mut [&mut a, &mut b]);
        assert_received(&b, batch);
        (a.delivered, b.log.packets) = (0, Vec::new());
    }
}

/// A packet past `packet_size` fails, and the next one does not.
pub fn one_byte_too_many_is_refused(rig: &Rig) {
    let (mut a, mut b) = rig.pair(&default_attr());
    let token = a.send(0, &pattern(0, a.caps.packet_size + 1));
    a.send(0, b"next");
    quiesce(&mut [&mut a, &mut b]);
    assert_eq!(a.results[&token], Err(Fault::TOO_LONG));
    assert_received(&b, &[b"next"]);
}

/// Packets that could not be written never arrive, and use up no room, even inside a batch.
pub fn a_failed_fill_leaves_no_trace(rig: &Rig) {
    let (mut a, mut b) = rig.pair(&shallow());
    let route = a.qp.route_alloc(&b.addr()).unwrap();
    let sent = [8, a.caps.packet_size, a.caps.packet_size / 3].map(|len| pattern(0, len));
    for bytes in &sent {
        a.send(0, bytes);
        a.post_all();
        let packet = Outgoing::new(bytes.len());
        let failures = (0..2000).filter(|_| {
            let result = a.qp.send(&route, packet, |_| Err(Fault::COPY_FAILED));
            // The simulator may also refuse at random, and then does until the next poll.
            if result == Err(PostError::QueueFull) {
                a.poll();
            }
            result == Err(PostError::Failed(Fault::COPY_FAILED))
        });
        assert!(failures.count() > 1000);
        quiesce(&mut [&mut a, &mut b]);
    }
    assert_received(&b, &sent);
}

/// A tail arrives behind its head and counts towards the length, if the device takes tails.
pub fn a_tail_follows_its_head(rig: &Rig) {
    let device = rig.device();
    let (mut a, mut b) = (Node::construct(&*device, &shallow()), rig.node(&shallow()));
    a.connect(&b.addr());
    let most = a.caps.packet_size;
    let source = pattern(1, most + 3);
    let buffer = a.buffer(&*device, &source, Access::empty());
    let mut sent = Vec::new();
    for (head, tail) in [(8, 1), (0, 100), (40, most - 40), (0, most), (1, most)] {
        let (head, range) = (pattern(2, head), 3..3 + tail);
        let whole = [&head, &source[range.clone()]].concat();
        let token = a.submit(0, Job::Send { head, tail: Some(buffer.sge(range)) });
        quiesce(&mut [&mut a, &mut b]);
        if a.caps.finished_once_posted {
            assert_eq!(a.results[&token], Err(Fault::UNSUPPORTED));
        } else if whole.len() > most {
            assert_eq!(a.results[&token], Err(Fault::TOO_LONG));
        } else {
            sent.push(whole);
        }
    }
    assert_received(&b, &sent);
}

/// A tail outside its registration fails its send, and no other, unless keys are ignored.
pub fn a_bad_tail_fails_alone(rig: &Rig) {
    let device = rig.device();
    let (mut a, mut b) = (Node::construct(&*device, &shallow()), rig.node(&shallow()));
    a.connect(&b.addr());
    let [live, revoked] =
        [1, 2].map(|seed| a.buffer(&*device, &pattern(seed, 99), Access::empty()));
    revoked.revoke();
    let tokens = [live.sge(0..100), revoked.sge(0..99)]
        .map(|tail| a.submit(0, Job::Send { head: vec![1], tail: Some(tail) }));
    a.send(0, b"next");
    quiesce(&mut [&mut a, &mut b]);
    if a.caps.ignores_keys {
        assert_eq!((tokens.map(|token| a.results[&token]), b.log.arrivals()), ([Ok(()); 2], 3));
        return assert!(b.log.payloads().contains(&&[vec![1], pattern(2, 99)].concat()[..]));
    }
    let fault = if a.caps.finished_once_posted { Fault::UNSUPPORTED } else { Fault::BAD_LOCAL_KEY };
    assert_eq!(tokens.map(|token| a.results[&token]), [Err(fault); 2]);
    assert_received(&b, &[b"next"]);
}

/// A queue pair is a peer of its own, even when its queues fill.
pub fn it_reaches_itself(rig: &Rig) {
    let mut a = rig.node(&shallow());
    a.connect(&a.addr());
    let sent: Vec<_> = (0..600).map(|i| pattern(i, i.min(a.caps.packet_size))).collect();
    sent.iter().for_each(|bytes| _ = a.send(0, bytes));
    quiesce(&mut [&mut a]);
    assert_received(&a, &sent);
    assert!(a.log.packets.iter().all(|(from, _)| *from == a.as_sender()));
}

/// Each packet names its sender, whether or not the receiver has a route back. The log checks that
/// a peer_hint is only ever shown to the sender that it was left for.
pub fn origins_and_peer_hints_tell_peers_apart(rig: &Rig) {
    let (shared, attr) = (rig.device(), default_attr());
    let mut hub = rig.node(&attr);
    let sibling = || Node::construct(&*shared, &attr);
    let mut peers = [sibling(), sibling(), rig.node(&attr)];
    peers.iter_mut().for_each(|peer| _ = peer.connect(&hub.addr()));
    for round in 0..3 {
        peers.iter_mut().zip(0..).for_each(|(peer, i)| _ = peer.send(0, &[i]));
        quiesce(&mut peers.iter_mut().chain([&mut hub]).collect::<Vec<_>>());
        hub.connect(&peers[round].addr());
    }
    assert_eq!(hub.log.packets.len(), 9);
    for (from, bytes) in &hub.log.packets {
        assert_eq!(*from, peers[usize::from(bytes[0])].as_sender());
    }
}

/// All to all: each packet reaches the peer it was meant for.
pub fn many_peers_all_talk(rig: &Rig) {
    const PEERS: u8 = 12;
    let mut nodes: Vec<_> = (0..PEERS).map(|_| rig.node(&shallow())).collect();
    let addrs: Vec<_> = nodes.iter().map(Node::addr).collect();
    for (node, from) in nodes.iter_mut().zip(0..) {
        for (addr, to) in addrs.iter().zip(0..) {
            let route = node.connect(addr);
            node.send(route, &[from, to]);
        }
    }
    quiesce(&mut nodes.iter_mut().collect::<Vec<_>>());
    for (node, to) in nodes.iter().zip(0..) {
        assert_eq!(node.log.packets.len(), nodes.len());
        for (peer, from) in nodes.iter().zip(0..) {
            assert!(node.log.packets.contains(&(peer.as_sender(), vec![from, to])));
        }
    }
}

/// Immediate data arrives even if it is 0 or the packet is empty. A plain packet has none.
pub fn an_immediate_travels_with_its_packet(rig: &Rig) {
    send_immediates(rig, &default_attr());
}

pub(super) fn send_immediates(rig: &Rig, attr: &QpAttr) {
    let (mut a, mut b) = rig.pair(attr);
    let mut sent = vec![(0, 0x8102_0304), (1, 0), (500, 7), (a.caps.packet_size, u32::MAX)];
    for &(len, immediate) in &sent {
        a.submit(0, Job::SendImmediate(pattern(len, len), immediate));
    }
    a.send(0, b"plain");
    quiesce(&mut [&mut a, &mut b]);
    sent.retain(|_| a.caps.send_immediate);
    let with_len = |&(index, immediate): &(usize, u32)| (b.log.packets[index].1.len(), immediate);
    let mut seen: Vec<_> = b.log.immediates.iter().map(with_len).collect();
    seen.sort_unstable();
    assert_eq!(seen, sent);
    let payloads = sent.iter().map(|&(len, _)| pattern(len, len)).chain([b"plain".to_vec()]);
    assert_received(&b, &payloads.collect::<Vec<_>>());
}
