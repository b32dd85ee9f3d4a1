//! efa-ffi's tests/emulated/gda.c tests the rings themselves, which need an adapter.

use efa_ext::*;

use crate::rig::real_domain;

#[test]
fn a_software_device_has_no_gda_queues() {
    let refused = LentCq::open(&real_domain(Backend::Shm), 8);
    assert!(matches!(refused, Err(Error::Unsupported(_))), "{refused:?}");
}

#[test]
fn a_software_device_has_no_hardware_counters() {
    let refused = HwCntr::open(&real_domain(Backend::Shm), &device::CntrAttr::default());
    assert!(matches!(refused, Err(Error::Unsupported(_))), "{refused:?}");
}

#[test]
#[ignore = "needs an adapter with hardware counters: `cargo xtask fabtest gda` runs it"]
fn a_lent_endpoint_has_rings_and_its_counter_counts_a_peers_write() {
    // The environment chooses the data path.
    let settings = Settings::from_env().unwrap().backend(Backend::Verbs);
    let domain = Domain::open(&Fabric::open(settings).unwrap(), None).unwrap();
    let (av, cq) = (Av::open(&domain), LentCq::open(&domain, 64).unwrap());
    let cntr = HwCntr::open(&domain, &device::CntrAttr::default()).unwrap();
    let attr = device::QpAttr::default().tx_depth(32).rx_depth(32);
    let open = |cntrs| LentEp::open_with(&av, &cq, &cq, &attr, cntrs);
    let (once, twice) = ([(&cntr, Flags::REMOTE_WRITE)], [(&cntr, Flags::SEND); 2]);
    assert!(matches!(open(&twice), Err(Error::Invalid(_))));
    let lent = open(&once).unwrap();
    assert_eq!((lent.rings().unwrap().0.entries, cq.ring().unwrap().entries), (32, 64));

    let mut peer = DirectEp::open(&av, &DirectAttr::default()).unwrap();
    let window =
        Window::open(&domain, Buf::new(&domain, 8).unwrap(), Access::REMOTE_WRITE).unwrap();
    let to = av.insert(lent.addr()).unwrap();
    assert_eq!(peer.target(to).unwrap().qpn, lent.addr().qpn);
    cntr.set(device::Count::Completions, 5).unwrap();
    peer.inject_write(&7_u64.to_ne_bytes(), window.iov(), Msg::to(to)).unwrap();
    // This waits for the write.
    peer.close().unwrap();
    assert_eq!(
        (cntr.read(device::Count::Completions).unwrap(), window.load_u64(0).unwrap()),
        (6, 7)
    );
}
