//! States that the public API would take too long to reach.

use std::time::Duration;

use efa_core::{Desc, Domain, Fabric, Flags, Iov, Side};
use efa_device::sim::{SimAttr, SimNet};
use efa_device::{Origin, QpAttr, Sink};

use super::*;
use crate::wire::{Body, Header, Rtm, Sender, Transfer};
use crate::{
    Access, Atomic, AtomicIovs, AtomicOp, Buf, Datatype, Error, Fault, Match, Msg, Usage, Window,
};

fn join(net: &SimNet) -> (Av, Port, Engine) {
    let fabric = Fabric::from_device(net.device(), Settings::default());
    let av = Av::open(&Domain::open(&fabric, None).unwrap());
    let port = Port::open(av.domain().device().clone(), &QpAttr::default(), false).unwrap();
    let engine = Engine::construct(&av, port.addr(), &EpAttr::default());
    (av, port, engine)
}

#[test]
#[allow(unsafe_code)]
fn messages_and_atomics_stay_in_order_as_their_ids_wrap_around() {
    const COUNT: usize = 100;
    let first_id = u32::MAX - 7;
    let net = SimNet::open(SimAttr::default().max_delay(Duration::from_micros(50)));
    let (av, mut port, mut engine) = join(&net);
    let itself = av.insert(port.addr()).unwrap();
    let peer = engine.ep.resolve(itself).unwrap();
    (engine.ep.peers[peer].next_send_id, engine.ep.peers[peer].next_recv_id) = (first_id, first_id);

    let buf = Buf::new(av.domain(), 8).unwrap();
    let window = Window::open(av.domain(), buf, Access::REMOTE_WRITE).unwrap();

    static g_zeros: [u8; 20_000] = [0; _];
    for tag in 0..COUNT {
        // SAFETY: the bytes are static, and a send only reads them.
        let iov = unsafe { Iov::new(g_zeros.as_ptr(), tag % 2 * g_zeros.len(), Desc::NONE) };
        fast_path::send(&mut engine, &mut port, &[iov], Msg::to(itself).tag(tag as u64), 0)
            .unwrap();
        fast_path::recv(&mut engine, &mut port, &[], Match::any_tag(), tag, Flags::COMPLETION)
            .unwrap();
        // SAFETY: the bytes are static, and an atomic only reads its operands.
        let operands = &[unsafe { Iov::new(g_zeros.as_ptr(), 8, Desc::NONE) }];
        let (atomic, target) =
            (Atomic::new(AtomicOp::Sum, Datatype::U64).unwrap(), &[window.iov()]);
        let iovs = AtomicIovs { atomic, operands, compares: &[], results: None, target };
        fast_path::atomic(&mut engine, &mut port, &iovs, Msg::to(itself).data(tag as u64), 0)
            .unwrap();
    }
    (0..1000).for_each(|_| engine.progress(&mut port));

    let done: Vec<_> = std::iter::from_fn(|| engine.ep.completions.pop(Side::Rx)).collect();
    let (atomics, messages): (Vec<_>, Vec<_>) =
        done.iter().partition(|entry| entry.flags.contains(Flags::ATOMIC));
    assert!(atomics.iter().map(|entry| entry.data).eq(0..COUNT as u64));
    assert_eq!(messages.len(), COUNT);
    assert!(messages.iter().all(|entry| entry.tag == entry.context as u64));
    assert_eq!(
        (engine.ep.peers[peer].next_recv_id, engine.usage()),
        (192, Usage { peers: 1, ..Usage::default() })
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
        engine.received(Origin::new(&[0; 16], 3, &mut 0), bytes[..].into());
    }
    let wanted = Match::untagged().from(av.insert(addr).unwrap());
    assert!(engine.rx.peek(&mut engine.ep, wanted).unwrap().is_some());
    assert_eq!((engine.usage().unexpected, engine.usage().bad_packets), (1, 1));
}

#[test]
fn an_overrun_is_reported_and_fails_what_waits() {
    let net = SimNet::open(SimAttr::default());
    let (av, mut port, mut engine) = join(&net);
    let msg = Msg::to(av.insert(port.addr()).unwrap()).delivery_complete();
    fast_path::send(&mut engine, &mut port, &[], msg, 1).unwrap();
    (0..10).for_each(|_| engine.progress(&mut port));
    engine.overrun();
    for side in [Side::Rx, Side::Tx] {
        let error = engine.ep.completions.pop(side).unwrap().error.unwrap();
        assert!(matches!(*error, Error::Peer(error) if error.fault == Fault::OVERRUN));
    }
}
