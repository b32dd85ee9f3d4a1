//! What this backend promises beyond the contract.

use std::io::{Seek, Write};
use std::os::fd::AsRawFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicU64, AtomicUsize};
use std::time::{Duration, Instant};

use efa_device::{
    Access, Addr, AnyQp, Device, Error, Fault, Memory, Origin, Outgoing, PostError, Qp, QpKind,
    Reader, Registration, Remote, Route, Sge, Sink,
};

use super::{devices, in_turn};
use crate::suite::default_attr;

#[derive(Default)]
pub struct Polled {
    pub arrivals: usize,
    overruns: usize,
    pub last: Vec<u8>,
    pub results: Vec<Result<(), Fault>>,
}

impl Sink for Polled {
    fn received(&mut self, _: Origin<'_>, packet: Reader<'_>) {
        self.arrivals += 1;
        self.last = packet.to_vec();
    }

    fn completed(&mut self, _: u64, result: Result<(), Fault>, _: Reader<'_>) {
        self.results.push(result);
    }

    fn written(&mut self, _: Origin<'_>, _: usize, _: u32) {
        self.arrivals += 1;
    }

    fn gone(&mut self, _: &Addr) {}

    fn overrun(&mut self) {
        self.overruns += 1;
    }
}

pub fn poll_until(qp: &mut AnyQp, is_done: impl Fn(&Polled) -> bool) -> Polled {
    let (start, mut polled) = (Instant::now(), Polled::default());
    while !is_done(&polled) {
        assert!(start.elapsed() < Duration::from_secs(30), "the device makes no progress");
        qp.poll(&mut polled);
        std::thread::yield_now();
    }
    polled
}

fn outcome(qp: &mut AnyQp) -> Result<(), Fault> {
    poll_until(qp, |polled| !polled.results.is_empty()).results[0]
}

/// Sends `count` packets to a peer that does not poll, and returns how many found a receive.
fn burst(qp: &mut AnyQp, route: &Route, count: usize) -> usize {
    (0..count).for_each(|_| qp.send(route, Outgoing::default(), |_| ()).unwrap());
    let results = poll_until(qp, |polled| polled.results.len() == count).results;
    assert!(results.iter().all(|result| matches!(result, Ok(()) | Err(Fault::RNR))));
    results.iter().flatten().count()
}

/// Eight bytes that are never freed, with their keys.
#[allow(unsafe_code)]
fn word(device: &Arc<dyn Device>) -> (Sge, Remote, Registration) {
    static g_words: [AtomicU64; 64] = [const { AtomicU64::new(0) }; 64];
    static g_used: AtomicUsize = AtomicUsize::new(0);
    let at = g_words[g_used.fetch_add(1, Relaxed)].as_ptr().cast::<u8>();
    // SAFETY: the memory is static, and we never look at it.
    unsafe {
        let keys = device.register(Memory::new(at, 8, Access::REMOTE_WRITE)).unwrap();
        (Sge::new(at, 8, keys.lkey()), Remote { addr: at.addr() as u64, key: keys.rkey() }, keys)
    }
}

#[test]
fn the_whole_depth_is_posted_before_any_poll_and_after_each() {
    let (device, mut attr) = (in_turn(), default_attr());
    (attr.rx_depth, attr.rnr_retry) = (300, 0);
    let [mut a, mut b] = [0; 2].map(|_| device().qp_open(&attr).unwrap());
    let route = a.route_alloc(&b.addr()).unwrap();
    for trickle in 0..40 {
        let taken = burst(&mut a, &route, 400);
        assert!((300..400).contains(&taken), "{taken}");
        poll_until(&mut b, |polled| polled.arrivals == taken);
        assert_eq!(burst(&mut a, &route, trickle), trickle);
        poll_until(&mut b, |polled| polled.arrivals == trickle);
    }
}

