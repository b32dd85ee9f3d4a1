//! Messages that the receiver fetches with RDMA read (sections 4.1, 4.5 and 4.7).

use std::time::Duration;

use efa_device::sim::Verdict;
use efa_rdm::wire::{Body, Features, Handshake, Ids, RmaIov, RmaIovs, Rtm, Transfer};
use efa_rdm::*;

use crate::mock_peer::{MockPeer, data, only, rtm};
use crate::rig::{EAGER, LONG, Log, Rig, is_idle, kinds, pattern, settings, sim_attr, to};

const CTS: u8 = 3;
const CTSDATA: u8 = 4;
const EOR: u8 = 7;
const RECEIPT: u8 = 10;
const READ_NACK: u8 = 11;

const EAGER_MSG: u8 = 64;
const LONGCTS: u8 = 68;
const LONGREAD: u8 = 128;
const DC_LONGCTS: u8 = 137;
const RUNTREAD: u8 = 145;

/// Two endpoints that have exchanged handshakes.
pub fn open(adjust: impl FnOnce(&mut Settings)) -> (Rig, Log) {
    let mut settings = settings();
    settings.min_read_size = LONG;
    adjust(&mut settings);
    let attr = sim_attr().rdma_read(true).max_rdma_size(2000);
    let mut rig = Rig::open_with(2, 2, attr, &settings);
    rig.transfer(0, 1, EAGER, to(1));
    rig.finish();
    let log = rig.watch(|_| Verdict::Deliver);
    (rig, log)
}

#[test]
fn the_settings_choose_the_subprotocol() {
    type Adjust = fn(&mut Settings);
    let cases: [(Adjust, &[u8]); 5] = [
        (|_| {}, &[LONGREAD, EOR]),
        (|settings| settings.runt_size = 1000, &[RUNTREAD, EOR]),
        (|settings| settings.runt_size = LONG, &[RUNTREAD]),
        (|settings| settings.min_read_size = LONG + 1, &[LONGCTS, CTS, CTSDATA]),
        (|settings| settings.use_device_rdma = false, &[LONGCTS, CTS, CTSDATA]),
    ];
    for (adjust, expected) in cases {
        let (mut rig, log) = open(adjust);
        rig.transfer(0, 1, LONG, to(1));
        assert_eq!(kinds(&mut rig, &log), expected);
    }
}

#[test]
fn eor_stands_in_for_the_receipt() {
    let (mut rig, log) =
        open(|settings| (settings.runt_size, settings.confirm_reads) = (LONG, false));
    rig.transfer(0, 1, LONG, to(1).delivery_complete());
    assert_eq!(kinds(&mut rig, &log), [LONGREAD, EOR]);
}

/// Sends between buffers that the endpoints' domains do not know.
fn transfer_unregistered(rig: &mut Rig, msg: Msg, sender_may: bool, receiver_may: bool) {
    let other = Domain::open(&Fabric::from_device(rig.net.device(), settings()), None).unwrap();
    let (source, sink) = (Buf::copy_of(&other, &pattern(1, LONG)), Buf::new(&other, LONG));
    rig.net.refuse_registrations(!sender_may);
    rig.eps[0].send(source.unwrap(), msg, 1).unwrap();
    rig.net.refuse_registrations(!receiver_may);
    rig.eps[1].recv(sink.unwrap(), Match::untagged(), 1).unwrap();
    rig.expect(0, LONG, 1);
    rig.expect(1, LONG, 1);
}

#[test]
fn a_buffer_without_a_descriptor_is_registered_or_else_copied() {
    let cases: [(usize, Msg, bool, bool, &[u8]); 5] = [
        (0, to(1), true, true, &[LONGREAD, EOR]),
        (0, to(1), false, true, &[LONGCTS, CTS, CTSDATA]),
        (0, to(1), true, false, &[LONGREAD, READ_NACK, LONGCTS, CTS, CTSDATA]),
        (1000, to(1), true, false, &[RUNTREAD, READ_NACK, LONGCTS, CTS, CTSDATA]),
        (
            0,
            to(1).delivery_complete(),
            true,
            false,
            &[LONGREAD, READ_NACK, DC_LONGCTS, CTS, CTSDATA, RECEIPT],
        ),
    ];
    for (runt_size, msg, sender_may, receiver_may, expected) in cases {
        // Without the cache a key ends with its send, so that no read needs confirming.
        let (mut rig, log) =
            open(|settings| (settings.runt_size, settings.mr_cache_enable) = (runt_size, false));
        transfer_unregistered(&mut rig, msg, sender_may, receiver_may);
        assert_eq!(kinds(&mut rig, &log), expected);
    }
}

