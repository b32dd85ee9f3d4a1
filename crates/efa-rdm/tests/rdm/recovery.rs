//! Peers that come back after a timeout.

use std::time::Duration;

use efa_device::sim::Verdict;
use efa_rdm::*;

use crate::rig::*;

const LOSE: Verdict = Verdict::Fail(Fault::UNRESPONSIVE);

fn after_handshake() -> Rig {
    let mut rig = Rig::open(2);
    both_ways(&mut rig);
    rig
}

#[track_caller]
fn both_ways(rig: &mut Rig) {
    for len in [EAGER, MEDIUM, LONG] {
        assert_eq!(rig.transfer(0, 1, len, to(1)), Some(FiAddr(0)));
        assert_eq!(rig.transfer(1, 0, len, to(0)), Some(FiAddr(1)));
    }
    rig.finish();
}

fn pass(rig: &mut Rig, seconds: u32) {
    for _ in 0..seconds * 10 {
        rig.net.advance(Duration::from_millis(100));
        rig.steps(5);
    }
}

#[test]
fn after_one_timeout_new_operations_work_in_both_directions() {
    for len in [EAGER, MEDIUM, LONG] {
        for (seconds, inserts_again) in [(0, false), (30, false), (0, true), (30, true)] {
            let mut rig = after_handshake();
            rig.watch(|_| LOSE);
            rig.send(0, len, to(1), 1);
            assert_eq!(rig.fault(0, 1), Fault::UNRESPONSIVE);
            pass(&mut rig, seconds);
            rig.watch(|_| Verdict::Deliver);
            if inserts_again {
                rig.eps[0].av().remove(FiAddr(1)).unwrap();
                assert_eq!(rig.eps[0].av().insert(rig.eps[1].addr()).unwrap(), FiAddr(1));
            }
            both_ways(&mut rig);
        }
    }
}

#[test]
fn the_peer_that_noticed_nothing_may_be_the_first_to_send() {
    let mut rig = after_handshake();
    rig.watch(|_| LOSE);
    rig.send(0, EAGER, to(1), 1);
    rig.fault(0, 1);
    pass(&mut rig, 30);
    rig.watch(|_| Verdict::Deliver);
    // An eager message into a posted receive is what the fast path takes.
    rig.transfer(1, 0, EAGER, to(0));
    both_ways(&mut rig);
}

#[test]
fn word_of_a_dropped_message_does_not_fail_a_later_one() {
    let mut rig = after_handshake();
    // Endpoint 0 hears that all has arrived, and so notices nothing.
    let late = Verdict::Delay(Duration::from_secs(8));
    let sender = rig.eps[0].addr();
    let mut count = 0;
    rig.watch(move |seen| {
        count += 1;
        if seen.from != sender {
            LOSE
        } else if count == 2 {
            late
        } else {
            Verdict::Deliver
        }
    });
    rig.recv(1, MEDIUM, Match::untagged(), 1);
    rig.send(0, MEDIUM, to(1), 1);
    pass(&mut rig, 10);
    rig.expect(0, MEDIUM, 1);
    assert_eq!(rig.fault(1, 1), Fault::UNRESPONSIVE);
    rig.watch(|_| Verdict::Deliver);
    pass(&mut rig, 3);
    rig.transfer(0, 1, LONG, to(1));
    both_ways(&mut rig);
}

#[test]
fn a_send_that_completed_behind_a_lost_one_is_delivered() {
    let mut rig = after_handshake();
    let mut first = Some(LOSE);
    rig.watch(move |_| first.take().unwrap_or(Verdict::Deliver));
    (1..=2).for_each(|context| rig.send(0, EAGER, to(1), context));
    rig.expect(0, EAGER, 2);
    pass(&mut rig, 2);
    assert_eq!(rig.fault(0, 1), Fault::UNRESPONSIVE);
    rig.recv(1, EAGER, Match::untagged(), 2);
    rig.expect(1, EAGER, 2);
    both_ways(&mut rig);
}

