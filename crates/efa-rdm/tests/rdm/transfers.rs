//! The subprotocols, and putting their packets in order.

use std::collections::BTreeSet;
use std::time::Duration;

use efa_device::sim::Verdict;
use efa_rdm::Match;
use efa_rdm::wire::{Body, Receipt, Transfer};

use crate::mock_peer::*;
use crate::rig::*;

#[test]
fn each_size_uses_its_packet_types() {
    // What is left beside the untagged eager header and the connid.
    let fits = PACKET_SIZE - 12;
    let (plain, tagged) = (to(1), to(1).tag(1));
    for (len, msg, kinds) in [
        (0, plain, &[64][..]),
        (fits, plain, &[64]),
        (fits + 1, plain, &[66]),
        (MEDIUM, plain, &[66]),
        (MEDIUM + 1, plain, &[3, 4, 68]),
        (EAGER, tagged, &[65]),
        (MEDIUM, tagged, &[67]),
        (LONG, tagged, &[3, 4, 69]),
        (EAGER, plain.delivery_complete(), &[10, 133]),
        (EAGER, tagged.delivery_complete(), &[10, 134]),
        (MEDIUM, plain.delivery_complete(), &[10, 135]),
        (MEDIUM, tagged.delivery_complete(), &[10, 136]),
        (LONG, plain.delivery_complete(), &[3, 4, 10, 137]),
        (LONG, tagged.delivery_complete(), &[3, 4, 10, 138]),
    ] {
        let mut rig = Rig::open(2);
        rig.transfer(0, 1, 0, plain);
        rig.finish();
        let log = rig.watch(|_| Verdict::Deliver);
        let is_tagged = [tagged, tagged.delivery_complete()].contains(&msg);
        rig.recv(1, len, if is_tagged { Match::tag(1) } else { Match::untagged() }, 1);
        rig.send(0, len, msg, 1);
        [0, 1].into_iter().for_each(|at| _ = rig.expect(at, len, 1));
        let seen: BTreeSet<_> = log.take().iter().map(|seen| seen.kind).collect();
        assert_eq!(Vec::from_iter(seen), kinds, "{len} bytes, {msg:?}");
    }
}

#[test]
fn hundreds_of_messages_wait_for_the_first() {
    let mut rig = Rig::open(2);
    rig.watch(|seen| match seen.header.body {
        Body::Rtm(rtm) if rtm.msg_id == 0 => Verdict::Delay(Duration::from_secs(60)),
        _ => Verdict::Deliver,
    });
    let messages = || (0..600).zip([EAGER, MEDIUM, LONG].into_iter().cycle());
    for (context, len) in messages() {
        rig.recv(1, len, Match::untagged(), context);
        rig.send(0, len, to(1), context);
    }
    rig.steps(200);
    assert_eq!((rig.eps[1].usage().posted, rig.done[1].len()), (600, 0));
    assert!(rig.eps[1].usage().pkes >= 599);

    rig.net.advance(Duration::from_secs(60));
    for (context, len) in messages() {
        [0, 1].into_iter().for_each(|at| _ = rig.expect(at, len, context));
    }
    rig.finish();
}

#[test]
fn medium_segments_come_in_any_order_around_their_receive() {
    let (bytes, segments) = (pattern(1, 300), [0..7, 7..200, 200..300]);
    for order in [[0, 1, 2], [0, 2, 1], [1, 0, 2], [1, 2, 0], [2, 0, 1], [2, 1, 0]] {
        for recv_at in 0..=3 {
            let mut mock = MockPeer::after_handshake();
            let exchange = |mock: &mut MockPeer, indexes: &[usize]| {
                for segment in indexes.iter().map(|&index| segments[index].clone()) {
                    assert!(mock.rig.done[0].is_empty());
                    mock.exchange(medium(0, 300, segment.start as u64), &bytes[segment]);
                }
            };
            exchange(&mut mock, &order[..recv_at]);
            mock.rig.recv(0, 300, Match::untagged(), 1);
            exchange(&mut mock, &order[recv_at..]);
            mock.rig.expect(0, 300, 1);
            mock.rig.finish();
        }
    }
}

#[test]
fn a_receiver_grants_one_window_at_a_time_and_never_too_much() {
    let (mut mock, bytes) = (MockPeer::after_handshake(), pattern(1, LONG));
    assert_eq!(
        mock.exchange(long(0, LONG as u64, 77), &bytes[..10]),
        [],
        "no grant without a receive"
    );
    mock.rig.recv(0, LONG, Match::untagged(), 1);
    let mut answers = mock.listen();
    for start in (10..LONG).step_by(WINDOW) {
        let Body::Cts(cts) = only(&answers) else { panic!("{answers:?}") };
        let end = LONG.min(start + WINDOW);
        assert_eq!((cts.send_id, cts.recv_length), (77, (end - start) as u64));
        for at in (start..end).step_by(200).rev() {
            let segment = &bytes[at..end.min(at + 200)];
            answers = mock.exchange(data(cts.recv_id, at as u64, segment.len() as u64), segment);
            assert_eq!(answers.len(), usize::from(at == start && end < LONG));
        }
    }
    mock.rig.expect(0, LONG, 1);
    mock.rig.finish();
}

#[test]
fn a_sender_sends_exactly_what_is_granted() {
    let mut mock = MockPeer::after_handshake();
    mock.rig.send(0, LONG, MockPeer::msg(), 1);
    let request = mock.listen();
    let (id, mut bytes) = (send_id(only(&request)).unwrap(), request[0].1.clone());
    for grant in [1, 999, 232, u64::MAX] {
        assert!(mock.rig.done[0].is_empty());
        let end = LONG.min(bytes.len().saturating_add(grant as usize));
        for (header, payload) in mock.exchange(cts(id, 55, grant), &[]) {
            assert_eq!(header.body, data(55, bytes.len() as u64, payload.len() as u64));
            bytes.extend(payload);
        }
        assert_eq!(bytes.len(), end);
    }
    assert_eq!(bytes, pattern(1, LONG));
    mock.rig.expect(0, LONG, 1);
    mock.rig.finish();
}

#[test]
fn a_receipt_waits_for_the_receive() {
    let mut mock = MockPeer::after_handshake();
    assert_eq!(mock.exchange(rtm(0, Transfer::Eager { receipt: Some(77) }), &pattern(1, 9)), []);
    mock.rig.recv(0, 9, Match::untagged(), 1);
    assert_eq!(only(&mock.listen()), Body::Receipt(Receipt { send_id: 77, msg_id: 0 }));
    mock.rig.expect(0, 9, 1);
}

/// A send that ended at its receipt would drop its buffer while the network still has it.
#[test]
fn a_receipt_that_overtakes_local_completions_does_not_end_the_send() {
    let mut overtakes = 0;
    for seed in 0..50 {
        let attr = sim_attr().seed(seed).max_delay(Duration::from_micros(200));
        let mut rig = Rig::open_with(2, 2, attr, &settings());
        let log = rig.watch(|_| Verdict::Deliver);
        rig.recv(1, MEDIUM, Match::untagged(), 1);
        rig.send(0, MEDIUM, to(1).delivery_complete(), 1);
        rig.run_until(|_| log.take().iter().any(|seen| seen.kind == 10));
        rig.poll(0);
        overtakes += usize::from(rig.done[0].is_empty());
        [0, 1].into_iter().for_each(|at| _ = rig.expect(at, MEDIUM, 1));
        rig.finish();
    }
    assert!(overtakes > 0);
}