/// The C provider copies nothing here, and leaves the sender waiting.
#[test]
fn a_short_receive_is_filled_and_the_send_completes() {
    let (mut rig, _) = open(|_| {});
    rig.recv(1, 3000, Match::untagged(), 1);
    rig.send(0, LONG, to(1), 1);
    rig.expect(0, LONG, 1);
    let done = rig.completion(1, 1);
    assert!(matches!(done.result, Err(Error::Truncated { overflow: 2000 })), "{done:?}");
    assert!(matches!(done.payload, Payload::Buf(buf) if buf[..] == pattern(1, LONG)[..3000]));
    rig.finish();
}

#[test]
fn a_receive_from_a_sender_that_died_before_the_read_fails_once() {
    let (mut rig, _) = open(|_| {});
    rig.send(0, LONG, to(1), 1);
    rig.run_until(|rig| rig.eps[1].usage().unexpected == 1);
    rig.net.kill(&rig.eps[0].addr());
    rig.recv(1, LONG, Match::untagged(), 2);
    assert!(matches!(rig.completion(1, 2).result, Err(Error::Peer(_))));
    rig.steps(100);
    assert!(rig.done[1].is_empty());
    assert!(is_idle(&rig.eps[1]));
}

/// Offers a message to an endpoint whose device cannot read, and returns the answer.
fn offer_to_unable(features: Features) -> (MockPeer, Body) {
    let mut mock = MockPeer::open();
    mock.exchange(Body::Handshake(Handshake { features, ..Handshake::default() }), &[]);
    mock.rig.recv(0, 100, Match::untagged(), 1);
    let source = RmaIovs::new([RmaIov { addr: 4096, len: 100, key: 9 }]).unwrap();
    let offer =
        Transfer::LongRead { msg_length: 100, send_id: 5, source, runt: None, confirms: false };
    let answer = only(&mock.exchange(rtm(0, offer), &[]));
    (mock, answer)
}

#[test]
fn after_read_nack_the_same_message_goes_on_by_cts() {
    let (mut mock, answer) = offer_to_unable(Features::READ_NACK);
    assert!(matches!(answer, Body::ReadNack(ids) if ids.send_id == 5), "{answer:?}");
    let transfer = Transfer::LongCts {
        source: None,
        msg_length: 100,
        send_id: 6,
        credit_request: 1,
        receipt: false,
        after_read_nack: true,
    };
    let again = Body::Rtm(Rtm { msg_id: 0, tag: None, cq_data: None, transfer });
    let Body::Cts(cts) = only(&mock.exchange(again, &[])) else { panic!("no CTS") };
    assert_eq!((cts.send_id, cts.recv_length), (6, 100));
    assert!(mock.exchange(again, &[]).is_empty(), "the repeat got an answer");
    mock.exchange(data(cts.recv_id, 0, 100), &pattern(1, 100));
    mock.rig.expect(0, 100, 1);
}

#[test]
fn a_peer_that_takes_no_read_nack_is_not_left_waiting() {
    let (mut mock, answer) = offer_to_unable(Features::empty());
    assert!(matches!(answer, Body::Eor(ids) if ids.send_id == 5), "{answer:?}");
    assert!(mock.rig.completion(0, 1).result.unwrap_err().to_string().contains("READ_NACK"));
}

