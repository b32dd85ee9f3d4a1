//! Opening and closing devices, queue pairs and routes.

use super::default_attr;
use super::node::Node;
use super::queues::flood;
use super::rig::{Rig, assert_received, linger, quiesce, repeat, shallow, until};
use efa_device::{Access, Error, Fault, Qp};

/// Capabilities agree and are coherent, addresses are distinct, and the clock moves.
pub fn it_describes_itself(rig: &Rig) {
    let device = rig.device();
    let [mut a, b] = [0; 2].map(|_| Node::construct(&*device, &shallow()));
    let caps = device.attr().caps;
    assert_eq!(a.caps, caps);
    assert!(caps.packet_size > 0);
    assert_eq!(caps.max_rdma_size > 0, caps.rdma_read || caps.rdma_write);
    assert_ne!(a.addr().id(), b.addr().id());
    assert!(a.addr().connid < 1 << 31, "higher queue keys are privileged");
    rig.device().check_addr(&a.addr()).expect("a peer's address is good");

    let start = a.qp.now();
    linger(&mut [&mut a]);
    assert!(a.qp.now() > start);
    assert!(a.log.arrivals() == 0 && a.log.gone.is_empty());
}

/// Queue pairs keep alive what they need.
pub fn it_outlives_its_device(rig: &Rig) {
    let device = rig.device();
    let [mut a, mut b] = [0; 2].map(|_| Node::construct(&*device, &shallow()));
    drop(device);
    a.connect(&b.addr());
    a.send(0, b"orphan");
    quiesce(&mut [&mut a, &mut b]);
    assert_received(&b, &[b"orphan"]);
}

/// What was posted goes out after the release, and the peer can be routed to again.
pub fn a_released_route_still_delivers(rig: &Rig) {
    let attr = default_attr().rnr_retry(7);
    let (mut a, mut b, mut other) = (rig.node(&attr), rig.node(&attr), rig.node(&attr));
    let sent: Vec<_> = (0..20).map(|round| [round]).collect();
    for bytes in &sent {
        let route = a.connect(&b.addr());
        a.send(route, bytes);
        repeat(|| {
            a.poll();
            a.post_all();
            a.is_all_posted()
        });
        a.disconnect(route);
        // This one may take the released route's place, and must not take its packet.
        let route = a.connect(&other.addr());
        a.qp.flush();
        a.disconnect(route);
    }
    quiesce(&mut [&mut a, &mut b, &mut other]);
    assert_received(&b, &sent);
    assert!(b.log.gone.is_empty(), "releasing a route is not closing");
}

/// Releasing one of two routes to a peer leaves the other.
pub fn routes_to_one_peer_are_independent(rig: &Rig) {
    let (mut a, mut b) = rig.pair(&shallow());
    let second = a.connect(&b.addr());
    a.disconnect(0);
    a.send(second, b"second");
    quiesce(&mut [&mut a, &mut b]);
    assert_received(&b, &[b"second"]);
}

/// A closed peer's packets still arrive, sends to it fail, and other peers are not affected.
pub fn a_closed_peer_is_noticed(rig: &Rig) {
    let (mut a, mut b) = rig.pair(&default_attr());
    let closed = b.addr();
    b.connect(&a.addr());
    b.send(0, b"last words");
    until(&mut [&mut b], |b| b[0].is_idle());
    drop(b);
    // With no completions, `gone` is the only way to learn of it.
    let must_tell = a.caps.finished_once_posted;
    until(&mut [&mut a], |a| a[0].log.arrivals() > 0 && !(must_tell && a[0].log.gone.is_empty()));
    assert_received(&a, &[b"last words"]);

    let mut tokens = vec![a.send(0, b"on the old route")];
    match a.qp.route_alloc(&closed) {
        Ok(route) => {
            a.qp.route_release(route);
            let route = a.connect(&closed);
            tokens.push(a.send(route, b"on a new route"));
        }
        Err(error) => assert!(matches!(error, Error::Unreachable { .. }), "{error}"),
    }
    let mut c = rig.node(&shallow());
    let route = a.connect(&c.addr());
    a.send(route, b"life goes on");
    until(&mut [&mut a, &mut c], |nodes| nodes[0].is_idle() && nodes[1].log.arrivals() > 0);
    assert_received(&c, &[b"life goes on"]);
    for token in tokens {
        assert!(matches!(a.results[&token], Err(Fault::NO_QP | Fault::RESET)));
    }
    assert!(a.log.gone.len() <= 1 && a.log.gone.iter().all(|peer| peer.id() == closed.id()));
}

