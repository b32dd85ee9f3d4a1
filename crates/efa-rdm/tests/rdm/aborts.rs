//! One message that fails among others, and PEER_ERROR (section 4.10 of later documents).

use efa_device::sim::Verdict;
use efa_rdm::wire::{Body, PeerError};
use efa_rdm::*;

use crate::mock_peer::{MockPeer, eager, long, medium, only};
use crate::rig::*;

#[test]
fn the_second_of_three_messages_fails_alone() {
    // The message's length, the failing packet's type and number, and whether a receive matched.
    let cases = [
        (9, 65, 1, false),
        (MEDIUM, 67, 1, true),
        (MEDIUM, 67, 3, true),
        (LONG, 69, 1, false),
        (LONG, 4, 9, true),
    ];
    for (len, kind, nth, is_matched) in cases {
        let mut rig = Rig::open(2);
        let mut count = 0;
        rig.watch(move |seen| {
            count += i32::from(seen.kind == kind);
            if seen.kind == kind && count == nth {
                Verdict::Fail(Fault::BAD_LOCAL_KEY)
            } else {
                Verdict::Deliver
            }
        });
        rig.recv(1, len, Match::tag(2), 2);
        rig.send(0, EAGER, to(1), 1);
        rig.send(0, len, to(1).tag(2), 2);
        rig.send(0, LONG, to(1).data(3), 3);
        assert_eq!(rig.fault(0, 2), Fault::BAD_LOCAL_KEY);
        for (context, len) in [(1, EAGER), (3, LONG)] {
            rig.recv(1, len, Match::untagged(), context);
            [0, 1].into_iter().for_each(|at| _ = rig.expect(at, len, context));
        }
        if is_matched {
            assert_eq!(rig.fault(1, 2), Fault::ABORTED);
        } else {
            assert!(rig.eps[1].cancel(2));
            rig.completion(1, 2);
        }
        rig.finish();
    }
}

fn abort(op_id: u32, ref_kind: u32) -> Body {
    Body::PeerError(PeerError { op_id, ref_kind, prov_errno: 5 })
}

#[test]
fn an_aborted_message_that_nothing_has_matched_was_never_sent() {
    let mut mock = MockPeer::after_handshake();
    mock.exchange(eager(3), &pattern(3, 4));
    mock.exchange(medium(2, 20, 0), &[0; 10]);
    mock.exchange(abort(2, PeerError::MESSAGE), &[]);
    mock.exchange(abort(1, PeerError::SKIP), &[]);
    mock.exchange(medium(0, 20, 0), &[0; 10]);
    mock.exchange(abort(0, PeerError::MESSAGE), &[]);
    mock.rig.recv(0, 4, Match::untagged(), 3);
    mock.rig.expect(0, 4, 3);
    mock.rig.finish();
    assert_eq!(mock.bad_packets(), 0);
}

#[test]
fn an_abort_by_id_ends_that_send_or_that_receive() {
    let mut mock = MockPeer::after_handshake();
    mock.rig.recv(0, LONG, Match::untagged(), 1);
    let Body::Cts(cts) = only(&mock.exchange(long(0, LONG as u64, 7), &[])) else { panic!() };
    mock.rig.send(0, LONG, MockPeer::msg(), 2);
    let send_id = crate::mock_peer::send_id(only(&mock.listen())).unwrap();
    for (op_id, context) in [(cts.recv_id, 1), (send_id, 2)] {
        mock.exchange(abort(op_id, PeerError::OPERATION), &[]);
        assert_eq!(mock.rig.fault(0, context), Fault::ABORTED);
        assert!(mock.rig.done[0].is_empty());
    }
    mock.rig.finish();
}

#[test]
fn a_peer_that_cannot_be_told_gets_nothing_more() {
    let mut mock = MockPeer::after_handshake();
    let log = mock.rig.watch(|_| Verdict::Fail(Fault::BAD_LOCAL_KEY));
    for context in [1, 2] {
        mock.rig.send(0, EAGER, MockPeer::msg(), context);
        assert_eq!(mock.rig.fault(0, context), Fault::BAD_LOCAL_KEY);
    }
    assert_eq!(log.take().iter().map(|seen| seen.kind).collect::<Vec<_>>(), [64]);
}

#[test]
fn with_resource_management_off_a_refused_send_fails_and_the_next_arrives() {
    let attr = EpAttr::default().reports_rnr(true);
    let mut rig = Rig::open_as(2, 2, sim_attr(), &settings(), &attr);
    let mut refusals = 0..3;
    rig.watch(move |_| refusals.next().map_or(Verdict::Deliver, |_| Verdict::Refuse));
    rig.send(0, EAGER, to(1), 1);
    assert_eq!(rig.fault(0, 1), Fault::RNR);
    rig.transfer(0, 1, MEDIUM, to(1));
    rig.finish();
}

/// As in upstream's `fi_efa_rnr_read_cq_error`.
#[test]
fn with_resource_management_off_sends_to_a_stalled_peer_all_fail_and_it_then_recovers() {
    let attr = EpAttr::default().reports_rnr(true);
    let mut rig = Rig::open_as(2, 2, sim_attr(), &settings(), &attr);
    rig.transfer(0, 1, EAGER, to(1));
    rig.transfer(1, 0, EAGER, to(0));
    rig.watch(|_| Verdict::Refuse);
    for context in 0..20 {
        rig.send(0, EAGER, to(1), context);
        assert_eq!(rig.fault(0, context), Fault::RNR);
    }
    rig.watch(|_| Verdict::Deliver);
    rig.net.advance(std::time::Duration::from_secs(2));
    rig.steps(100);
    rig.transfer(0, 1, MEDIUM, to(1));
    rig.finish();
}
