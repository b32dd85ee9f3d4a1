//! Packets that a correct peer would never send.

use efa_rdm::wire::{Body, Features, Handshake, Header, Receipt, Sender, Transfer};
use efa_rdm::{Error, Fault, Match};
use fastrand::Rng;

use crate::mock_peer::*;
use crate::rig::*;

#[track_caller]
fn expect_blame(mock: &mut MockPeer, context: u64) {
    let result = mock.rig.completion(0, context).result;
    assert!(
        matches!(&result, Err(Error::Peer(error)) if error.fault == Fault::BAD_RESPONSE),
        "{result:?}"
    );
    mock.rig.finish();
}

#[test]
fn stray_packets_are_counted_and_harm_nothing() {
    let mut mock = MockPeer::open();
    // From the C provider, an id that was used before means a restart.
    mock.exchange(
        Body::Handshake(Handshake { features: Features::RMA_ERROR, ..Handshake::default() }),
        &[],
    );
    mock.exchange(eager(0), &pattern(1, 9));
    let receipt = Body::Receipt(Receipt { send_id: 0, msg_id: 0 });
    let strays = [eager(0), eager(u32::MAX), medium(0, 9, 0), cts(0, 0, 1), data(0, 0, 1), receipt];
    let mut packets = strays.map(|body| mock.packet(body, b"x")).to_vec();
    packets.extend(["", "40", "40040400", "4003040001000000", "ff04000001000000"].map(unhex));
    for (count, packet) in (1..).zip(packets) {
        assert_eq!((mock.exchange_bytes(&packet), mock.bad_packets()), (vec![], count));
    }
    mock.exchange(eager(1), &pattern(2, 9));
    for context in [1, 2] {
        mock.rig.recv(0, 9, Match::untagged(), context);
        mock.rig.expect(0, 9, context);
    }
    mock.rig.finish();
}

#[test]
fn a_packet_that_names_no_sender_is_dropped_on_first_contact() {
    let mut mock = MockPeer::open();
    let packet = encode(&Header { body: eager(0), sender: Sender::default() });
    assert_eq!((mock.exchange_bytes(&packet), mock.bad_packets()), (vec![], 1));
    mock.rig.finish();
}

#[test]
fn another_peer_cannot_answer_for_a_send_and_a_second_receipt_is_stale() {
    let mut mock = MockPeer::after_handshake();
    mock.rig.send(0, 9, MockPeer::msg().delivery_complete(), 1);
    let send_id = send_id(only(&mock.listen())).unwrap();
    let body = Body::Receipt(Receipt { send_id, msg_id: 0 });
    let sender = Sender { raw_addr: None, connid: Some(mock.addr().connid + 1) };
    mock.exchange_bytes(&encode(&Header { body, sender }));
    assert!(mock.rig.done[0].is_empty());
    mock.exchange(body, &[]);
    mock.rig.expect(0, 9, 1);

    mock.rig.send(0, 9, MockPeer::msg().delivery_complete(), 2);
    mock.exchange(body, &[]);
    assert_eq!((mock.rig.done[0].len(), mock.bad_packets()), (0, 2));
}

#[test]
fn bytes_outside_a_message_fail_its_receive() {
    for request in [medium(0, 20, 11), medium(0, 20, u64::MAX), medium(0, 0, 0), long(0, 9, 0)] {
        for is_expected in [false, true] {
            let mut mock = MockPeer::after_handshake();
            let mut recv = Some(|mock: &mut MockPeer| mock.rig.recv(0, 99, Match::untagged(), 1));
            recv.take_if(|_| is_expected).into_iter().for_each(|recv| recv(&mut mock));
            mock.exchange(request, &[1; 10]);
            recv.into_iter().for_each(|recv| recv(&mut mock));
            expect_blame(&mut mock, 1);
        }
    }
}

#[test]
fn bytes_outside_a_grant_fail_the_receive() {
    for (offset, claimed) in [(WINDOW as u64 - 9, 10), (u64::MAX, 10), (0, 11), (0, u64::MAX)] {
        let mut mock = MockPeer::after_handshake();
        mock.rig.recv(0, LONG, Match::untagged(), 1);
        let Body::Cts(cts) = only(&mock.exchange(long(0, LONG as u64, 0), &[])) else { panic!() };
        mock.exchange(data(cts.recv_id, offset, claimed), &[1; 10]);
        expect_blame(&mut mock, 1);
    }
}