/// Fails a second message with `fault` while the first waits to be fetched.
fn fail_behind_an_offer(fault: Fault) -> Rig {
    let (mut rig, _) = open(|_| {});
    rig.send(0, LONG, to(1), 1);
    rig.run_until(|rig| rig.eps[1].usage().unexpected == 1);
    rig.watch(
        move |seen| if seen.kind == EAGER_MSG { Verdict::Fail(fault) } else { Verdict::Deliver },
    );
    rig.send(0, EAGER, to(1), 2);
    assert!(rig.completion(0, 2).result.is_err());
    rig.steps(100);
    rig
}

#[test]
fn a_buffer_that_a_live_peer_can_still_read_is_not_given_back() {
    let mut rig = fail_behind_an_offer(Fault::BAD_LOCAL_KEY);
    assert!(rig.done[0].is_empty());
    rig.recv(1, LONG, Match::untagged(), 1);
    rig.expect(1, LONG, 1);
    rig.expect(0, LONG, 1);
    rig.finish();
}

#[test]
fn an_offer_fails_once_its_reader_is_known_to_be_gone() {
    assert!(fail_behind_an_offer(Fault::NO_QP).completion(0, 1).result.is_err());
}

#[test]
fn a_message_that_is_being_read_outlasts_a_lost_packet_of_its_receiver() {
    let (mut rig, _) = open(|_| {});
    rig.send(0, LONG, to(1), 1);
    rig.steps(10);
    rig.watch(|seen| match seen.kind {
        EAGER_MSG => Verdict::Fail(Fault::UNRESPONSIVE),
        _ => Verdict::Deliver,
    });
    rig.send(1, EAGER, to(0), 2);
    rig.recv(1, LONG, Match::untagged(), 1);
    assert_eq!(rig.fault(1, 2), Fault::UNRESPONSIVE);
    [0, 1].into_iter().for_each(|at| _ = rig.expect(at, LONG, 1));
    rig.finish();
}

/// Endpoint 0 gives up on the peer of its operation 1, and fills that buffer with other bytes.
/// Endpoint 1 polls only once the partition has healed.
fn partition(rig: &mut Rig) -> Buf {
    (0..10).for_each(|_| rig.poll(0));
    rig.watch(|_| Verdict::Fail(Fault::UNRESPONSIVE));
    for _ in 0..40 {
        rig.net.advance(Duration::from_millis(100));
        rig.poll(0);
    }
    let done = rig.done[0].pop().expect("it has failed");
    let (Err(_), Payload::Buf(mut buf)) = (done.result, done.payload) else { panic!("no failure") };
    buf.fill(0xdd);
    rig.watch(|_| Verdict::Deliver);
    buf
}

#[test]
fn after_a_partition_a_message_whose_buffer_was_given_back_fails() {
    let (mut rig, _) = open(|_| {});
    rig.send(0, LONG, to(1), 1);
    let _reused = partition(&mut rig);
    // A neighbour keeps the address handle that lets the read succeed.
    let _neighbour = neighbour(&mut rig);
    rig.recv(1, LONG, Match::untagged(), 1);
    assert_eq!(rig.fault(1, 1), Fault::DISOWNED);
    rig.finish();
}

#[test]
fn after_a_partition_a_write_whose_buffer_was_given_back_is_not_announced() {
    let (mut rig, _) = open(|settings| settings.min_read_write_size = LONG);
    let (window, buf) = (rig.window(1, &[0; LONG], Access::REMOTE_WRITE), rig.buf(0, &[1; LONG]));
    rig.eps[0].write(buf, window.iov(), to(1).data(7), 1).unwrap();
    let _reused = partition(&mut rig);
    let _neighbour = neighbour(&mut rig);
    rig.steps(10);
    rig.finish();
}

fn neighbour(rig: &mut Rig) -> Ep {
    let attr = EpAttr::default().homogeneous_peers(true);
    Ep::open(rig.eps[0].av(), &attr).unwrap()
}

#[test]
fn a_read_that_no_send_stands_behind_is_denied() {
    let mut mock = MockPeer::open();
    mock.exchange(Body::Handshake(Handshake::default()), &[]);
    let answer = only(&mock.exchange(Body::Fetched(Ids { send_id: 5, recv_id: 6 }), &[]));
    assert!(matches!(answer, Body::PeerError(news) if (news.op_id, news.ref_kind) == (6, 0)));
}
