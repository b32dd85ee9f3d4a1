//! Peers that fall silent: dead ones are found out, and busy ones are left alone.

use std::time::Duration;

use efa_device::sim::{SimAttr, Verdict};
use efa_rdm::*;

use crate::rig::*;

const INTERVAL: Duration = Duration::from_secs(1);

/// Lets `seconds` pass, in which only endpoint 0 polls.
fn pass(rig: &mut Rig, seconds: u32) {
    for _ in 0..seconds * 10 {
        rig.net.advance(INTERVAL / 10);
        (0..5).for_each(|_| rig.poll(0));
    }
}

/// Endpoint 0 waits for endpoint 1 in each way that there is, with contexts 1 to 5.
fn waiting(attr: SimAttr) -> (Rig, Window) {
    let mut rig = Rig::open_with(2, 2, attr, &settings());
    let window = rig.window(1, &pattern(4, 8), BOTH);
    rig.send(1, LONG, to(0), 3);
    rig.send(0, LONG, to(1), 1);
    rig.send(0, EAGER, to(1).delivery_complete(), 2);
    rig.steps(20);
    rig.recv(0, LONG, Match::untagged(), 3);
    let [a, b] = [0; 2].map(|_| rig.buf(0, &[0; 8]));
    rig.eps[0].read(a, window.iov(), to(1), 4).unwrap();
    rig.eps[0].fetch_atomic::<u64, _>(AtomicOp::Read, &[], b, window.iov(), to(1), 5).unwrap();
    (0..50).for_each(|_| rig.poll(0));
    assert!(rig.done[0].is_empty());
    (rig, window)
}

#[test]
fn all_that_waits_for_a_peer_fails_within_two_intervals_of_its_death() {
    for fault in [Fault::UNRESPONSIVE, Fault::NO_QP] {
        let (mut rig, _window) = waiting(sim_attr());
        if fault == Fault::UNRESPONSIVE {
            rig.net.kill(&rig.eps[1].addr());
        }
        // Closing would answer what it can.
        rig.watch(|_| Verdict::Fail(Fault::FLUSHED));
        rig.eps.pop();
        rig.watch(|_| Verdict::Deliver);
        pass(&mut rig, 2);
        rig.steps(20);
        assert_eq!(rig.done[0].len(), 5);
        (1..=5).for_each(|context| assert_eq!(rig.fault(0, context), fault));
        assert!(is_idle(&rig.eps[0]));
    }
}

#[test]
fn a_peer_that_does_not_poll_for_ten_minutes_loses_nothing() {
    let (mut rig, _window) = waiting(sim_attr().rx_depth(16));
    pass(&mut rig, 600);
    assert!(rig.done[0].is_empty());
    rig.recv(1, LONG, Match::untagged(), 1);
    rig.recv(1, EAGER, Match::untagged(), 2);
    for (context, len) in [(1, LONG), (2, EAGER), (3, LONG)] {
        [0, 1].into_iter().for_each(|at| _ = rig.expect(at, len, context));
    }
    [4, 5].into_iter().for_each(|context| {
        assert_eq!(rig.completion(0, context).into_buf().unwrap()[..], pattern(4, 8))
    });
    rig.finish();
}

#[test]
fn nothing_is_probed_while_nothing_waits() {
    let mut rig = Rig::open(2);
    rig.transfer(0, 1, LONG, to(1));
    rig.finish();
    let log = rig.watch(|_| Verdict::Deliver);
    pass(&mut rig, 10);
    assert!(log.take().is_empty());
}

#[test]
fn unknown_peers_that_have_gone_are_forgotten() {
    let mut rig = Rig::open(1);
    let fabric = Fabric::from_device(rig.net.device(), settings());
    let av = Av::open(&Domain::open(&fabric, None).unwrap());
    let server = Msg::to(av.insert(rig.eps[0].addr()).unwrap());
    for context in 0..1000 {
        let mut client = Ep::open(&av, &EpAttr::default()).unwrap();
        client.inject(&pattern(context, 8), server).unwrap();
        rig.recv(0, 8, Match::untagged(), context);
        rig.expect(0, 8, context);
        (0..5).for_each(|_| client.progress());
        assert!(rig.eps[0].usage().peers < 200, "after {context}");
    }
}
