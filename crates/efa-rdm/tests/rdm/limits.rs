//! Calls that are refused: each says why, gives its buffer back and leaves no trace.

use efa_rdm::*;

use crate::rig::*;

#[test]
fn five_buffers_are_too_many() {
    let mut rig = Rig::open(2);
    let bufs: Vec<_> = (0..5).map(|byte| rig.buf(0, &[byte])).collect();
    let PostFailed { buf, error } = rig.eps[0].send(bufs, to(1), 1).unwrap_err();
    assert!(error.to_string().contains("at most four"), "{error}");
    let PostFailed { buf, error } = rig.eps[0].recv(buf, Match::untagged(), 1).unwrap_err();
    assert!(error.to_string().contains("at most four"), "{error}");

    rig.eps[1].inject(b"12345", to(0)).unwrap();
    rig.steps(5);
    let claim = rig.eps[0].claim(Match::untagged()).unwrap().unwrap();
    let buf = rig.eps[0].recv_claimed(buf, &claim, 1).unwrap_err().buf;
    assert_eq!(buf.iter().map(|buf| buf[0]).collect::<Vec<_>>(), [0, 1, 2, 3, 4]);
    assert!(rig.eps[1].discard(&claim).is_err(), "it is not this endpoint's claim");
    rig.eps[0].discard(&claim).unwrap();
    rig.finish();
}

#[test]
fn the_longest_inject_fits_beside_the_longest_header() {
    let mut rig = Rig::open(2);
    let (size, msg) = (rig.eps[0].inject_size(), to(1).tag(1).data(2).delivery_complete());
    let error = rig.eps[0].inject(&pattern(1, size + 1), msg).unwrap_err();
    assert!(matches!(error, Error::TooLong { len, limit } if (len, limit) == (size + 1, size)));
    rig.eps[0].inject(&pattern(1, size), msg).unwrap();
    rig.recv(1, size, Match::tag(1), 1);
    rig.expect(1, size, 1);
    rig.finish();
}

#[test]
fn a_peer_that_is_not_in_the_address_vector_is_named() {
    let mut rig = Rig::open(2);
    for peer in [FiAddr(2), FiAddr(1 << 40), FiAddr::UNKNOWN] {
        let buf = rig.buf(0, b"mine");
        let sent = rig.eps[0].send(buf, Msg::to(peer), 1).unwrap_err();
        let received = rig.eps[0].recv(sent.buf, Match::untagged().from(peer), 1).unwrap_err();
        for error in [sent.error, received.error] {
            assert_eq!(error.to_string(), format!("peer {peer} is not in the address vector"));
        }
        assert_eq!(received.buf[..], *b"mine");
    }
    rig.finish();
}

#[test]
fn full_queues_refuse_until_there_is_room() {
    let mut settings = settings();
    settings.tx_size = 2;
    let mut rig = Rig::open_as(2, 2, sim_attr(), &settings, &EpAttr::default().rx_size(2));
    for context in [1, 2] {
        rig.send(0, LONG, to(1), context);
        rig.recv(1, LONG, Match::untagged(), context);
    }
    let (source, destination) = (rig.buf(0, &pattern(3, LONG)), rig.buf(1, &[0; LONG]));
    let send = rig.eps[0].send(source, to(1), 3).unwrap_err();
    let recv = rig.eps[1].recv(destination, Match::untagged(), 3).unwrap_err();
    assert!(matches!((send.error, recv.error), (Error::Again, Error::Again)));

    [0, 1].into_iter().for_each(|at| _ = rig.expect(at, LONG, 1));
    rig.eps[0].send(send.buf, to(1), 3).unwrap();
    rig.eps[1].recv(recv.buf, Match::untagged(), 3).unwrap();
    for (at, context) in [(0, 2), (0, 3), (1, 2), (1, 3)] {
        rig.expect(at, LONG, context);
    }
    rig.finish();
}

#[test]
fn unbinding_completes_nothing_more() {
    let mut rig = Rig::open(2);
    rig.recv(1, 8, Match::untagged(), 1);
    rig.send(0, 8, to(1), 1);
    rig.expect(0, 8, 1);
    rig.recv(1, 8, Match::untagged(), 2);
    rig.expect(1, 8, 1);
    rig.send(0, 8, to(1), 2);
    (0..10).for_each(|_| rig.poll(0));
    let mut cq = Cq::open();
    let binding = cq.bind(rig.eps.pop().unwrap(), Side::Both);
    let mut ep = cq.unbind(binding).unwrap();
    assert!(cq.poll().is_none());
    assert_eq!(ep.poll().map(|done| done.context), Some(2));
}

#[test]
fn a_window_of_no_packets_counts_as_one() {
    let mut settings = settings();
    settings.rx_window_size = 0;
    let mut rig = Rig::open_with(2, 2, sim_attr(), &settings);
    rig.transfer(0, 1, 5000, to(1));
}

#[test]
fn writes_in_order_are_refused_on_a_device_that_cannot_promise_them() {
    let net = device::sim::SimNet::open(device::sim::SimAttr::default().rdma_write(true));
    let domain = Domain::open(&Fabric::from_device(net.device(), Settings::default()), None);
    let attr = EpAttr::default().writes_in_order_aligned_128(true);
    let error = RawEp::open(&Av::open(&domain.unwrap()), &attr).unwrap_err();
    assert!(error.to_string().contains("aligned 128 bytes"), "{error}");
}
