//! Sends and receives.

use std::thread;
use std::time::Duration;

use efa_core::*;

use crate::rig::*;

#[test]
fn a_message_brings_its_bytes_data_and_source() {
    for (mut a, mut b) in pairs_of_both_kinds() {
        let most = a.ep.limits().max_msg_size;
        for (len, data) in [(0, None), (0, Some(0)), (33, Some(0x8102_0304)), (most, Some(1))] {
            let msg = data.map_or(a.to_peer(), |data| a.to_peer().data(data));
            a.post(|a| Ok(a.ep.send(a.buf(&pattern(1, len)), msg, 5)?));
            b.ep.recv(b.buf(&vec![0; most]), 6).unwrap();
            let (got, sent) = (b.next(Some(&mut a)), a.next(Some(&mut b)));
            assert_eq!((got.context, got.len, got.data, got.source), (6, len, data, Some(b.peer)));
            assert_eq!(got.into_buf().unwrap()[..len], pattern(1, len));
            assert_eq!((sent.context, sent.flags), (5, Flags::MSG | Flags::SEND));
            sent.result.unwrap();
        }
        let refused = a.ep.send(a.buf(&pattern(1, most + 1)), a.to_peer(), 0).unwrap_err();
        assert!(matches!(refused.error, Error::TooLong { limit, .. } if limit == most));
        assert!(matches!(a.ep.inject(b"", a.to_peer().tag(1)), Err(Error::Unsupported(_))));
        assert!(matches!(a.ep.inject(b"", Msg::to(FiAddr(9))), Err(Error::Invalid(_))));
    }
}

#[test]
fn a_prefix_is_not_sent_and_is_left_as_it_was() {
    const PREFIX: usize = DirectLimits::PREFIX_SIZE;
    let mut attr = attr(QpKind::Datagram);
    attr.has_prefix = true;
    for (mut a, mut b) in pairs(&attr) {
        for len in [0, 9, a.ep.limits().max_msg_size] {
            let sent = pattern(2, PREFIX + len);
            b.ep.recv(b.buf(&vec![7; PREFIX + len]), 0).unwrap();
            a.post(|a| Ok(a.ep.send(a.buf(&sent), a.to_peer(), 0)?));
            let got = b.next(Some(&mut a));
            assert_eq!(got.len, PREFIX + len);
            assert_eq!(got.into_buf().unwrap()[..], [&[7; PREFIX], &sent[PREFIX..]].concat());
        }
        assert!(matches!(a.ep.inject(&[0; PREFIX - 1], a.to_peer()), Err(Error::Invalid(_))));
    }
}

#[test]
fn a_receive_may_be_too_short_or_cancelled_and_both_are_counted() {
    for (mut a, mut b) in pairs_of_both_kinds().filter(|(a, _)| !a.is_zero_copy()) {
        let cntr = Cntr::open();
        b.ep.bind_cntr(&cntr, Flags::RECV).unwrap();
        (1..=3).for_each(|context| b.ep.recv(b.buf(&[0; 4]), context).unwrap());
        assert!(b.ep.cancel(1) && !b.ep.cancel(1));
        assert!(matches!(b.next(None).result, Err(Error::Canceled)));
        a.post(|a| a.ep.inject(b"too long", a.to_peer()));
        let got = b.next(Some(&mut a));
        assert!(matches!((got.context, got.result), (2, Err(Error::Truncated { overflow: 4 }))));
        a.post(|a| a.ep.inject(b"fits", a.to_peer()));
        assert_eq!(b.next(Some(&mut a)).into_buf().unwrap()[..], *b"fits");
        assert_eq!((cntr.value(), cntr.errors(), a.done.len()), (1, 2, 0));
    }
}

#[test]
fn the_source_follows_the_address_vector() {
    for (mut a, mut b) in pairs_of_both_kinds() {
        let mut source = |b: &mut Node| {
            a.post(|a| a.ep.inject(b"x", a.to_peer()));
            b.ep.recv(b.buf(&[0]), 0).unwrap();
            b.next(Some(&mut a)).source
        };
        assert_eq!([source(&mut b), source(&mut b)], [Some(FiAddr(0)); 2]);
        let addr = b.ep.av().lookup(b.peer).unwrap();
        b.ep.av().remove(b.peer).unwrap();
        assert_eq!(b.ep.av().insert(b.ep.addr()).unwrap(), FiAddr(0));
        assert_eq!(source(&mut b), None);
        b.ep.av().insert(addr).unwrap();
        assert_eq!(source(&mut b), Some(FiAddr(1)));
    }
}

