//! What the simulator promises beyond the device contract.
#![cfg(not(loom))]

mod common;

use std::sync::atomic::AtomicU8;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, mpsc};
use std::time::Duration;

use common::Event::{self, Completed, Received};
use common::{poll, send};
use efa_device::sim::{SimAttr, SimNet, Verdict};
use efa_device::{
    Access, AnyQp, Device, Fault, Memory, Outgoing, PostError, Qp, QpAttr, Registration, Route, Sge,
};

const SECOND: Duration = Duration::from_secs(1);

/// Two queue pairs on two hosts, and a route from `a` to `b`.
struct Pair {
    net: SimNet,
    hosts: [Arc<dyn Device>; 2],
    a: AnyQp,
    b: AnyQp,
    route: Route,
}

impl Pair {
    fn new(attr: SimAttr) -> Self {
        let net = SimNet::open(attr);
        let hosts = [net.device(), net.device()];
        let [mut a, b] = hosts.each_ref().map(|host| host.qp_open(&QpAttr::default()).unwrap());
        let route = a.route_alloc(&b.addr()).unwrap();
        Self { net, hosts, a, b, route }
    }

    fn send(&mut self, byte: u8) {
        send(&mut self.a, &self.route, &[byte]).unwrap();
        self.a.flush();
    }

    /// Posts a packet that is all tail, and does not flush.
    #[allow(unsafe_code)]
    fn post_zero_copy(&mut self, byte: &'static AtomicU8) -> Registration {
        // SAFETY: the byte is static and atomic. A test that changes it does so between two calls
        // of the simulator, which is how that is meant to catch it.
        let registration = unsafe { Memory::new(byte.as_ptr(), 1, Access::empty()) };
        let registration = self.hosts[0].register(registration).unwrap();
        // SAFETY: the byte is static and atomic, so it outlives the request and may be changed.
        let tail = Some(unsafe { Sge::new(byte.as_ptr(), 1, registration.lkey()) });
        self.a.send(&self.route, Outgoing::default().tail(tail), |_| ()).unwrap();
        registration
    }
}

/// Returns every event of 100 sends, in order.
fn history(attr: SimAttr) -> Vec<Event> {
    let mut pair = Pair::new(attr);
    let mut events = Vec::new();
    for i in 0..100 {
        // After a refusal, the send queue stays full until the next poll.
        if send(&mut pair.a, &pair.route, &[i]).is_err() {
            events.extend(poll(&mut pair.a));
        }
    }
    pair.a.flush();
    events.extend((0..1000).flat_map(|_| [poll(&mut pair.b), poll(&mut pair.a)].concat()));
    assert!(pair.net.is_quiet());
    events
}

fn received(events: &[Event]) -> Vec<u8> {
    events
        .iter()
        .filter_map(|e| if let Received(bytes) = e { Some(bytes[0]) } else { None })
        .collect()
}

#[test]
fn the_seed_decides_the_run() {
    let max_delay = Duration::from_micros(100);
    let faulty =
        |seed| SimAttr::default().seed(seed).max_delay(max_delay).refusal_rate(0.2).rnr_rate(0.2);
    let run = history(faulty(1));
    assert_eq!(run, history(faulty(1)));
    assert_ne!(run, history(faulty(2)));

    let count =
        |wanted| run.iter().filter(|e| matches!(e, Completed(_, r) if *r == wanted)).count();
    let (delivered, not_ready) = (count(Ok(())), count(Err(Fault::RNR)));
    assert!(not_ready > 0 && delivered + not_ready < 100);
    assert!(received(&run).len() == delivered && !received(&run).is_sorted());
}

#[test]
fn a_network_without_delays_keeps_the_order() {
    assert!(received(&history(SimAttr::default())).into_iter().eq(0..100));
}

#[test]
fn a_reply_can_overtake_the_completion_of_its_cause() {
    let overtakes = |seed| {
        let mut pair = Pair::new(SimAttr::default().seed(seed).max_delay(SECOND / 10_000));
        pair.send(1);
        assert!((0..200).any(|_| !poll(&mut pair.b).is_empty()));
        let back = pair.b.route_alloc(&pair.a.addr()).unwrap();
        send(&mut pair.b, &back, &[2]).unwrap();
        pair.b.flush();
        pair.net.advance(SECOND);
        poll(&mut pair.a) == [Received(vec![2]), Completed(1, Ok(()))]
    };
    assert!((0..20).any(overtakes) && !(0..20).all(overtakes));
}

#[test]
fn a_request_waits_for_flush_and_holds_its_slot_until_polled() {
    let mut pair = Pair::new(SimAttr::default().tx_depth(1));
    send(&mut pair.a, &pair.route, &[1]).unwrap();
    pair.net.advance(SECOND);
    assert!(poll(&mut pair.b).is_empty() && !pair.net.is_quiet());
    pair.a.flush();
    assert_eq!(poll(&mut pair.b), [Received(vec![1])]);
    assert_eq!(send(&mut pair.a, &pair.route, &[2]), Err(PostError::QueueFull));
    assert_eq!(poll(&mut pair.a), [Completed(1, Ok(()))]);
    assert!(pair.net.is_quiet());
    assert_eq!(pair.net.now(), SECOND + Duration::from_micros(3));
    pair.send(2);
}

