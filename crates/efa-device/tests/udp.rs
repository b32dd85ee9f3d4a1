//! `udp` on real sockets: progress while the application does not poll, and which peers it reaches.
#![cfg(not(loom))]

mod common;

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::time::{Duration, Instant};
use std::{fs, thread};

use common::{Event, poll, send};
use efa_device::udp::{UdpAttr, UdpDevice};
use efa_device::{Addr, AnyQp, Device, Fault, Qp, QpAttr};

const DEADLINE: Duration = Duration::from_secs(30);

fn device(iface: Option<&str>, timeout: Duration) -> Result<UdpDevice, String> {
    let attr = UdpAttr::default().iface(iface.map(str::to_owned)).timeout(timeout);
    UdpDevice::open(&attr).map_err(|error| error.to_string())
}

fn open(timeout: Duration) -> AnyQp {
    device(None, timeout).unwrap().qp_open(&QpAttr::default()).unwrap()
}

/// Polls until there are `count` events.
#[track_caller]
fn events(qp: &mut AnyQp, count: usize) -> Vec<Event> {
    let (start, mut events) = (Instant::now(), Vec::new());
    while events.len() < count {
        assert!(start.elapsed() < DEADLINE, "only {events:?}");
        events.extend(poll(qp));
        thread::yield_now();
    }
    events
}

fn post(qp: &mut AnyQp, to: &Addr, count: u8) {
    let route = qp.route_alloc(to).unwrap();
    for number in 0..count {
        send(qp, &route, &[number]).unwrap();
        qp.flush();
    }
}

/// Returns a plain socket, and `peer`'s address with that socket's port.
fn stand_in(peer: Addr) -> (UdpSocket, Addr) {
    let socket = UdpSocket::bind((Ipv4Addr::LOCALHOST, 0)).unwrap();
    socket.set_read_timeout(Some(Duration::from_millis(10))).unwrap();
    let addr = Addr { qpn: socket.local_addr().unwrap().port(), ..peer };
    (socket, addr)
}

#[test]
fn a_sender_that_has_stopped_polling_gets_through_loss() {
    let (mut a, mut b) = (open(DEADLINE), open(DEADLINE));
    let (relay, relayed) = stand_in(b.addr());
    let [at_a, at_b] = [&a, &b].map(|qp| SocketAddr::from((Ipv4Addr::LOCALHOST, qp.addr().qpn)));
    post(&mut a, &relayed, 20);
    let (start, mut arrived, mut count) = (Instant::now(), Vec::new(), 0);
    let mut datagram = [0; 2000];
    while arrived.len() < 20 {
        assert!(start.elapsed() < DEADLINE);
        if let Ok((len, from)) = relay.recv_from(&mut datagram) {
            count += 1;
            if count > 5 {
                relay.send_to(&datagram[..len], if from == at_a { at_b } else { at_a }).unwrap();
            }
        }
        arrived.extend(poll(&mut b));
    }
    assert_eq!(arrived, Vec::from_iter((0..20).map(|number| Event::Received(vec![number]))));
}

#[test]
fn a_peer_that_does_not_poll_outlasts_the_timeout() {
    let timeout = Duration::from_secs(2);
    let (mut a, mut b) = (open(timeout), open(timeout));
    post(&mut a, &b.addr(), 1);
    assert_eq!(events(&mut a, 1), [Event::Completed(0, Ok(()))]);
    thread::sleep(timeout * 3 / 2);
    post(&mut a, &b.addr(), 1);
    assert_eq!(events(&mut a, 1), [Event::Completed(0, Ok(()))]);
    assert_eq!(events(&mut b, 2), vec![Event::Received(vec![0]); 2]);
}

#[test]
fn a_peer_that_never_answers_fails_after_the_timeout() {
    let timeout = Duration::from_millis(200);
    let (mut a, start) = (open(timeout), Instant::now());
    let (_mute, addr) = stand_in(a.addr());
    post(&mut a, &addr, 1);
    assert_eq!(events(&mut a, 1), [Event::Completed(0, Err(Fault::UNREACHABLE))]);
    assert!(start.elapsed() >= timeout);
}

#[test]
fn builds_with_different_versions_warn_at_both_ends() {
    let log = tempfile::NamedTempFile::new().unwrap();
    tracing_subscriber::fmt().with_writer(log.reopen().unwrap()).init();
    let warnings = |about: &str| fs::read_to_string(&log).unwrap().matches(about).count();
    let (mut a, mut b) = (open(Duration::from_millis(200)), open(DEADLINE));
    let (relay, relayed) = stand_in(b.addr());
    let at_relay = relay.local_addr().unwrap();

    // To the sender, a build of another version is a peer that never answers.
    post(&mut a, &relayed, 1);
    assert_eq!(events(&mut a, 1), [Event::Completed(0, Err(Fault::UNREACHABLE))]);
    assert_eq!(warnings(&format!("{at_relay} has never answered")), 1);
    assert!(warnings("does not have version 3 of the udp protocol") > 0);

    let mut datagram = [0; 2000];
    let len = relay.recv(&mut datagram).unwrap();
    assert_eq!(datagram[0], 0xe3);
    let connid = datagram[4];
    // Version 4 is for another connid, and 1 is sent twice.
    for (first, connid) in [(0xe4, !connid), (0xe1, connid), (0xe1, connid), (0xe2, connid)] {
        (datagram[0], datagram[4]) = (first, connid);
        relay.send_to(&datagram[..len], (Ipv4Addr::LOCALHOST, b.addr().qpn)).unwrap();
    }
    let about = |version| warnings(&format!("from {at_relay}: it has version {version} of"));
    let start = Instant::now();
    while about(2) == 0 {
        assert!(start.elapsed() < DEADLINE && poll(&mut b).is_empty());
        thread::yield_now();
    }
    assert_eq!(([1, 2, 4].map(about), poll(&mut b)), ([1, 1, 0], vec![]));
}

#[test]
fn closing_returns_although_a_peer_never_confirms() {
    let (mut a, start) = (open(10 * DEADLINE), Instant::now());
    let (_mute, addr) = stand_in(a.addr());
    post(&mut a, &addr, 1);
    drop(a);
    assert!(start.elapsed() < DEADLINE);
}

#[test]
fn what_loopback_cannot_reach_is_refused_with_the_variables_name() {
    let device = device(None, DEADLINE).unwrap();
    let ours = device.qp_open(&QpAttr::default()).unwrap().addr();
    let elsewhere = Addr { host: ours.host ^ 1, ..ours };
    let on_network =
        Addr { gid: Ipv4Addr::new(192, 0, 2, 1).to_ipv6_mapped().octets(), ..elsewhere };
    for addr in [elsewhere, on_network] {
        assert!(device.check_addr(&addr).unwrap_err().to_string().contains("FI_EFA_UDP_IFACE"));
    }
}

#[test]
fn an_interface_is_named_or_addressed() {
    assert_eq!(device(Some(" 127.0.0.1 "), DEADLINE).unwrap().ip(), Ipv4Addr::LOCALHOST);
    for wrong in ["no-such-interface", "0.0.0.0"] {
        let error = device(Some(wrong), DEADLINE).unwrap_err();
        assert!(error.contains(&format!("FI_EFA_UDP_IFACE={wrong} ")), "{error}");
        assert!(error.contains("127.0.0.1"), "{error}");
    }
}
