//! A program that uses the `ibverbs` crate shares an adapter with efa-rs.

use efa_device::verbs::{VerbsDevice, ibverbs, ibverbs_context};
use efa_device::{Device, Outgoing, Qp, QpKind};

use crate::devices;
use crate::queues::poll_until;
use crate::suite::default_attr;

#[test]
fn both_libraries_use_one_adapter_at_the_same_time() {
    let ours = devices().pop().unwrap();
    let gid = ours.attr().adapter.as_ref().unwrap().gid;
    let halves =
        |gid: ibverbs::Gid| u128::from(gid.subnet_prefix()) << 64 | u128::from(gid.interface_id());
    let theirs = ibverbs_context(ours.attr()).unwrap();
    assert!(theirs.gid_table().iter().any(|entry| halves(entry.gid) == u128::from_be_bytes(gid)));
    let (_pd, cq) = (theirs.alloc_pd().unwrap(), theirs.create_cq(16, 0).unwrap());

    let mut qp = ours.qp_open(&default_attr().kind(QpKind::Datagram)).unwrap();
    let route = qp.route_alloc(&qp.addr()).unwrap();
    qp.send(&route, Outgoing::new(2), |mut to| to.put(*b"ok")).unwrap();
    assert_eq!(poll_until(&mut qp, |polled| polled.arrivals == 1).last, b"ok");
    assert!(cq.poll(&mut [ibverbs::ibv_wc::default()]).unwrap().is_empty());
}

#[test]
fn a_device_that_ibverbs_lists_can_be_opened() {
    let list = ibverbs::devices().unwrap();
    assert!(!list.is_empty());
    for theirs in &list {
        let ours = VerbsDevice::open_with_ibverbs(&theirs).unwrap();
        assert_eq!(ours.attr().name.as_bytes(), theirs.name().unwrap().to_bytes());
    }
}
