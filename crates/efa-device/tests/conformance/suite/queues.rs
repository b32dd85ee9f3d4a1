//! Full queues slow a sender down, and lose nothing.

use super::default_attr;
use super::node::Node;
use super::rig::{Rig, assert_received, linger, pattern, quiesce, repeat, shallow, until};
use efa_device::Qp;

/// Queues more packets than any shallow queue holds, mostly short ones.
pub(super) fn flood(node: &mut Node, seed: u64) -> Vec<Vec<u8>> {
    let mut random = fastrand::Rng::with_seed(seed);
    let most = node.caps.packet_size;
    let mut packet = |i| {
        let len = random.usize(..=if i % 16 == 0 { most } else { most.min(100) });
        pattern(random.usize(..), len)
    };
    let sent: Vec<_> = (0..2000).map(&mut packet).collect();
    sent.iter().for_each(|bytes| _ = node.send(0, bytes));
    sent
}

/// A flood in both directions arrives exactly once, and in order if the device is `ordered`.
pub fn a_flood_arrives_exactly_once(rig: &Rig) {
    let (mut a, mut b) = rig.pair(&shallow());
    b.connect(&a.addr());
    let (to_b, to_a) = (flood(&mut a, 1), flood(&mut b, 2));
    quiesce(&mut [&mut a, &mut b]);
    assert_received(&b, &to_b);
    assert_received(&a, &to_a);
    assert!(a.queue_fulls > 0, "the queue has no depth limit");
}

/// A receiver that does not poll makes sends meet RNR, or be refused if they have no completion.
pub fn a_stalled_receiver_loses_nothing(rig: &Rig) {
    let (mut a, mut b) = rig.pair(&shallow());
    let sent = flood(&mut a, 3);
    until(
        &mut [&mut a],
        |a| if a[0].caps.finished_once_posted { a[0].queue_fulls } else { a[0].rnrs } > 50,
    );
    assert!(a.delivered < sent.len());
    quiesce(&mut [&mut a, &mut b]);
    assert_received(&b, &sent);
}

/// With `rnr_retry` 7 a send waits for its receiver.
pub fn endless_retries_hide_rnr(rig: &Rig) {
    let (mut a, mut b) = rig.pair(&shallow().rnr_retry(7));
    let sent = flood(&mut a, 4);
    linger(&mut [&mut a]);
    assert!(!a.is_idle());
    quiesce(&mut [&mut a, &mut b]);
    assert_received(&b, &sent);
    assert_eq!(a.rnrs, 0);
}

/// A peer that never polls does not keep packets from another.
pub fn a_full_route_holds_up_no_other(rig: &Rig) {
    let (mut a, _stalled) = rig.pair(&shallow());
    let mut b = rig.node(&shallow());
    flood(&mut a, 5);
    linger(&mut [&mut a]);
    a.give_up();
    let route = a.connect(&b.addr());
    a.send(route, b"through");
    until(&mut [&mut a, &mut b], |nodes| nodes[1].log.arrivals() > 0);
    assert_received(&b, &[b"through"]);
}

/// A send finishes, under its own token, although its receiver has not polled.
pub fn tokens_come_back(rig: &Rig) {
    let (mut a, mut b) = rig.pair(&default_attr());
    let mut tokens = [0; 8].map(|_| a.send(0, b"same"));
    until(&mut [&mut a], |a| a[0].is_idle());
    tokens.sort_unstable();
    assert!(a.results.iter().eq(tokens.iter().map(|token| (token, &Ok(())))));
    quiesce(&mut [&mut a, &mut b]);
}

/// One poll does not take a whole backlog, and the next ones go on with it.
pub fn a_poll_is_bounded(rig: &Rig) {
    const SENT: usize = 250;
    let (mut a, mut b) = rig.pair(&default_attr());
    (0..SENT).for_each(|_| _ = a.send(0, b"x"));
    until(&mut [&mut a], |a| a[0].is_idle() || a[0].rnrs > 10 * SENT);
    repeat(|| {
        b.qp.poll(&mut b.log);
        b.log.arrivals() > 0
    });
    assert!(b.log.arrivals() < SENT);
    quiesce(&mut [&mut a, &mut b]);
    assert_eq!(b.log.arrivals(), SENT);
}

/// A paused receiver takes no more than it had room for, can still send, and loses nothing.
pub fn a_paused_receiver_holds_its_senders_back(rig: &Rig) {
    let (mut a, mut b) = rig.pair(&shallow().rnr_retry(7));
    b.connect(&a.addr());
    b.qp.pause_receiving(true);
    let sent = flood(&mut a, 6);
    b.send(0, b"still sending");
    until(&mut [&mut a, &mut b], |nodes| nodes[0].log.arrivals() > 0 && nodes[1].is_idle());
    (0..20).for_each(|_| linger(&mut [&mut a, &mut b]));
    assert!(b.log.arrivals() <= shallow().rx_depth && !a.is_idle());
    b.qp.pause_receiving(false);
    quiesce(&mut [&mut a, &mut b]);
    assert_received(&b, &sent);
}