/// A queue pair that may have taken over a closed one's number does not get its packets.
pub fn a_successor_gets_no_stale_packet(rig: &Rig) {
    let (mut a, device) = (rig.node(&shallow()), rig.device());
    let first = Node::construct(&*device, &shallow());
    let (old, old_addr) = (a.connect(&first.addr()), first.addr());
    drop(first);
    let mut successor = Node::construct(&*device, &shallow());
    assert_ne!(successor.addr().id(), old_addr.id());
    let new = a.connect(&successor.addr());
    a.send(old, b"stale");
    a.send(new, b"fresh");
    until(&mut [&mut a, &mut successor], |nodes| nodes[0].is_idle() && nodes[1].log.arrivals() > 0);
    linger(&mut [&mut a, &mut successor]);
    assert_received(&successor, &[b"fresh"]);
}

/// Closing under load returns. Some of the packets may arrive, whole and once, and the next queue
/// pair of that device gets none of the completions.
pub fn closing_ends_outstanding_requests(rig: &Rig) {
    let device = rig.device();
    let (mut a, mut b) = (Node::construct(&*device, &shallow()), rig.node(&shallow()));
    a.connect(&b.addr());
    let mut sent = flood(&mut a, 6);
    until(&mut [&mut a], |a| a[0].delivered > 0);
    let delivered = a.delivered;
    drop(a);
    let mut successor = Node::construct(&*device, &shallow());
    until(&mut [&mut b, &mut successor], |nodes| nodes[0].log.arrivals() >= delivered);
    linger(&mut [&mut b, &mut successor]);
    for received in b.log.payloads() {
        sent.swap_remove(sent.iter().position(|sent| sent == received).expect("it was sent"));
    }
}

/// A packet keeps its sender even if that route is released and reused before the poll, whether or
/// not the receiver's device has another queue pair.
pub fn a_waiting_packet_keeps_its_sender(rig: &Rig) {
    for has_sibling in [false, true] {
        let device = rig.device();
        let [mut a, mut b] = [0; 2].map(|_| rig.node(&shallow()));
        let mut hub = Node::construct(&*device, &shallow());
        let mut sibling = has_sibling.then(|| Node::construct(&*device, &shallow()));
        let addr = hub.addr();
        for (round, peer) in [&mut a, &mut b].into_iter().enumerate() {
            let holder = sibling.as_mut().unwrap_or(&mut hub);
            let route = holder.connect(&peer.addr());
            peer.connect(&addr);
            peer.send(0, &[round as u8]);
            until(&mut [peer], |peer| peer[0].is_idle());
            holder.disconnect(route);
        }
        quiesce(&mut [&mut hub, &mut a, &mut b]);
        assert!(hub.log.packets.contains(&(a.as_sender(), vec![0])));
        assert!(hub.log.packets.contains(&(b.as_sender(), vec![1])));
    }
}

/// An empty range can be registered, and gets a distinct key on a device that checks keys.
pub fn empty_ranges_can_be_registered(rig: &Rig) {
    let device = rig.device();
    let mut node = Node::construct(&*device, &shallow());
    let [a, b] = [0; 2].map(|_| node.buffer(&*device, &[], Access::LOCAL_WRITE));
    assert!(a.remote(0).key != b.remote(0).key || node.caps.max_rdma_size == 0);
}
