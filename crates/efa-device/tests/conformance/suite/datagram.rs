//! Datagram queue pairs. These checks never outrun the posted receives, so nothing is lost.

use super::default_attr;
use super::node::{Job, Node};
use super::rig::{Rig, assert_received, pattern, quiesce};
use super::sleep::wake_a_reader;
use efa_device::{Access, Fault, QpAttr, QpKind};

fn datagram() -> QpAttr {
    default_attr().kind(QpKind::Datagram).tx_depth(16).rx_depth(64)
}

/// Every length arrives without the device's own header, and one byte more is refused.
pub fn datagrams_arrive_intact(rig: &Rig) {
    let (mut a, mut b) = rig.pair(&datagram());
    let most = a.caps.packet_size;
    let sent: Vec<_> = (0..300).chain(most - 50..=most).map(|len| pattern(len, len)).collect();
    for batch in sent.chunks(40) {
        batch.iter().for_each(|bytes| _ = a.send(0, bytes));
        quiesce(&mut [&mut a, &mut b]);
    }
    let token = a.send(0, &pattern(0, most + 1));
    quiesce(&mut [&mut a, &mut b]);
    assert_eq!(a.results[&token], Err(Fault::TOO_LONG));
    assert_received(&b, &sent);
}

/// A datagram names its sender, with a route back and without one.
pub fn datagrams_name_their_sender(rig: &Rig) {
    let (mut a, mut b) = rig.pair(&datagram());
    a.send(0, b"no route");
    quiesce(&mut [&mut a, &mut b]);
    b.connect(&a.addr());
    a.send(0, b"routed");
    b.send(0, b"reply");
    quiesce(&mut [&mut a, &mut b]);
    let from_a = [&b"no route"[..], b"routed"].map(|bytes| (a.as_sender(), bytes.to_vec()));
    assert_eq!(b.log.packets, from_a);
    assert_eq!(a.log.packets, [(b.as_sender(), b"reply".to_vec())]);
}

/// Registered memory follows the head, even if it is empty, where the device takes tails.
pub fn datagrams_take_tails(rig: &Rig) {
    let device = rig.device();
    let (mut a, mut b) = (Node::construct(&*device, &datagram()), rig.node(&datagram()));
    a.connect(&b.addr());
    let mut sent = Vec::new();
    for (head, tail) in [(8, 0), (8, 500), (0, 300)] {
        let (head, tail) = (pattern(1, head), pattern(2, tail));
        let sge = a.buffer(&*device, &tail, Access::empty()).sge(0..tail.len());
        sent.extend((!a.caps.finished_once_posted).then(|| [&head[..], &tail].concat()));
        a.submit(0, Job::Send { head, tail: Some(sge) });
    }
    quiesce(&mut [&mut a, &mut b]);
    assert_received(&b, &sent);
}

/// A datagram wakes a sleeping reader, as other packets do.
pub fn datagrams_wake_a_reader(rig: &Rig) {
    wake_a_reader(rig, &datagram());
}

/// A datagram carries immediate data, as other packets do.
pub fn datagrams_take_immediates(rig: &Rig) {
    super::packets::send_immediates(rig, &datagram());
}
