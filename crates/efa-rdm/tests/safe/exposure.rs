//! A peer reaches a `Buf` only while it is being sent, and nothing keeps what was only borrowed.

use efa_rdm::device::sim::Verdict;
use efa_rdm::wire::{Body, Rtm, Transfer};
use efa_rdm::*;

use crate::rig::{BOTH, LONG, Rig, content, pattern, settings, sim_attr, to};
use crate::{each_rig, with_rdma};

/// What endpoint 1 gets when it reads `range` of endpoint 0.
fn read(rig: &mut Rig, range: RmaIov) -> Result<Vec<u8>, Fault> {
    let sink = rig.buf(1, &vec![0; range.len as usize]);
    rig.eps[1].read(sink, range, to(0), 99).unwrap();
    match rig.completion(1, 99).into_buf() {
        Ok(buf) => Ok(buf.to_vec()),
        Err(Error::Peer(why)) => Err(why.fault),
        Err(other) => panic!("{other}"),
    }
}

#[test]
fn no_key_opens_a_buf_or_reads_a_window_for_writes() {
    for mut rig in each_rig() {
        let mut private = rig.buf(0, b"private.writeonl");
        let (domain, rest) = (rig.eps[0].av().domain(), private.split_off(8).unwrap());
        let window = Window::open(domain, rest, Access::REMOTE_WRITE).unwrap();
        let (addr, own) = (private.as_ptr().addr() as u64, window.iov().key);
        // The simulator counts its keys up, so the allocation's is among these.
        for key in (own - 4..own + 4).chain([0]) {
            for (addr, len) in [(addr, 8), (addr, 16), (addr + 8, 8)] {
                assert_eq!(read(&mut rig, RmaIov { addr, len, key }), Err(Fault::BAD_REMOTE_KEY));
            }
            let (source, range) = (rig.buf(1, &[0; 8]), RmaIov { addr, len: 8, key });
            rig.eps[1].write(source, range, to(0).delivery_complete(), 1).unwrap();
            assert_eq!(rig.fault(1, 1), Fault::BAD_REMOTE_KEY);
        }
        assert_eq!(private[..], *b"private.");
    }
}

/// Starts a send that waits to be fetched. Returns what its packet names, and the rest of its allocation.
fn offer(rig: &mut Rig) -> (RmaIov, Buf) {
    let log = rig.watch(|_| Verdict::Deliver);
    let mut sent = rig.buf(0, &[pattern(1, LONG), vec![7; 8]].concat());
    let neighbour = sent.split_off(LONG).unwrap();
    rig.eps[0].send(sent, to(1), 1).unwrap();
    rig.steps(10);
    let offered = log.take().into_iter().find_map(|seen| match seen.header.body {
        Body::Rtm(Rtm { transfer: Transfer::LongRead { source, .. }, .. }) => Some(source[0]),
        _ => None,
    });
    let offered = offered.unwrap();
    assert!(read(rig, offered) == Ok(pattern(1, LONG)));
    (offered, neighbour)
}

#[test]
fn the_key_of_a_send_opens_only_its_bytes_and_ends_with_it() {
    let mut rig = with_rdma();
    let (offered, _neighbour) = offer(&mut rig);
    let beyond = RmaIov { addr: offered.addr + offered.len, len: 8, ..offered };
    assert_eq!(read(&mut rig, beyond), Err(Fault::BAD_REMOTE_KEY));
    let source = rig.buf(1, &[0; LONG]);
    rig.eps[1].write(source, offered, to(0), 2).unwrap();
    assert_eq!(rig.fault(1, 2), Fault::BAD_REMOTE_KEY);

    rig.recv(1, LONG, Match::untagged(), 1);
    let _back = rig.completion(0, 1).into_buf().unwrap();
    assert_eq!(read(&mut rig, offered), Err(Fault::BAD_REMOTE_KEY));
    rig.expect(1, LONG, 1);
}

#[test]
fn the_key_of_a_send_ends_when_it_fails() {
    let mut rig = with_rdma();
    let (offered, _neighbour) = offer(&mut rig);
    rig.net.set_filter(|_, _, _| Verdict::Fail(Fault::UNRESPONSIVE));
    rig.send(0, 8, to(1), 2);
    let done = rig.completion(0, 1);
    assert!(done.result.is_err() && matches!(done.payload, Payload::Buf(_)), "{done:?}");
    rig.net.set_filter(|_, _, _| Verdict::Deliver);
    assert_eq!(read(&mut rig, offered), Err(Fault::BAD_REMOTE_KEY));
}

/// Keys belong to the domain, so another of its endpoints would serve them.
#[test]
fn the_key_of_a_send_ends_when_its_endpoint_closes() {
    let mut rig = with_rdma();
    let (offered, _neighbour) = offer(&mut rig);
    let next = Ep::open(rig.eps[0].av(), &EpAttr::default()).unwrap();
    let peer = rig.eps[1].av().insert(next.addr()).unwrap();
    std::mem::replace(&mut rig.eps[0], next).close().unwrap();
    let (window, sink) = (rig.window(0, &[7; 8], BOTH), rig.buf(1, &[0; 8]));
    rig.eps[1].read(sink, window.iov(), Msg::to(peer), 2).unwrap();
    let sink = rig.completion(1, 2).into_buf().unwrap();
    rig.eps[1].read(sink, offered.slice(0..8).unwrap(), Msg::to(peer), 3).unwrap();
    assert_eq!(rig.fault(1, 3), Fault::BAD_REMOTE_KEY);
}

/// The longest, with the longest header, on a network that makes it wait.
#[test]
fn an_inject_has_finished_with_its_bytes_when_it_returns() {
    for seed in 0..16 {
        let attr = sim_attr().seed(seed).refusal_rate(0.3).rnr_rate(0.3);
        let attr = attr.rdma_read(seed % 2 == 0).rdma_write(seed % 2 == 0);
        let mut rig = Rig::open_with(2, 2, attr, &settings());
        let len = rig.eps[0].inject_size();
        let msg = to(1).data(u64::MAX).delivery_complete();
        let mut bytes = vec![0; len];
        for is_write in [seed % 4 < 2, seed % 4 >= 2, true] {
            let window = rig.window(1, &vec![0; len], BOTH);
            let ranges = [0..1, 1..2, 2..3, 3..len].map(|it| window.iov().slice(it).unwrap());
            rig.run_until(|rig| {
                bytes.copy_from_slice(&pattern(1, len));
                let posted = match is_write {
                    true => rig.eps[0].inject_write(&bytes, ranges, msg),
                    false => rig.eps[0].inject(&bytes, msg.tag(1)),
                };
                bytes.fill(0);
                posted.is_ok()
            });
            if is_write {
                rig.completion(1, 0).result.unwrap();
                assert_eq!(content(&window), pattern(1, len), "seed {seed}");
            } else {
                rig.recv(1, len, Match::tag(1), 1);
                rig.expect(1, len, 1);
            }
        }
        rig.finish();
    }
}