#[test]
fn an_empty_grant_fails_the_send() {
    let mut mock = MockPeer::after_handshake();
    mock.rig.send(0, LONG, MockPeer::msg(), 1);
    let id = send_id(only(&mock.listen())).unwrap();
    mock.exchange(cts(id, 0, 0), &[]);
    expect_blame(&mut mock, 1);
}

#[test]
fn an_empty_fetch_ends_when_its_sender_has_failed() {
    let mut mock = MockPeer::after_handshake();
    let source = Default::default();
    mock.exchange(
        rtm(
            0,
            Transfer::LongRead { msg_length: 0, send_id: 0, source, runt: None, confirms: false },
        ),
        &[],
    );
    mock.exchange(medium(1, 0, 0), &[1]);
    for context in [1, 2] {
        mock.rig.recv(0, 9, Match::untagged(), context);
        assert_eq!(mock.rig.fault(0, context), Fault::BAD_RESPONSE);
    }
    mock.rig.finish();
}

/// A packet that is nearly right, since one that is far off gets no further than the parser.
fn forge(rng: &mut Rng, mock: &MockPeer, ids: &[u32], msg_id: u32) -> Vec<u8> {
    let payload = vec![1; rng.choice([0, 1, 50, 50, 50]).unwrap()];
    let (id, msg_id) = (*rng.choice(ids).unwrap(), (msg_id + rng.u32(..3)).wrapping_sub(1));
    let len = rng.choice([0, 50, 100, 100, 100, 150, 150, 5000, u64::MAX]).unwrap();
    let offset = if rng.u8(..30) == 0 { len } else { 50 * rng.u64(..2) };
    let body = match rng.u8(..8) {
        0 => eager(msg_id),
        1 => rtm(msg_id, Transfer::Eager { receipt: Some(id) }),
        2 => medium(msg_id, len, offset),
        3 => long(msg_id, len, id),
        4 => cts(id, id, len),
        5 => Body::Receipt(Receipt { send_id: id, msg_id }),
        _ => data(id, offset, payload.len() as u64),
    };
    let mut packet = mock.packet(body, &payload);
    if rng.u8(..10) == 0 {
        let at = rng.usize(..packet.len());
        packet[at] ^= 1 << rng.u8(..8);
    }
    packet
}

#[test]
fn random_packets_never_panic_overrun_or_complete_twice() {
    for_each_seed(150, |seed| {
        let (mut rng, mut mock) = (Rng::with_seed(seed), MockPeer::after_handshake());
        let (mut ids, mut guards) = (vec![0], Vec::new());
        for context in 1..80 {
            if rng.u8(..4) == 0 {
                let mut before = mock.rig.buf(0, &[0xee; 300]);
                let mut buf = before.split_off(100).unwrap();
                guards.extend([before, buf.split_off(rng.usize(..=120)).unwrap()]);
                mock.rig.eps[0].recv(buf, Match::untagged(), context).unwrap();
            } else if rng.u8(..8) == 0 {
                let len = rng.choice([EAGER, MEDIUM, LONG]).unwrap();
                mock.rig.send(0, len, MockPeer::msg().delivery_complete(), context);
            }
            let packet =
                forge(&mut rng, &mock, &ids[ids.len().saturating_sub(4)..], context as u32 / 12);
            ids.extend(mock.exchange_bytes(&packet).iter().filter_map(|(header, _)| {
                match header.body {
                    Body::Cts(cts) => Some(cts.recv_id),
                    body => send_id(body),
                }
            }));
        }
        assert!(guards.iter().all(|guard| guard.iter().all(|&byte| byte == 0xee)));
        // A second completion would find no buffer, and so have context 0.
        assert!(mock.rig.done[0].iter().all(|done| done.context != 0));
        assert_eq!(mock.rig.net.violations(), [""; 0]);
    });
}
