//! The address vector.

use std::thread;

use efa_core::*;
use efa_device::{Qp, QpAttr};

use crate::domain;

fn addr(connid: u32) -> Addr {
    Addr { gid: [1; 16], qpn: 1, connid, host: 0 }
}

#[test]
fn an_address_gets_the_lowest_free_index() {
    let av = Av::open(&domain());
    assert_eq!([10, 11, 12].map(|n| av.insert(addr(n)).unwrap().0), [0, 1, 2]);
    [2, 0].into_iter().for_each(|index| av.remove(FiAddr(index)).unwrap());
    assert_eq!((av.find(&addr(10)), av.find(&addr(11))), (None, Some(FiAddr(1))));
    assert_eq!([12, 13, 14].map(|n| av.insert(addr(n)).unwrap().0), [0, 2, 3]);
    assert_eq!(av.lookup(FiAddr(0)).unwrap(), addr(12));
    assert_eq!((av.insertions(), av.removals()), (6, 2));
}

#[test]
fn a_duplicate_keeps_its_index_whatever_its_undefined_bytes() {
    let av = Av::open(&domain());
    let first = av.insert(addr(1)).unwrap();
    assert_eq!(av.clone().insert(Addr { host: 7, ..addr(1) }).unwrap(), first);
    assert_eq!(av.insertions(), 1);
}

#[test]
fn a_vacant_index_is_named() {
    let av = Av::open(&domain());
    av.remove(av.insert(addr(1)).unwrap()).unwrap();
    for peer in [FiAddr(0), FiAddr(1), FiAddr::UNKNOWN] {
        for error in [av.lookup(peer).unwrap_err(), av.remove(peer).unwrap_err()] {
            assert_eq!(error.to_string(), format!("peer {peer} is not in the address vector"));
        }
    }
}

#[test]
fn the_zero_address_is_refused() {
    let error = Av::open(&domain()).insert(Addr::default()).unwrap_err();
    assert!(error.to_string().contains("all zeros"), "{error}");
}

#[test]
fn shared_memory_refuses_another_hosts_address() {
    let settings = Settings::default().backend(Backend::Shm);
    let av = Av::open(&Domain::open(&Fabric::open(settings).unwrap(), None).unwrap());
    let local = av.domain().device().qp_open(&QpAttr::default()).unwrap().addr();
    let error = av.insert(Addr { host: !local.host, ..local }).unwrap_err();
    assert!(error.to_string().contains("another host"), "{error}");
    assert_eq!(av.insert(local).unwrap(), FiAddr(0));
}

#[test]
fn threads_that_insert_the_same_addresses_agree() {
    let av = Av::open(&domain());
    let insert = || (0..2000).map(|n| av.insert(addr(n)).unwrap()).collect::<Vec<_>>();
    let views =
        thread::scope(|scope| [(); 4].map(|()| scope.spawn(insert)).map(|t| t.join().unwrap()));
    assert!(views.iter().all(|view| view.iter().copied().eq((0..2000).map(FiAddr))));
    assert_eq!(av.insertions(), 2000);
}

#[test]
fn a_queue_pair_stands_for_its_newest_entry() {
    let av = Av::open(&domain());
    let [old, new] = [1, 2].map(|n| av.insert(addr(n)).unwrap());
    assert_eq!((av.find_qp(&[1; 16], 1), av.find_qp(&[1; 16], 2)), (Some(new), None));
    av.remove(new).unwrap();
    assert_eq!(av.find_qp(&[1; 16], 1), Some(old));
    av.remove(old).unwrap();
    assert_eq!(av.find_qp(&[1; 16], 1), None);
}
