//! Reads and writes.

use efa_core::*;

use crate::rig::*;

const LEN: usize = 30_000;

fn window(node: &Node) -> Window {
    let access = Access::REMOTE_READ | Access::REMOTE_WRITE;
    Window::open(&node.domain, node.buf(&[0; LEN]), access).unwrap()
}

fn content(window: &Window) -> Vec<u8> {
    let mut bytes = vec![0; LEN];
    window.read(0, &mut bytes).unwrap();
    bytes
}

fn pairs_with_rma() -> impl Iterator<Item = (Node, Node)> {
    let mut pairs: Vec<_> = pairs(&attr(QpKind::Reliable)).collect();
    pairs.retain(|(a, _)| a.ep.limits().max_rma_size > 0);
    assert!(!pairs.is_empty());
    pairs.into_iter()
}

#[test]
fn only_a_reliable_endpoint_on_a_device_with_rdma_has_them() {
    for kind in [QpKind::Reliable, QpKind::Datagram] {
        for (mut a, b) in pairs(&attr(kind)) {
            let caps = a.domain.device().attr().caps;
            let is_offered = kind == QpKind::Reliable && caps.rdma_read && caps.rdma_write;
            assert_eq!(a.ep.limits().max_rma_size > 0, is_offered);
            let window = window(&b);
            let result = a.ep.read(a.buf(&[0; LEN]), window.iov(), a.to_peer(), 0);
            let error = result.err().map(|refused| refused.error);
            assert_eq!(matches!(error, Some(Error::Unsupported(_))), !is_offered);
            drop(a);
        }
    }
}

#[test]
fn a_target_that_never_polls_is_written_and_read() {
    for (mut a, b) in pairs_with_rma() {
        let window = window(&b);
        for len in [0, 1, LEN] {
            let range = window.iov().slice(0..len).unwrap();
            a.post(|a| Ok(a.ep.write(a.buf(&pattern(len, len)), range, a.to_peer(), 1)?));
            let done = a.next(None);
            assert!(done.flags == Flags::RMA | Flags::WRITE && done.result.is_ok());
            assert_eq!(content(&window)[..len], pattern(len, len));
            a.post(|a| Ok(a.ep.read(a.buf(&vec![0; len]), range, a.to_peer(), 2)?));
            let done = a.next(None);
            assert_eq!((done.context, done.flags), (2, Flags::RMA | Flags::READ));
            assert_eq!(done.into_buf().unwrap()[..], pattern(len, len));
        }
    }
}

#[test]
fn an_address_that_was_inserted_before_the_endpoint_opened_has_a_handle_too() {
    let [domain, target] = &domains()[1];
    let (mut a, av) = (Node::new(domain, &attr(QpKind::Reliable)), Av::open(target));
    let known = av.insert(a.ep.addr()).unwrap();
    let b = DirectEp::open(&av, &DirectAttr::default()).unwrap();
    let window = Window::open(target, Buf::new(target, 8).unwrap(), Access::REMOTE_READ).unwrap();
    a.peer = a.ep.av().insert(b.addr()).unwrap();
    let mut read = || {
        a.post(|a| Ok(a.ep.read(a.buf(&[0; 8]), window.iov(), a.to_peer(), 0)?));
        a.next(None).result
    };
    read().unwrap();
    av.remove(known).unwrap();
    assert!(matches!(read(), Err(Error::Peer(error)) if error.fault == Fault::UNKNOWN_TO_PEER));
}

