//! Peers that die, close and restart.

use std::iter::repeat_n;
use std::thread;
use std::time::{Duration, Instant};

use efa_device::sim::Verdict;

use efa_rdm::{Ep, EpAttr, Error, Fault, FiAddr, Match, Msg};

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
    rig.eps.pop().unwrap().close().unwrap();
    [(EAGER, 1), (90, 2)].into_iter().for_each(|(len, context)| _ = rig.expect(0, len, context));
    rig.finish();
}

/// As the C provider does until its first poll. It has sent no handshake by then.
#[test]
fn closing_waits_longer_to_answer_an_unknown_peer_that_refuses_but_not_for_ever() {
    for (refusals, seconds) in [(32, 2..20), (usize::MAX, 20..21)] {
        let mut rig = Rig::open(2);
        let (closer, mut verdicts) = (rig.eps[1].addr(), repeat_n(Verdict::Refuse, refusals));
        rig.watch(move |seen| {
            (seen.from == closer).then(|| verdicts.next()).flatten().unwrap_or(Verdict::Deliver)
        });
        rig.send(0, EAGER, to(1).delivery_complete(), 1);
        rig.recv(1, EAGER, Match::untagged(), 1);
        rig.expect(1, EAGER, 1);
        let start = rig.net.now();
        rig.eps.pop().unwrap().close().unwrap();
        let took = (rig.net.now() - start).as_secs();
        assert!(seconds.contains(&took), "{took} s");
        if refusals < usize::MAX {
            rig.expect(0, EAGER, 1);
        }
    }
}

#[test]
fn closing_returns_although_the_peer_is_dead_or_refuses_for_ever() {
    for verdict in [Verdict::Fail(Fault::UNRESPONSIVE), Verdict::Refuse] {
        let mut rig = Rig::open(2);
        rig.watch(move |_| verdict);
        [EAGER, MEDIUM, LONG].into_iter().for_each(|len| rig.send(1, len, to(0), 1));
        let (ep, start) = (rig.eps.pop().unwrap(), Instant::now());
        let closing = thread::spawn(|| ep.close());
        // Closing alone would take a million polls to use up the second that it may wait.
        while !closing.is_finished() {
            assert!(start.elapsed() < Duration::from_secs(60), "closing hangs");
            rig.net.advance(Duration::from_millis(50));
            thread::sleep(Duration::from_millis(1));
        }
        assert!(closing.join().unwrap().is_ok(), "each send was to have a completion");
        rig.finish();
    }
}

#[test]
fn a_late_packet_of_a_restarted_peer_is_its_predecessors() {
    for removals in [[0, 1], [1, 0]] {
        let mut rig = Rig::open(2);
        rig.transfer(1, 0, EAGER, to(0));
        let (av, old) = (rig.eps[1].av().clone(), rig.eps[1].addr());
        let late = Verdict::Delay(Duration::from_secs(10));
        rig.watch(move |seen| if seen.from == old { late } else { Verdict::Deliver });
        // About half of what a dead queue pair had on the wire still arrives.
        (0..20).for_each(|_| rig.eps[1].inject(b"old", to(0)).unwrap());
        rig.net.kill(&old);
        rig.net.set_tick(Duration::from_secs(1));
        rig.eps.pop();
        rig.net.set_tick(Duration::from_micros(1));
        rig.eps.push(Ep::open(&av, &EpAttr::default()).unwrap());
        let names = [FiAddr(1), rig.eps[0].av().insert(rig.eps[1].addr()).unwrap()];
        rig.recv(0, EAGER, Match::untagged().from(names[1]), 1);
        rig.net.advance(Duration::from_secs(10));
        rig.run_until(|rig| rig.eps[0].usage().backlog > 0);
        rig.send(1, EAGER, to(0), 1);
        assert_eq!(rig.expect(0, EAGER, 1), Some(names[1]));
        assert!(rig.eps[0].peek(Match::untagged().from(names[1])).unwrap().is_none());
        removals.into_iter().for_each(|index| rig.eps[0].av().remove(names[index]).unwrap());
    }
}

#[test]
fn a_peer_that_never_answered_points_to_the_security_group() {
    let mut rig = Rig::open(2);
    rig.watch(|_| Verdict::Fail(Fault::UNRESPONSIVE));
    rig.send(0, EAGER, to(1), 1);
    let Err(Error::Peer(error)) = rig.completion(0, 1).result else { panic!("no failure") };
    assert!(error.fault == Fault::UNREACHABLE && error.to_string().contains("security group"));
    rig.finish();
}

/// A peer may hold an error report until the handshake comes, and later messages wait behind that.
#[test]
fn a_lost_handshake_leaves_nobody_waiting() {
    let mut rig = Rig::open(2);
    let (receiver, mut first) = (rig.eps[1].addr(), Some(Verdict::Fail(Fault::UNRESPONSIVE)));
    rig.watch(move |seen| match seen.kind {
        65 => Verdict::Fail(Fault::BAD_LOCAL_KEY),
        9 if seen.from == receiver => first.take().unwrap_or(Verdict::Deliver),
        _ => Verdict::Deliver,
    });
    rig.send(0, EAGER, to(1).tag(1), 1);
    rig.send(0, EAGER, to(1), 2);
    (0..10).for_each(|_| rig.poll(0));
    assert_eq!(rig.fault(0, 1), Fault::BAD_LOCAL_KEY);
    rig.recv(1, EAGER, Match::untagged(), 2);
    [0, 1].into_iter().for_each(|at| _ = rig.expect(at, EAGER, 2));
    rig.finish();
}