#[test]
fn a_full_receiver_is_not_ready() {
    let mut pair = Pair::new(SimAttr::default().rx_depth(1));
    pair.send(1);
    pair.send(2);
    pair.net.advance(SECOND);
    assert_eq!(poll(&mut pair.a), [Completed(1, Ok(())), Completed(2, Err(Fault::RNR))]);
    assert_eq!(poll(&mut pair.b), [Received(vec![1])]);
}

#[test]
fn the_filter_sees_each_packet_once_and_decides() {
    let mut pair = Pair::new(SimAttr::default());
    let ((tell, seen), net) = (mpsc::channel(), pair.net.clone());
    let verdicts =
        [Verdict::Delay(SECOND), Verdict::Refuse, Verdict::Fail(Fault::RESET), Verdict::Deliver];
    pair.net.set_filter(move |from, to, packet| {
        tell.send((*from, *to, packet[0], net.now())).unwrap();
        verdicts[usize::from(packet[0])]
    });
    (0..4).for_each(|i| pair.send(i));
    assert_eq!(poll(&mut pair.b), [Received(vec![3])]);
    pair.net.advance(SECOND);
    assert_eq!(poll(&mut pair.b), [Received(vec![0])]);
    let results = [(1, Err(Fault::RNR)), (2, Err(Fault::RESET)), (3, Ok(())), (0, Ok(()))];
    assert_eq!(poll(&mut pair.a), results.map(|(token, result)| Completed(token, result)));
    let expected = (0..4).map(|i| (pair.a.addr(), pair.b.addr(), i, Duration::ZERO));
    assert!(seen.try_iter().eq(expected));
    // The filter holds a handle to the network that holds it.
    pair.net.set_filter(|_, _, _| Verdict::Deliver);
}

#[test]
fn a_killed_queue_pair_is_silent_and_its_number_is_reused() {
    let mut pair = Pair::new(SimAttr::default());
    let dead = pair.b.addr();
    pair.send(1);
    pair.net.kill(&dead);
    pair.send(2);
    let mut successor = pair.hosts[1].qp_open(&QpAttr::default()).unwrap();
    assert!(successor.addr().qpn == dead.qpn && successor.addr().connid != dead.connid);
    pair.send(3);
    let back = pair.b.route_alloc(&pair.a.addr()).unwrap();
    send(&mut pair.b, &back, &[4]).unwrap();
    pair.b.flush();
    let results = [(1, Ok(())), (2, Err(Fault::UNRESPONSIVE)), (3, Err(Fault::NO_QP))];
    assert_eq!(poll(&mut pair.a), results.map(|(token, result)| Completed(token, result)));
    assert_eq!(poll(&mut pair.b), []);

    // Dropping what was killed leaves its successor alone.
    drop(pair.b);
    let route = pair.a.route_alloc(&successor.addr()).unwrap();
    send(&mut pair.a, &route, &[5]).unwrap();
    pair.a.flush();
    assert_eq!(poll(&mut successor), [Received(vec![5])]);
}

#[test]
fn a_source_that_changes_in_flight_is_a_violation() {
    static g_byte: AtomicU8 = AtomicU8::new(1);
    let mut pair = Pair::new(SimAttr::default());
    let _before_delivery = pair.post_zero_copy(&g_byte);
    g_byte.store(2, Relaxed);
    pair.a.flush();
    assert_eq!(poll(&mut pair.b), [Received(vec![2])]);
    poll(&mut pair.a);
    assert_eq!(pair.net.violations().len(), 1);

    let _after_delivery = pair.post_zero_copy(&g_byte);
    pair.a.flush();
    g_byte.store(3, Relaxed);
    poll(&mut pair.a);
    assert!(pair.net.violations()[1].contains("changed before its completion"));
}

#[test]
fn a_registration_dropped_in_flight_is_a_violation() {
    static g_byte: AtomicU8 = AtomicU8::new(1);
    let mut pair = Pair::new(SimAttr::default());
    drop(pair.post_zero_copy(&g_byte));
    pair.a.flush();
    assert_eq!(poll(&mut pair.a), [Completed(0, Err(Fault::BAD_LOCAL_KEY))]);
    assert_eq!(poll(&mut pair.b), []);
    assert!(pair.net.violations()[0].contains("was dropped"));
}

#[test]
fn memory_is_free_after_its_completion_or_its_queue_pair() {
    static g_byte: AtomicU8 = AtomicU8::new(1);
    let mut pair = Pair::new(SimAttr::default().max_delay(SECOND));
    let completed = pair.post_zero_copy(&g_byte);
    pair.a.flush();
    pair.net.advance(2 * SECOND);
    poll(&mut pair.a);
    drop(completed);

    let unpolled = pair.post_zero_copy(&g_byte);
    pair.a.flush();
    pair.net.advance(2 * SECOND);
    let in_flight = pair.post_zero_copy(&g_byte);
    pair.a.flush();
    let unflushed = pair.post_zero_copy(&g_byte);
    drop((pair.a, unpolled, in_flight, unflushed));
    g_byte.store(2, Relaxed);
    pair.net.advance(2 * SECOND);
    assert_eq!(received(&poll(&mut pair.b)), [1, 1]);
    assert!(pair.net.violations().is_empty() && pair.net.is_quiet());
}