#[test]
fn both_ends_must_agree_on_unsolicited_writes() {
    for switches in [[false, false], [true, true], [true, false]] {
        let device = in_turn();
        let devices = [device(), device()];
        let [mut a, mut b] = [0, 1].map(|end| {
            let attr = default_attr().unsolicited_write_recv(switches[end]);
            devices[end].qp_open(&attr).unwrap()
        });
        let offered = devices[0].attr().caps;
        assert_eq!(a.caps().unsolicited_write_recv, switches[0] && offered.unsolicited_write_recv);
        let (route, _back) = (a.route_alloc(&b.addr()).unwrap(), b.route_alloc(&a.addr()).unwrap());
        let ((local, _, _here), (_, to, _there)) = (word(&devices[0]), word(&devices[1]));
        // More than there are receives, which must be posted again if the writes use them up.
        for _ in 0..100 {
            let posted = a.write(&route, local, to, Some(1), 0);
            assert_eq!(posted.is_ok(), offered.rdma_write);
            if posted.is_ok() && a.caps() == b.caps() {
                assert_eq!(outcome(&mut a), Ok(()));
                poll_until(&mut b, |polled| polled.arrivals == 1);
            } else if posted.is_ok() {
                assert_eq!(outcome(&mut a), Err(Fault::FEATURE_MISMATCH));
            }
        }
    }
}

#[test]
fn an_overrun_by_unsolicited_writes_is_reported_once_and_fails_all_requests() {
    let (device, mut attr) = (in_turn(), default_attr());
    (attr.tx_depth, attr.rx_depth, attr.unsolicited_write_recv) = (8, 8, true);
    attr.cq_depth = 8;
    let devices = [device(), device()];
    let [mut a, mut b] = [0, 1].map(|end| devices[end].qp_open(&attr).unwrap());
    if !a.caps().unsolicited_write_recv {
        efa_harness::skip("needs an adapter with unsolicited write receive");
    }
    let (route, back) = (a.route_alloc(&b.addr()).unwrap(), b.route_alloc(&a.addr()).unwrap());
    let ((local, _, _here), (_, to, _there)) = (word(&devices[0]), word(&devices[1]));
    // The 32 entries are left in a phase in which none looks ready.
    for _ in 0..300 {
        a.write(&route, local, to, Some(1), 0).unwrap();
        assert_eq!(outcome(&mut a), Ok(()));
    }
    for len in [0, 1000, 8] {
        b.send(&back, Outgoing::new(len), |_| ()).unwrap();
    }
    let mut polled = poll_until(&mut b, |polled| polled.overruns > 0);
    b.poll(&mut polled);
    assert_eq!((polled.overruns, polled.results), (1, vec![Err(Fault::OVERRUN); 3]));
    assert_eq!(b.send(&back, Outgoing::default(), |_| ()), Err(PostError::Failed(Fault::OVERRUN)));
    // Peers must not take the overrun queue pair for merely busy.
    a.send(&route, Outgoing::default(), |_| ()).unwrap();
    assert!(
        poll_until(&mut a, |polled| !polled.results.is_empty()).results[0]
            .is_err_and(|fault| fault != Fault::RNR)
    );
}

