//! `udp` on real sockets: what happens while its owner does not poll, and whom it reaches.
#![cfg(not(loom))]

mod common;

use std::net::{Ipv4Addr, SocketAddr, UdpSocket};
use std::thread;
use std::time::{Duration, Instant};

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

/// A socket of the test's, and an address at which it stands for `peer`.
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
