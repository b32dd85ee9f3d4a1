use std::time::Duration;

use efa_ext::device::sim::{SimAttr, SimNet, Verdict};
use efa_ext::*;
use efa_rdm::wire::Features;

use crate::rig::*;

#[test]
fn a_warm_peer_takes_the_first_write_by_rdma_without_polling() {
    let net = SimNet::open(reordering(2, true));
    let mut eps = pair(|| sim_domain(&net), &EpAttr::default());
    let (av, target) = (eps[0].av().clone(), window(&eps[1], 8));
    assert!(matches!(av.peer_info(&eps[0], PEER).unwrap().state, PeerState::Cold));
    assert!(matches!(av.warm_up(&mut eps[0], &[PEER], Duration::ZERO), Err(Error::TimedOut)));
    assert!(matches!(av.peer_info(&eps[0], PEER).unwrap().state, PeerState::Handshaking));
    stays_quiet(&mut eps, 0);
    av.warm_up(&mut eps[0], &[PEER], Duration::ZERO).unwrap();
    let info = av.peer_info(&eps[0], PEER).unwrap();
    assert!(matches!(info.state, PeerState::Ready) && info.rdma_read && info.rdma_write);
    assert_eq!((info.addr, info.route), (eps[1].addr(), Some(Backend::Sim)));
    assert!(info.features.unwrap().contains(Features::RDMA_WRITE));

    let bytes = buf(&eps[0], b"12345678");
    eps[0].write(bytes, target.iov(), Msg::to(PEER), 0).unwrap();
    next(&mut eps[..1], 0).result.unwrap();
    assert_eq!(&target.close()[..], b"12345678");
    assert!(av.peer_info(&eps[1], PEER).unwrap_err().to_string().contains("another address"));
    assert!(av.warm_up(&mut eps[0], &[FiAddr(5)], DEADLINE).is_err());
}

#[test]
fn warming_up_reports_a_peer_that_has_gone_and_goes_on_with_the_others() {
    for backend in [Backend::Shm, Backend::Udp] {
        let [mut ep, _] = pair(|| real_domain(backend), &EpAttr::default());
        let av = ep.av().clone();
        let itself = av.insert(ep.addr()).unwrap();
        assert!(matches!(av.warm_up(&mut ep, &[PEER, itself], DEADLINE), Err(Error::Peer(_))));
        assert!(matches!(av.peer_info(&ep, PEER).unwrap().state, PeerState::Failed(_)));
        let info = av.peer_info(&ep, itself).unwrap();
        assert!(matches!(info.state, PeerState::Ready) && !info.rdma_write);
        assert_eq!(info.route, Some(backend));
    }
}

#[test]
fn each_operation_is_counted_once_under_its_subprotocol() {
    use Subprotocol::*;
    for has_rdma in [false, true] {
        let net = SimNet::open(reordering(3, has_rdma));
        let mut eps = pair(|| sim_domain(&net), &EpAttr::default());
        let (target, to) = (window(&eps[1], 20_000), Msg::to(PEER));
        let (long, write, read) = match has_rdma {
            true => (LongRead, RdmaWrite, RdmaRead),
            false => (LongCts, EmulatedWrite, EmulatedRead),
        };
        let messages =
            [(8, Eager), (9, Eager), (30_000, Medium), (99_000, LongCts), (1 << 20, long)];
        let mut wanted = Vec::from(messages);
        for (len, _) in messages {
            let (from, into) = (buf(&eps[0], &vec![1; len]), buf(&eps[1], &vec![0; len]));
            eps[1].recv(into, Match::untagged(), 0).unwrap();
            eps[0].send(from, to, 0).unwrap();
            (0..2).for_each(|at| next(&mut eps, at).result.unwrap());
        }
        for len in [8, 20_000] {
            let (bytes, range) = (buf(&eps[0], &vec![1; len]), target.iov().slice(0..len).unwrap());
            eps[0].write(bytes, range, to.data(1), 0).unwrap();
            let bytes = next(&mut eps, 0).into_buf().unwrap();
            eps[0].read(bytes, range, to, 0).unwrap();
            let terms = vec![1_u64; len.min(16) / 8];
            let range = range.slice(0..terms.len() * 8).unwrap();
            eps[0].atomic(AtomicOp::Sum, &terms, range, to.delivery_complete(), 0).unwrap();
            [0, 0, 1].into_iter().for_each(|at| next(&mut eps, at).result.unwrap());
            wanted.extend([(len, write), (len, read), (terms.len() * 8, Atomic)]);
        }
        let [sender, receiver] = eps.each_ref().map(|ep| ep.stats().traffic);
        for &how in Subprotocol::ALL {
            let lens = wanted.iter().filter(|it| it.1 == how).map(|it| it.0 as u64);
            let volume = Volume { operations: lens.clone().count() as u64, bytes: lens.sum() };
            assert_eq!(sender.sent.of(how), volume, "{how}");
            let seen = if how == RdmaRead { Volume::default() } else { volume };
            assert_eq!(
                (receiver.received.of(how), receiver.sent.of(how).operations),
                (seen, 0),
                "{how}"
            );
        }
    }
}

