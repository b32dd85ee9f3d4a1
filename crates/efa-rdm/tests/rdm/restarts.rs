//! Message ids with the C provider, when either end removes the other's address.

use efa_rdm::wire::*;
use efa_rdm::{FiAddr, Match};

use crate::puppet::{Packet, Puppet, eager, only};
use crate::rig::*;

fn hello(features: Features) -> Body {
    Body::Handshake(Handshake {
        features: features | Features::DELIVERY_COMPLETE,
        ..Handshake::default()
    })
}

/// One message has gone each way.
fn open(features: Features) -> Puppet {
    let mut puppet = Puppet::open();
    puppet.say(hello(features), &[]);
    receive(&mut puppet, 0);
    assert_eq!(only(&inject(&mut puppet)), eager(0));
    puppet
}

#[track_caller]
fn receive(puppet: &mut Puppet, msg_id: u32) -> Vec<Packet> {
    puppet.rig.recv(0, EAGER, Match::untagged(), 1);
    let answers = puppet.say(eager(msg_id), &pattern(1, EAGER));
    assert_eq!(puppet.rig.expect(0, EAGER, 1), Some(FiAddr(1)));
    answers
}

fn inject(puppet: &mut Puppet) -> Vec<Packet> {
    puppet.rig.eps[0].inject(b"", Puppet::msg()).unwrap();
    puppet.listen()
}

fn insert_again(puppet: &Puppet) {
    let av = puppet.rig.eps[0].av();
    av.remove(FiAddr(1)).unwrap();
    av.insert(puppet.addr()).unwrap();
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
    let mut puppet = open(Features::RMA_ERROR);
    insert_again(&puppet);
    assert_eq!(only(&inject(&mut puppet)), eager(1));
    receive(&mut puppet, 1);
}

#[test]
fn ids_go_on_if_only_this_end_has_removed_the_other() {
    let mut puppet = open(Features::empty());
    insert_again(&puppet);
    let mut packets = inject(&mut puppet);
    for _ in 0..2 {
        packets = puppet.say(receipt_for(&packets), &[]);
    }
    assert_eq!(only(&packets), eager(1));
    receive(&mut puppet, 1);
    assert_eq!(puppet.bad_packets(), 0);
}

/// As in upstream's `fi_av_xfer`.
#[test]
fn ids_start_again_if_both_ends_have() {
    for receives_first in [false, true] {
        let mut puppet = open(Features::empty());
        insert_again(&puppet);
        if receives_first {
            receive(&mut puppet, 0);
        }
        receipt_for(&inject(&mut puppet));
        let packets = puppet.say(hello(Features::empty()), &[]);
        assert!(packets.iter().any(|packet| packet.0.body == eager(0)), "{packets:?}");
        receive(&mut puppet, receives_first.into());
    }
}

#[test]
fn a_message_is_received_from_a_peer_that_alone_has_removed_us() {
    let mut puppet = open(Features::empty());
    (1..5).chain(0..3).for_each(|msg_id| _ = receive(&mut puppet, msg_id));
    assert_eq!(puppet.bad_packets(), 0);
}