#[test]
fn a_reused_index_leads_to_its_new_peer() {
    for (mut a, mut b) in pairs_of_both_kinds() {
        a.post(|a| a.ep.inject(b"old", a.to_peer()));
        a.ep.av().remove(a.peer).unwrap();
        assert_eq!(a.ep.av().insert(a.ep.addr()).unwrap(), a.peer);
        a.post(|a| a.ep.inject(b"new", a.to_peer()));
        [&mut a, &mut b].into_iter().for_each(|node| node.ep.recv(node.buf(&[0; 3]), 0).unwrap());
        assert_eq!(b.next(Some(&mut a)).into_buf().unwrap()[..], *b"old");
        assert_eq!(a.next(Some(&mut b)).into_buf().unwrap()[..], *b"new");
    }
}

/// Sends numbered messages to a peer that polls but posts nothing, until `most` are accepted or no
/// more are. Returns how many were.
fn flood(a: &mut Node, b: &mut Node, most: u32) -> u32 {
    let (mut sent, mut refusals) = (0, 0);
    while sent < most && refusals < 300 {
        match a.ep.inject(&sent.to_le_bytes(), a.to_peer()) {
            Ok(()) => (sent, refusals) = (sent + 1, 0),
            Err(Error::Again) => refusals += 1,
            Err(error) => panic!("{error}"),
        }
        a.pump();
        b.pump();
    }
    sent
}

#[test]
fn a_receiver_without_receives_holds_its_sender_back_and_loses_nothing() {
    for (mut a, mut b) in pairs(&attr(QpKind::Reliable)) {
        let sent = flood(&mut a, &mut b, 20_000);
        assert!(sent < 20_000, "the receiver keeps all that it is sent");
        a.ep.recv(a.buf(&[0; 17]), 0).unwrap();
        b.post(|b| Ok(b.ep.send(b.buf(b"it can still send"), b.to_peer(), 0)?));
        b.next(Some(&mut a)).result.unwrap();
        a.next(Some(&mut b)).result.unwrap();
        let mut buf = Some(b.buf(&[0; 4]));
        let mut receive = |_| {
            b.ep.recv(buf.take().unwrap(), 0).unwrap();
            let got = buf.insert(b.next(Some(&mut a)).into_buf().unwrap());
            u32::from_le_bytes(got[..].try_into().unwrap())
        };
        let mut received: Vec<_> = (0..sent).map(&mut receive).collect();
        received.sort_unstable();
        assert!(received.into_iter().eq(0..sent) && a.done.is_empty());
    }
}

#[test]
fn datagrams_that_nobody_receives_are_dropped() {
    let (mut a, mut b) = pair(&domains()[0], &attr(QpKind::Datagram));
    assert_eq!(flood(&mut a, &mut b, 2000), 2000);
    (0..100).for_each(|_| b.pump());
    (0..2000).for_each(|_| b.ep.recv(b.buf(&[0; 4]), 0).unwrap());
    assert_eq!(std::iter::from_fn(|| b.ep.poll()).count(), 256);
}

#[test]
fn a_send_to_a_closed_peer_fails_in_its_completion() {
    for (mut a, b) in pairs(&attr(QpKind::Reliable)) {
        let addr = b.ep.addr();
        drop(b);
        a.post(|a| a.ep.inject(b"x", a.to_peer()));
        assert!(matches!(a.next(None).result, Err(Error::Peer(error)) if error.peer == addr));
    }
}

#[test]
fn closing_delivers_what_was_injected() {
    for (mut a, mut b) in pairs(&attr(QpKind::Reliable)) {
        // An adapter takes a message only for a receive.
        let recv = |b: &mut Node| b.ep.recv(b.buf(&[0; 4]), 0).unwrap();
        let is_early = b.is_zero_copy().then(|| recv(&mut b)).is_some();
        a.post(|a| a.ep.inject(b"last", a.to_peer().more()));
        drop(a);
        if !is_early {
            recv(&mut b);
        }
        assert_eq!(b.next(None).into_buf().unwrap()[..], *b"last");
    }
}

#[test]
fn a_message_wakes_a_sleeping_queue() {
    let mut attr = attr(QpKind::Reliable);
    attr.may_sleep = true;
    let (mut a, mut b) = pair(&own_domains(), &attr);
    b.ep.recv(b.buf(&[0; 4]), 0).unwrap();
    let mut cq = Cq::open_with(&Waiter::construct().unwrap());
    cq.bind(b.ep, Side::Both);
    thread::scope(|scope| {
        scope.spawn(|| {
            thread::sleep(Duration::from_millis(20));
            a.post(|a| Ok(a.ep.send(a.buf(b"wake"), a.to_peer(), 0)?));
            a.next(None).result.unwrap();
        });
        assert_eq!(cq.wait(DEADLINE).unwrap().into_buf().unwrap()[..], *b"wake");
    });
}