#[test]
fn each_operation_ends_once_wherever_the_network_fails() {
    for_each_seed(200, |seed| {
        let (mut rig, mut random) = (after_handshake(), fastrand::Rng::with_seed(seed));
        let window = rig.window(1, &pattern(9, LONG), BOTH);
        let (mut count, lost) = (0, random.usize(..60));
        let lost = lost..lost + random.choice([1, 2, 5, 1000]).unwrap();
        rig.watch(move |_| {
            count += 1;
            if lost.contains(&(count - 1)) { LOSE } else { Verdict::Deliver }
        });
        let lens = [EAGER, MEDIUM, LONG, EAGER];
        for (from, (context, len)) in
            [0, 1].into_iter().flat_map(|from| (0..).zip(lens).map(move |it| (from, it)))
        {
            rig.recv(1 - from, len, Match::tag(context), 10 + context);
            let buf = rig.buf(from, &pattern(10 + context, len));
            rig.eps[from].send(buf, to(1 - from as u64).tag(context), context).unwrap();
        }
        let buf = rig.buf(0, &[0; LONG]);
        rig.eps[0].read(buf, window.iov(), to(1), 9).unwrap();
        pass(&mut rig, 5);
        rig.watch(|_| Verdict::Deliver);
        // New traffic is what makes an endpoint try again.
        for from in [0, 1] {
            rig.transfer(from, 1 - from, EAGER, to(1 - from as u64));
        }
        pass(&mut rig, 3);

        if let Ok(buf) = rig.completion(0, 9).into_buf() {
            assert!(buf[..] == pattern(9, LONG));
        }
        for from in [0, 1] {
            for (context, len) in (0..).zip(lens) {
                let is_sent = rig.completion(from, context).result.is_ok();
                let is_unmatched = rig.eps[1 - from].cancel(10 + context);
                assert!(!(is_sent && is_unmatched), "message {context} of {from} is lost");
                if let Ok(buf) = rig.completion(1 - from, 10 + context).into_buf() {
                    assert!(buf[..] == pattern(10 + context, len));
                }
            }
        }
        both_ways(&mut rig);
    });
}

#[test]
fn a_directed_receive_from_a_dead_peer_fails_and_others_stay() {
    for fault in [Fault::UNRESPONSIVE, Fault::NO_QP] {
        let mut rig = Rig::open(3);
        rig.transfer(2, 0, EAGER, to(0));
        rig.send(2, EAGER, to(0).tag(7), 7);
        rig.expect(2, EAGER, 7);
        rig.steps(20);
        if fault == Fault::UNRESPONSIVE {
            rig.net.kill(&rig.eps[2].addr());
        }
        rig.eps.pop();
        let from_dead = |tag| Match::tag(tag).from(FiAddr(2));
        rig.recv(0, EAGER, from_dead(1), 1);
        rig.recv(0, EAGER, Match::tag(2), 2);
        rig.send(0, EAGER, to(2), 3);
        pass(&mut rig, 3);
        [3, 1].into_iter().for_each(|context| assert_eq!(rig.fault(0, context), fault));

        // What it sent before it died is still there.
        rig.recv(0, EAGER, from_dead(7), 7);
        rig.expect(0, EAGER, 7);
        rig.recv(0, EAGER, from_dead(4), 4);
        assert_eq!(rig.fault(0, 4), fault);
        rig.send(1, EAGER, to(0).tag(2), 2);
        [0, 1].into_iter().for_each(|at| _ = rig.expect(at, EAGER, 2));
        rig.finish();
    }
}

#[test]
fn a_directed_receive_waits_for_a_peer_that_has_come_back() {
    let mut rig = after_handshake();
    rig.watch(|_| LOSE);
    rig.send(0, EAGER, to(1), 1);
    rig.fault(0, 1);
    pass(&mut rig, 5);
    rig.watch(|_| Verdict::Deliver);
    rig.recv(0, EAGER, Match::untagged().from(FiAddr(1)), 2);
    pass(&mut rig, 5);
    rig.send(1, EAGER, to(0), 2);
    [0, 1].into_iter().for_each(|at| _ = rig.expect(at, EAGER, 2));
    rig.finish();
}