#[test]
fn data_follows_all_the_pieces_of_a_write_and_uses_up_no_receive() {
    for (mut a, mut b) in pairs_with_rma() {
        let (window, bytes) = (window(&b), pattern(3, LEN));
        let ranges = [10_000..LEN, 0..10_000].map(|range| window.iov().slice(range).unwrap());
        b.ep.recv(b.buf(&[0; 8]), 9).unwrap();
        // Those of another domain have no descriptor here.
        let parts = |a: &Node| vec![a.buf(&bytes[..7]), a.buf(&[]), b.buf(&bytes[7..])];
        a.post(|a| Ok(a.ep.write(parts(a), ranges, a.to_peer().data(77), 0)?));
        let got = b.next(Some(&mut a));
        assert_eq!((got.context, got.data, got.source), (0, Some(77), Some(b.peer)));
        assert_eq!(got.flags, Flags::RMA | Flags::REMOTE_WRITE | Flags::REMOTE_CQ_DATA);
        assert_eq!(content(&window), [&bytes[20_000..], &bytes[..20_000]].concat());
        a.next(None).result.unwrap();
        a.post(|a| Ok(a.ep.read(b.buf(&[0; LEN]), ranges, a.to_peer(), 0)?));
        assert_eq!(a.next(None).into_buf().unwrap()[..], bytes);
        assert!(a.ep.poll().is_none());
        a.post(|a| a.ep.inject(b"x", a.to_peer()));
        assert_eq!(b.next(Some(&mut a)).context, 9);
    }
}

#[test]
fn a_short_write_is_gathered_into_one_request() {
    for (mut a, mut b) in pairs_with_rma() {
        let window = window(&b);
        let range = window.iov().slice(1..6).unwrap();
        let parts = |a: &Node| vec![a.buf(b"he"), a.buf(b"llo")];
        a.post(|a| Ok(a.ep.write(parts(a), range, a.to_peer().data(1), 0)?));
        assert_eq!(b.next(Some(&mut a)).len, 5);
        assert_eq!(content(&window)[..7], *b"\0hello\0");
    }
}

#[test]
fn a_bad_range_fails_its_operation_once() {
    for (mut a, b) in pairs_with_rma() {
        let window = window(&b);
        let good = window.iov().slice(0..4).unwrap();
        let bad = RmaIov { addr: good.addr + LEN as u64, ..good };
        for ranges in [[bad, good], [good, bad]] {
            a.post(|a| Ok(a.ep.read(a.buf(&[0; 8]), ranges, a.to_peer(), 0)?));
            let result = a.next(None).result;
            assert!(matches!(result, Err(Error::Peer(it)) if it.fault == Fault::BAD_REMOTE_KEY));
        }
        let refused = a.ep.write(a.buf(&[0; 5]), good, a.to_peer(), 0).unwrap_err();
        assert!(matches!(refused.error, Error::Invalid(_)) && a.ep.poll().is_none());
    }
}

#[test]
fn an_injected_write_completes_only_at_its_target() {
    for (mut a, mut b) in pairs_with_rma() {
        let window = window(&b);
        let range = window.iov().slice(1..6).unwrap();
        a.post(|a| a.ep.inject_write(&Vec::from(b"hello"), range, a.to_peer().data(7)));
        assert_eq!(b.next(Some(&mut a)).data, Some(7));
        assert_eq!(content(&window)[..7], *b"\0hello\0");
        assert!(a.ep.poll().is_none());
    }
}

#[test]
fn a_write_with_data_can_be_made_to_take_a_receive_and_then_waits_for_one() {
    let mut attr = attr(QpKind::Reliable);
    attr.writes_take_recv = true;
    let (mut a, mut b) = pair(&domains()[1], &attr);
    let window = window(&b);
    b.ep.recv(b.buf(b"kept"), 1).unwrap();
    for data in [1, 2] {
        let range = window.iov().slice(0..3).unwrap();
        a.post(|a| Ok(a.ep.write(a.buf(b"new"), range, a.to_peer().data(data), 0)?));
        a.next(Some(&mut b)).result.unwrap();
    }
    b.pump();
    assert_eq!(b.done.len(), 1);
    b.ep.recv(b.buf(b"kept"), 2).unwrap();
    for number in [1, 2] {
        let got = b.next(None);
        assert_eq!((got.context, got.data, got.len), (number, Some(number), 3));
        assert_eq!(got.into_buf().unwrap()[..], *b"kept");
    }
}
