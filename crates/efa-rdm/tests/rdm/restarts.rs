//! Message ids with the C provider, when either end removes the other's address.

use efa_rdm::wire::*;
use efa_rdm::{FiAddr, Match};

use crate::mock_peer::{MockPeer, Packet, eager, only};
use crate::rig::*;

fn hello(features: Features) -> Body {
    Body::Handshake(Handshake {
        features: features | Features::DELIVERY_COMPLETE,
        ..Handshake::default()
    })
}

/// One message has gone each way.
fn open(features: Features) -> MockPeer {
    let mut mock = MockPeer::open();
    mock.exchange(hello(features), &[]);
    receive(&mut mock, 0);
    assert_eq!(only(&inject(&mut mock)), eager(0));
    mock
}

#[track_caller]
fn receive(mock: &mut MockPeer, msg_id: u32) -> Vec<Packet> {
    mock.rig.recv(0, EAGER, Match::untagged(), 1);
    let answers = mock.exchange(eager(msg_id), &pattern(1, EAGER));
    assert_eq!(mock.rig.expect(0, EAGER, 1), Some(FiAddr(1)));
    answers
}

fn inject(mock: &mut MockPeer) -> Vec<Packet> {
    mock.rig.eps[0].inject(b"", MockPeer::msg()).unwrap();
    mock.listen()
}

fn insert_again(mock: &MockPeer) {
    let av = mock.rig.eps[0].av();
    av.remove(FiAddr(1)).unwrap();
    av.insert(mock.addr()).unwrap();
}

#[track_caller]
fn receipt_for(query: &[Packet]) -> Body {
    let Body::Rtw(Rtw { transfer: WriteTransfer::Eager { receipt: Some(send_id) }, .. }) =
        only(query)
    else {
        panic!("{query:?}")
    };
    Body::Receipt(Receipt { send_id, msg_id: 0 })
}

#[test]
fn with_efa_rs_ids_go_on_after_a_removal() {
    let mut mock = open(Features::RMA_ERROR);
    insert_again(&mock);
    assert_eq!(only(&inject(&mut mock)), eager(1));
    receive(&mut mock, 1);
}

#[test]
fn ids_go_on_if_only_this_end_has_removed_the_other() {
    let mut mock = open(Features::empty());
    insert_again(&mock);
    let mut packets = inject(&mut mock);
    for _ in 0..2 {
        packets = mock.exchange(receipt_for(&packets), &[]);
    }
    assert_eq!(only(&packets), eager(1));
    receive(&mut mock, 1);
    assert_eq!(mock.bad_packets(), 0);
}

/// As in upstream's `fi_av_xfer`.
#[test]
fn ids_start_again_if_both_ends_have() {
    for receives_first in [false, true] {
        let mut mock = open(Features::empty());
        insert_again(&mock);
        if receives_first {
            receive(&mut mock, 0);
        }
        receipt_for(&inject(&mut mock));
        let packets = mock.exchange(hello(Features::empty()), &[]);
        assert!(packets.iter().any(|packet| packet.0.body == eager(0)), "{packets:?}");
        receive(&mut mock, receives_first.into());
    }
}

#[test]
fn a_message_is_received_from_a_peer_that_alone_has_removed_us() {
    let mut mock = open(Features::empty());
    (1..5).chain(0..3).for_each(|msg_id| _ = receive(&mut mock, msg_id));
    assert_eq!(mock.bad_packets(), 0);
}