#[test]
fn refusals_and_depths_are_counted() {
    let net = SimNet::open(SimAttr::default());
    let attr = EpAttr::default().rx_size(1).rnr_retry(0);
    let mut eps = pair(|| sim_domain(&net), &attr);
    let mut is_first = true;
    net.set_filter(move |_, _, _| match std::mem::take(&mut is_first) {
        true => Verdict::Refuse,
        false => Verdict::Deliver,
    });
    (0..3).for_each(|tag| eps[0].inject(b"", Msg::to(PEER).tag(tag)).unwrap());
    for is_taken in [true, false] {
        let into = buf(&eps[1], b"");
        assert_eq!(eps[1].recv(into, Match::untagged(), 0).is_ok(), is_taken);
    }
    stays_quiet(&mut eps, 0);
    let [sender, Stats { traffic, usage, .. }] = eps.each_ref().map(EpOps::stats);
    assert_eq!((sender.traffic.refused_packets, sender.traffic.retransmissions), (1, 1));
    assert_eq!((traffic.refused_calls, traffic.most_reordered, traffic.most_unexpected), (1, 2, 3));
    assert_eq!((usage.reordered, usage.unexpected, usage.posted), (0, 3, 1));
}

#[test]
fn a_dump_says_what_each_operation_of_a_hung_job_waits_for() {
    let net = SimNet::open(SimAttr::default());
    let mut eps = pair(|| sim_domain(&net), &EpAttr::default());
    let (long, short) = (buf(&eps[0], &[0; 100_000]), buf(&eps[0], b"1"));
    eps[0].send(long, Msg::to(PEER).tag(0xa), 11).unwrap();
    eps[0].send(short, Msg::to(PEER).delivery_complete(), 12).unwrap();
    let into = buf(&eps[1], &[0; 64]);
    eps[1].recv(into, Match::tag(0xb00).ignore(0xff).from(PEER), 13).unwrap();
    eps[1].count_immediates();
    eps[1].expect(5, 2, 14).unwrap();
    stays_quiet(&mut eps, 0);
    let found = |ep: &Ep| Vec::from_iter(ep.outstanding().iter().map(|it| (it.context, it.awaits)));
    assert_eq!(found(&eps[0]), [(Some(11), Awaited::Grant), (Some(12), Awaited::Answer)]);
    let unmatched = (None, Awaited::Receive);
    let [posted, expected] = [(Some(13), Awaited::Message), (Some(14), Awaited::Writes)];
    assert_eq!(found(&eps[1]), [posted, unmatched, unmatched, expected]);
    let (dump, peer) = (eps[1].dump(), eps[0].addr());
    let line = format!("receive, context 0xd, tag 0xb00, ignore 0xff, 0 of 64, peer 0 ({peer}): ");
    assert!(dump.contains(&line) && dump.contains("unexpected message, tag 0xa"), "{dump}");
}

/// As another crate would write it.
trait IsBusy {
    fn is_busy(&self) -> bool;
}

impl<E: Endpoint> IsBusy for E {
    fn is_busy(&self) -> bool {
        !self.outstanding().is_empty()
    }
}

#[test]
fn an_extension_needs_no_change_to_this_crate() {
    let [mut ep, _] = pair(|| real_domain(Backend::Shm), &EpAttr::default());
    assert!(!ep.is_busy());
    ep.recv(buf(&ep, b""), Match::untagged(), 0).unwrap();
    assert!(ep.is_busy());
}
