//! Accesses that a target must refuse, and who hears of it.

use efa_rdm::wire::{Body, Features, Handshake, RmaIovs, Rtr, Rtw, WriteTransfer};
use efa_rdm::*;

use crate::mock_peer::{MockPeer, only};
use crate::rig::*;
use crate::rma::{GENERATIONS, open};

const REFUSED: Fault = Fault::BAD_REMOTE_KEY;

/// Ways to name `len` bytes wrongly, with the windows that must stay as they are.
fn wrong_ranges(rig: &Rig, len: usize, access: Access) -> (Vec<RmaIov>, [Window; 2]) {
    let windows = [access, BOTH - access].map(|access| rig.window(1, &pattern(9, len), access));
    let (good, closed) = (windows[0].iov(), rig.window(1, &pattern(9, len), access).iov());
    let ranges = vec![
        RmaIov { key: good.key ^ 1 << 20, ..good },
        RmaIov { key: good.key ^ 1 << 40, ..good },
        RmaIov { addr: good.addr - 8, ..good },
        RmaIov { addr: good.addr + 8, ..good },
        RmaIov { addr: u64::MAX - 7, ..good },
        windows[1].iov(),
        closed,
    ];
    (ranges, windows)
}

fn events(rig: &mut Rig, at: usize) -> EventQueue {
    let eq = EventQueue::open();
    rig.eps[at].bind_eq(&eq, 77);
    eq
}

#[track_caller]
fn expect_event(eq: &EventQueue, peer: Addr) {
    let event = eq.poll();
    let Some(Event::Failure { context: 77, error: Error::Peer(error) }) = &event else {
        panic!("{event:?}")
    };
    assert_eq!((error.fault, error.peer.id()), (REFUSED, peer.id()));
}

#[test]
fn an_initiator_that_waits_gets_an_error_and_both_go_on() {
    type Post = fn(&mut Ep, Buf, RmaIov) -> Result<(), Error>;
    let (read, write) = (Access::REMOTE_READ, Access::REMOTE_WRITE);
    let operations: [(usize, Access, Post); 7] = [
        (8, read, |ep, buf, iov| Ok(ep.read(buf, iov, to(1), 1)?)),
        (LONG, read, |ep, buf, iov| Ok(ep.read(buf, iov, to(1), 1)?)),
        (8, write, |ep, buf, iov| Ok(ep.write(buf, iov, to(1).delivery_complete(), 1)?)),
        (MEDIUM, write, |ep, buf, iov| Ok(ep.write(buf, iov, to(1).data(5), 1)?)),
        (LONG, write, |ep, buf, iov| Ok(ep.write(buf, iov, to(1), 1)?)),
        (8, write, |ep, _, iov| {
            ep.atomic(AtomicOp::Sum, &[1_u64], iov, to(1).delivery_complete(), 1)
        }),
        (8, write, |ep, buf, iov| {
            Ok(ep.fetch_atomic(AtomicOp::Sum, &[1_u64], buf, iov, to(1), 1)?)
        }),
    ];
    for generation in GENERATIONS {
        let mut rig = open(generation);
        let eq = events(&mut rig, 1);
        for (len, access, post) in operations {
            let (ranges, windows) = wrong_ranges(&rig, len, access);
            for range in ranges {
                let buf = rig.buf(0, &vec![1; len]);
                post(&mut rig.eps[0], buf, range).unwrap();
                assert_eq!(rig.fault(0, 1), REFUSED, "{generation:?} {len} {range:?}");
            }
            rig.transfer(0, 1, MEDIUM, to(1));
            rig.finish();
            assert!(windows.iter().all(|window| content(window) == pattern(9, len)));
        }
        assert!(eq.is_empty());
    }
}

#[test]
fn a_first_contact_gets_its_error_too() {
    let mut rig = Rig::open(2);
    let buf = rig.buf(0, &[0; 8]);
    rig.eps[0].read(buf, RmaIov { addr: 8, len: 8, key: 1 }, to(1), 1).unwrap();
    assert_eq!(rig.fault(0, 1), REFUSED);
    rig.finish();
}

#[test]
fn the_target_gets_an_event_if_the_initiator_waits_for_nothing() {
    let mut rig = open(GENERATIONS[0]);
    let (eq, (ranges, windows)) =
        (events(&mut rig, 1), wrong_ranges(&rig, 8, Access::REMOTE_WRITE));
    for range in ranges {
        rig.eps[0].inject_write(&[1; 8], range, to(1).data(5)).unwrap();
        rig.eps[0].atomic(AtomicOp::Write, &[1_u64], range, to(1), 1).unwrap();
        rig.completion(0, 1).result.unwrap();
        rig.finish();
        (0..2).for_each(|_| expect_event(&eq, rig.eps[0].addr()));
    }
    assert!(eq.is_empty() && windows.iter().all(|window| content(window) == pattern(9, 8)));
}

#[test]
fn one_bad_range_of_several_leaves_the_others_alone() {
    let mut rig = open(GENERATIONS[0]);
    let window = rig.window(1, &[0; 8], BOTH);
    let (ranges, buf) = ([window.iov(), RmaIov { key: 1, ..window.iov() }], rig.buf(0, &[1; 16]));
    rig.eps[0].write(buf, ranges, to(1).delivery_complete(), 1).unwrap();
    assert_eq!((rig.fault(0, 1), content(&window)), (REFUSED, vec![0; 8]));
}

#[test]
fn a_window_that_closes_in_the_middle_fails_the_operation_and_is_touched_no_more() {
    for (is_read, steps) in
        [false, true].into_iter().flat_map(|is_read| (0..6).map(move |n| (is_read, n)))
    {
        let mut rig = open(GENERATIONS[0]);
        let (window, buf) = (rig.window(1, &[2; 4 * LONG], BOTH), rig.buf(0, &[1; 4 * LONG]));
        let (ep, iov) = (&mut rig.eps[0], window.iov());
        if is_read { ep.read(buf, iov, to(1), 1) } else { ep.write(buf, iov, to(1), 1) }.unwrap();
        rig.steps(steps);
        let closed = window.close();
        let before = closed.to_vec();
        assert_eq!(rig.fault(0, 1), REFUSED);
        rig.finish();
        assert!(closed[..] == before && rig.eps.iter().all(|ep| ep.usage().bad_packets == 0));
    }
}

#[test]
fn a_peer_without_our_addition_is_sent_no_error() {
    let mut mock = MockPeer::open();
    let features = Features::PEER_ERROR;
    only(&mock.exchange(Body::Handshake(Handshake { features, ..Handshake::default() }), &[]));
    let (eq, source) = (events(&mut mock.rig, 0), RmaIovs::one(RmaIov { addr: 8, len: 8, key: 1 }));
    let read =
        Rtr { source, msg_length: 8, recv_id: 1, recv_length: 8, is_long: false, cq_data: None };
    let write =
        Rtw { target: source, cq_data: None, transfer: WriteTransfer::Eager { receipt: Some(1) } };
    for body in [Body::Rtr(read), Body::Rtw(write)] {
        assert_eq!(mock.exchange(body, &[0; 8]), []);
        expect_event(&eq, mock.addr());
    }
    mock.rig.finish();
}
