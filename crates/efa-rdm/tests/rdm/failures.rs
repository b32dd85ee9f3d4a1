//! Peers that die, close and restart.

use std::thread;
use std::time::{Duration, Instant};

use efa_device::sim::Verdict;
use efa_rdm::{Ep, EpAttr, Error, Fault, Match, Msg};

use crate::rig::*;

#[test]
fn each_send_to_a_dead_peer_fails_once_and_names_both_ends() {
    for fault in [Fault::UNRESPONSIVE, Fault::NO_QP] {
        let mut rig = Rig::open(3);
        let (local, peer) = (rig.eps[0].addr(), rig.eps[2].addr());
        rig.send(0, LONG, to(2), 1);
        rig.send(0, EAGER, to(2).delivery_complete(), 2);
        rig.steps(10);
        if fault == Fault::UNRESPONSIVE {
            rig.net.kill(&peer);
        }
        rig.eps.pop();

        (3..)
            .zip([EAGER, MEDIUM, LONG])
            .for_each(|(context, len)| rig.send(0, len, to(2), context));
        rig.steps(10);
        rig.send(0, EAGER, to(2), 6);
        rig.eps[0].inject(b"lost", to(2)).unwrap();
        for context in 0..=6 {
            let error = rig.completion(0, context).result.unwrap_err();
            assert!(matches!(&error, Error::Peer(error) if error.fault == fault), "{error}");
            assert!([local, peer].iter().all(|addr| error.to_string().contains(&addr.to_string())));
        }
        rig.transfer(0, 1, LONG, to(1));
        rig.finish();
    }
}

#[test]
fn a_dead_senders_whole_message_is_received_and_its_long_one_fails() {
    let mut rig = Rig::open(2);
    rig.send(1, MEDIUM, to(0).delivery_complete(), 1);
    rig.send(1, LONG, to(0), 2);
    rig.steps(10);
    rig.eps.pop();
    rig.recv(0, MEDIUM, Match::untagged(), 1);
    rig.recv(0, LONG, Match::untagged(), 2);
    rig.expect(0, MEDIUM, 1);
    assert!(matches!(rig.completion(0, 2).result, Err(Error::Peer(_))));
    rig.finish();
}

#[test]
fn a_lost_packet_of_any_type_ends_the_operation_on_both_sides() {
    for (kind, at) in [(137, 0), (4, 0), (3, 1)] {
        let mut rig = Rig::open(2);
        let lose = Verdict::Fail(Fault::UNRESPONSIVE);
        rig.watch(move |seen| if seen.kind == kind { lose } else { Verdict::Deliver });
        rig.recv(1, LONG, Match::untagged(), 1);
        rig.send(0, LONG, to(1).delivery_complete(), 1);
        assert!(
            [Fault::UNRESPONSIVE, Fault::UNREACHABLE].contains(&rig.fault(at, 1)),
            "type {kind}"
        );
        if kind == 137 {
            assert!(rig.eps[1].cancel(1));
            rig.completion(1, 1);
        } else {
            assert_eq!(rig.fault(1 - at, 1), Fault::DISOWNED);
        }
        rig.finish();
    }
}

#[test]
fn a_restarted_peer_with_the_same_queue_pair_number_is_a_new_peer() {
    let mut rig = Rig::open(2);
    for _ in 0..3 {
        rig.transfer(0, 1, EAGER, to(1));
        rig.transfer(1, 0, EAGER, to(0));
    }
    let (av, old) = (rig.eps[1].av().clone(), rig.eps[1].addr());
    rig.eps.pop();
    rig.eps.push(Ep::open(&av, &EpAttr::default()).unwrap());
    assert_eq!(rig.eps[1].addr().qpn, old.qpn);

    assert_eq!(rig.transfer(1, 0, LONG, to(0)), None);
    rig.send(0, EAGER, to(1), 1);
    assert!(rig.completion(0, 1).result.is_err());
    let peer = rig.eps[0].av().insert(rig.eps[1].addr()).unwrap();
    rig.transfer(0, 1, LONG, Msg::to(peer));
    assert_eq!(rig.transfer(1, 0, EAGER, to(0)), Some(peer));
    rig.finish();
}

#[test]
fn closing_delivers_an_owed_receipt_and_an_injected_message() {
    let mut rig = Rig::open(2);
    rig.send(0, EAGER, to(1).delivery_complete(), 1);
    rig.recv(0, 90, Match::untagged(), 2);
    rig.steps(10);
    let mut verdicts = [Verdict::Refuse; 6].into_iter();
    rig.watch(move |_| verdicts.next().unwrap_or(Verdict::Deliver));
    rig.eps[1].inject(&pattern(2, 90), to(0).more()).unwrap();
    rig.recv(1, EAGER, Match::untagged(), 1);
    rig.eps.pop().unwrap().close();
    [(EAGER, 1), (90, 2)].into_iter().for_each(|(len, context)| _ = rig.expect(0, len, context));
    rig.finish();
}

#[test]
fn closing_returns_although_the_peer_is_dead_or_refuses_for_ever() {
    for verdict in [Verdict::Fail(Fault::UNRESPONSIVE), Verdict::Refuse] {
        let mut rig = Rig::open(2);
        rig.watch(move |_| verdict);
        [EAGER, MEDIUM, LONG].into_iter().for_each(|len| rig.send(1, len, to(0), 1));
        let (ep, start) = (rig.eps.pop().unwrap(), Instant::now());
        let closing = thread::spawn(|| ep.close());
        // Its polls alone would take a million turns to use up the second that it may wait.
        while !closing.is_finished() {
            assert!(start.elapsed() < Duration::from_secs(60), "closing hangs");
            rig.net.advance(Duration::from_millis(50));
            thread::sleep(Duration::from_millis(1));
        }
        closing.join().unwrap();
        rig.finish();
    }
}
