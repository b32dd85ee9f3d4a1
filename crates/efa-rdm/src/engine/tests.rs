//! What the public API would take too long to reach.

use std::time::Duration;

use efa_core::{Desc, Domain, Fabric, Flags, Iov, Side};
use efa_device::sim::{SimAttr, SimNet};
use efa_device::{Origin, QpAttr, Sink};

use super::*;
use crate::wire::{Body, Header, Rtm, Sender, Transfer};
use crate::{Match, Msg};

#[test]
#[allow(unsafe_code)]
fn messages_stay_in_order_as_their_ids_wrap_around() {
    const COUNT: usize = 100;
    let first_id = u32::MAX - 50;
    let net = SimNet::open(SimAttr { max_delay: Duration::from_micros(50), ..SimAttr::default() });
    let fabric = Fabric::from_device(net.device(), Settings::default());
    let av = Av::open(&Domain::open(&fabric, None).unwrap());
    let mut port = Port::open(av.domain().device().clone(), &QpAttr::default(), false).unwrap();
    let mut engine = Engine::construct(&av, port.addr(), &EpAttr::default());
    let itself = av.insert(port.addr()).unwrap();
    let peer = engine.peers.resolve(itself).unwrap();
    (engine.peers[peer].next_send_id, engine.peers[peer].next_recv_id) = (first_id, first_id);

    static g_zeros: [u8; 20_000] = [0; _];
    for tag in 0..COUNT {
        // SAFETY: the bytes are static, and a send only reads them.
        let iov = unsafe { Iov::new(g_zeros.as_ptr(), tag % 2 * g_zeros.len(), Desc::NONE) };
        engine.send(&mut port, &[iov], Msg::to(itself).tag(tag as u64), 0).unwrap();
        engine.recv(&mut port, &[], Match::any_tag(), tag, Flags::COMPLETION).unwrap();
    }
    (0..1000).for_each(|_| engine.progress(&mut port));

    let done: Vec<_> = std::iter::from_fn(|| engine.completions.pop(Side::Rx)).collect();
    assert_eq!(done.len(), COUNT);
    assert!(done.iter().all(|entry| entry.tag == entry.context as u64));
    assert_eq!(
        (engine.peers[peer].next_recv_id, engine.usage()),
        (49, Usage { peers: 1, ..Usage::default() })
    );
}

#[test]
fn a_sender_that_the_adapter_cannot_name_is_known_by_its_raw_address() {
    let net = SimNet::open(SimAttr::default());
    let fabric = Fabric::from_device(net.device(), Settings::default());
    let av = Av::open(&Domain::open(&fabric, None).unwrap());
    let mut engine = Engine::construct(&av, Addr::default(), &EpAttr::default());
    let addr = Addr { gid: [7; 16], qpn: 3, connid: 9, host: 0 };
    let transfer = Transfer::Eager { receipt: None };
    let body = Body::Rtm(Rtm { msg_id: 0, tag: None, cq_data: None, transfer });
    for sender in
        [Sender { raw_addr: None, connid: Some(9) }, Sender { raw_addr: Some(addr), connid: None }]
    {
        let header = Header { body, sender };
        let mut bytes = vec![0; header.size()];
        header.write(&mut bytes.as_mut_slice().into());
        engine.received(
            Origin { gid: &[0; 16], qpn: 3, connid: None, memo: &mut 0 },
            bytes[..].into(),
        );
    }
    let wanted = Match::untagged().from(av.insert(addr).unwrap());
    assert!(engine.peek(wanted).unwrap().is_some());
    assert_eq!((engine.usage().unexpected, engine.usage().bad_packets), (1, 1));
}