/// Only a WQE of 128 bytes takes the bytes of a write along, and there are half as many of those.
#[test]
#[allow(unsafe_code)]
fn wide_wqes_halve_the_depth_and_carry_every_length() {
    let device = in_turn()();
    let adapter = device.attr().adapter.clone().unwrap();
    let has_wide = adapter.wide_inline_size > 0;
    let mut qp = device.qp_open(&default_attr().wide_wqes(true)).unwrap();
    let route = qp.route_alloc(&qp.addr()).unwrap();
    let bytes = Vec::from_iter(1..=100);
    static g_target: [AtomicU64; 13] = [const { AtomicU64::new(0) }; 13];
    let target = g_target.as_ptr().cast_mut().cast::<u8>();
    // SAFETY: the memory is static, and is read only between writes.
    let keys = device.register(unsafe { Memory::new(target, 101, Access::REMOTE_WRITE) }).unwrap();
    let to = Remote { addr: target.addr() as u64, key: keys.rkey() };
    for len in 0..=bytes.len() {
        qp.send(&route, Outgoing::new(len), |mut to| to.put_all(&bytes[..len])).unwrap();
        let polled = poll_until(&mut qp, |polled| polled.arrivals + polled.results.len() == 2);
        assert_eq!(polled.last, bytes[..len]);
        if qp.caps().rdma_write {
            qp.write_copy(&route, len, to, None, 0, |mut to| to.put_all(&bytes[..len])).unwrap();
            assert_eq!(outcome(&mut qp), Ok(()));
            // SAFETY: the write has completed.
            let written = unsafe { Reader::from_raw(target, len + 1) }.to_vec();
            assert_eq!(written, [&bytes[..len], &[0]].concat());
        }
    }
    let posts = std::iter::repeat_with(|| qp.send(&route, Outgoing::default(), |_| ()));
    let depth = posts.take_while(Result::is_ok).count();
    assert_eq!(depth, adapter.max_tx_depth / if has_wide { 2 } else { 1 });
}

#[test]
fn every_adapter_of_this_host_is_local() {
    let devices = devices();
    for other in &devices {
        let addr = other.qp_open(&default_attr()).unwrap().addr();
        assert_eq!(addr.gid, other.attr().adapter.as_ref().unwrap().gid);
        assert!(devices[0].is_local(&addr) && !devices[0].is_local(&Addr { gid: [9; 16], ..addr }));
    }
    let software = "[::1]:1:1".parse().unwrap();
    assert!(matches!(devices[0].check_addr(&software), Err(Error::Unreachable { .. })));
}

/// To the emulator any file is a dmabuf. A driver must refuse one that no device has exported.
#[test]
#[allow(unsafe_code)]
fn a_dmabuf_is_reached_through_its_descriptor() {
    let (device, mut file) = (in_turn()(), tempfile::tempfile().unwrap());
    let content: Vec<u8> = (0..251).cycle().take(3 * 4096).collect();
    file.write_all(&content).unwrap();
    // On the emulator, a dmabuf starts at its descriptor's position.
    file.rewind().unwrap();
    // Nothing is mapped there: the addresses only name the range.
    let name = std::ptr::without_provenance_mut(0x10_0000_0000);
    // SAFETY: the file outlives the registrations and the request, and nothing writes it.
    let part = |fd| unsafe { Memory::new(name, 4096, Access::empty()).with_dmabuf(fd, 8192) };
    assert!(device.register(part(-1)).unwrap_err().to_string().starts_with("cannot register"));
    let registration = device.register(part(file.as_raw_fd()));
    assert_eq!(
        registration.is_ok(),
        std::env::var("LD_PRELOAD").is_ok_and(|all| all.contains("efa-emu"))
    );
    let Ok(registration) = registration else { return };

    let mut qp = device.qp_open(&default_attr()).unwrap();
    let route = qp.route_alloc(&qp.addr()).unwrap();
    // SAFETY: the file outlives the request, and nothing writes it.
    let tail = Some(unsafe { Sge::new(name.wrapping_add(100), 1000, registration.lkey()) });
    qp.send(&route, Outgoing::default().tail(tail), |_| {}).unwrap();
    let polled = poll_until(&mut qp, |polled| polled.arrivals > 0 && !polled.results.is_empty());
    assert_eq!(polled.last, content[8292..9292]);
}

/// The conformance suite also accepts a device that cannot.
#[test]
fn a_datagram_queue_pair_can_sleep() {
    let attr = default_attr().kind(QpKind::Datagram).may_sleep(true);
    let mut qp = in_turn()().qp_open(&attr).unwrap();
    assert!(qp.arm() && qp.wait_handle().is_some());
}
