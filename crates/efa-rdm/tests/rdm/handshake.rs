//! First contact, and how packets name their sender.

use efa_device::sim::SimNet;
use efa_rdm::wire::*;
use efa_rdm::{Access, Av, Buf, Domain, Endpoint, Ep, EpAttr, Fabric, FiAddr, Match, Msg, Window};

use crate::mock_peer::{MockPeer, eager, only};
use crate::rig::*;

#[test]
fn any_first_packet_gets_one_handshake() {
    let transfer = WriteTransfer::Eager { receipt: None };
    let empty_write = Body::Rtw(Rtw { target: RmaIovs::default(), cq_data: None, transfer });
    let features = Features::CONNID_HEADER | Features::RMA_ERROR;
    let hello = Handshake { features, ..Handshake::default() };
    for first in [eager(0), eager(5), empty_write, Body::Handshake(hello)] {
        let mut mock = MockPeer::open();
        let answers = mock.exchange(first, &[]);
        let Body::Handshake(handshake) = only(&answers) else { panic!("{answers:?}") };
        assert!(handshake.device_version.is_some());
        assert!(handshake.features.contains(Features::DELIVERY_COMPLETE | Features::CONNID_HEADER));
        assert_eq!(answers[0].0.sender.connid, Some(mock.rig.eps[0].addr().connid));

        for later in [eager(1), Body::Handshake(hello), empty_write, Body::Handshake(hello)] {
            assert_eq!(mock.exchange(later, &[]), []);
        }
        assert_eq!((mock.bad_packets(), mock.rig.done[0].len()), (0, 0));
    }
}

#[test]
fn the_raw_address_is_sent_until_the_peers_handshake_says_otherwise() {
    for (features, has_raw_addr, has_connid) in [
        (Features::CONNID_HEADER, false, true),
        (Features::empty(), false, false),
        (Features::CONNID_HEADER | Features::CONSTANT_HEADER_LENGTH, true, false),
    ] {
        let mut mock = MockPeer::open();
        let addr = mock.rig.eps[0].addr();
        let sender = |mock: &mut MockPeer| {
            mock.rig.eps[0].inject(b"hello", MockPeer::msg()).unwrap();
            mock.listen()[0].0.sender
        };
        assert_eq!(sender(&mut mock), Sender { raw_addr: Some(addr), connid: None });
        mock.exchange(eager(0), &[]);
        assert_eq!(sender(&mut mock), Sender { raw_addr: Some(addr), connid: None });
        mock.exchange(Body::Handshake(Handshake { features, ..Handshake::default() }), &[]);
        let (raw_addr, connid) = (has_raw_addr.then_some(addr), has_connid.then_some(addr.connid));
        assert_eq!(sender(&mut mock), Sender { raw_addr, connid });
    }
}

#[test]
fn an_unknown_sender_gets_its_index_once_it_is_inserted() {
    let mut rig = Rig::open_with(2, 1, sim_attr(), &settings());
    assert_eq!(rig.transfer(1, 0, LONG, to(0).delivery_complete()), None);

    rig.send(1, EAGER, to(0), 1);
    rig.expect(1, EAGER, 1);
    let peer = rig.eps[0].av().insert(rig.eps[1].addr()).unwrap();
    rig.recv(0, EAGER, Match::untagged().from(peer), 1);
    assert_eq!(rig.expect(0, EAGER, 1), Some(peer));
    rig.finish();
}

#[test]
fn a_removed_peer_carries_on_under_its_new_index() {
    let mut rig = Rig::open(3);
    rig.transfer(0, 1, EAGER, to(1));
    rig.transfer(1, 0, EAGER, to(0));
    rig.send(0, LONG, to(1), 1);

    let av = rig.eps[0].av().clone();
    [1, 2].into_iter().for_each(|index| av.remove(FiAddr(index)).unwrap());
    assert!(rig.eps[0].inject(b"", to(1)).is_err());
    assert_eq!(rig.transfer(1, 0, EAGER, to(0)), None);
    rig.recv(1, LONG, Match::untagged(), 1);
    [0, 1].into_iter().for_each(|at| _ = rig.expect(at, LONG, 1));

    assert_eq!([2, 1].map(|at| av.insert(rig.eps[at].addr()).unwrap()), [FiAddr(1), FiAddr(2)]);
    rig.transfer(0, 1, EAGER, to(2));
    rig.transfer(0, 2, EAGER, to(1));
    assert_eq!(rig.transfer(1, 0, EAGER, to(0)), Some(FiAddr(2)));
    rig.finish();
}

#[test]
fn with_homogeneous_peers_a_target_that_never_polls_is_read() {
    let net = SimNet::open(sim_attr().rdma_read(true));
    let attr = EpAttr::default().homogeneous_peers(true);
    let [mut a, b] = [(); 2].map(|()| {
        let domain = Domain::open(&Fabric::from_device(net.device(), settings()), None).unwrap();
        Ep::open(&Av::open(&domain), &attr).unwrap()
    });
    let peer = a.av().insert(b.addr()).unwrap();
    b.av().insert(a.addr()).unwrap();
    let (here, there) = (a.av().domain().clone(), b.av().domain());
    let source = Buf::copy_of(there, b"asleep").unwrap();
    let window = Window::open(there, source, Access::REMOTE_READ).unwrap();
    a.read(Buf::new(&here, 6).unwrap(), window.iov(), Msg::to(peer), 0).unwrap();
    let done = a.wait(std::time::Duration::from_millis(10)).unwrap();
    assert_eq!(done.into_buf().unwrap()[..], *b"asleep");
}

#[test]
fn a_c_provider_without_hmem_p2p_gets_no_rdma() {
    let (c_provider, efa_rs) = (Features::RDMA_READ, Features::RDMA_READ | Features::RMA_ERROR);
    for (features, hmem_p2p, uses_rdma) in [
        (c_provider, None, true),
        (c_provider, Some(true), true),
        (c_provider, Some(false), false),
        (efa_rs, Some(false), true),
    ] {
        let mut mock =
            MockPeer::open_on(Rig::open_with(1, 1, sim_attr().rdma_read(true), &settings()));
        let hello = Handshake { features, hmem_p2p, ..Handshake::default() };
        let answers = mock.exchange(Body::Handshake(hello), &[]);
        assert!(matches!(only(&answers), Body::Handshake(Handshake { hmem_p2p: Some(true), .. })));
        let peer = mock.rig.eps[0].as_raw().peer_info(MockPeer::msg().to).unwrap();
        assert_eq!(peer.rdma_read, uses_rdma, "{hello:?}");
    }
}

#[test]
#[cfg(all(target_os = "linux", target_arch = "x86_64"))]
fn a_first_atomic_on_mapped_memory_needs_no_handshake() {
    let settings = efa_rdm::Settings::default().backend(efa_rdm::Backend::Shm);
    let open = || Domain::open(&Fabric::open(settings.clone()).unwrap(), None).unwrap();
    let [mut a, b] = [(); 2].map(|()| Ep::open(&Av::open(&open()), &EpAttr::default()).unwrap());
    let (peer, there) = (a.av().insert(b.addr()).unwrap(), b.av().domain());
    let window = Window::open(there, Buf::new(there, 8).unwrap(), Access::REMOTE_WRITE).unwrap();
    let old = Buf::new(a.av().domain(), 8).unwrap();
    a.fetch_atomic(efa_rdm::AtomicOp::Sum, &[5_u64], old, window.iov(), Msg::to(peer), 1).unwrap();
    a.wait(std::time::Duration::from_secs(10)).unwrap().result.unwrap();
    assert_eq!(window.load_u64(0).unwrap(), 5);
}
