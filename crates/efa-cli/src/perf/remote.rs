//! A side channel over TCP, to a follower on another host.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::link::Link;

const PORT: u16 = 7473;
/// The two commands may be started at once, in either order.
const GRACE: Duration = Duration::from_secs(5);
const RETRY: Duration = Duration::from_millis(20);

/// Adds the port, unless `place` has one.
fn with_port(place: &str) -> String {
    let place = place.trim();
    match place.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => SocketAddr::new(ip, PORT).to_string(),
        Err(_) if place.contains(':') => place.to_owned(),
        Err(_) => format!("{place}:{PORT}"),
    }
}

/// Waits for one leader at `place`. Without a host in it, that is every address.
pub fn accept(place: &str) -> Result<(Link, SocketAddr)> {
    let port =
        if place.is_empty() { Ok(PORT) } else { place.trim().trim_start_matches(':').parse() };
    let listeners = match port {
        Ok(port) => bind_both(Ipv6Addr::UNSPECIFIED, Ipv4Addr::UNSPECIFIED, port),
        Err(_) => TcpListener::bind(with_port(place)).map(|listener| vec![listener]),
    };
    let place = port.map_or_else(|_| with_port(place), |port| format!("port {port}"));
    let listeners = listeners.with_context(|| format!("cannot listen on {place}"))?;
    eprintln!("Waiting on {} for `efa perf HOST`.", listeners[0].local_addr()?);
    let (stream, leader) = accept_any(&listeners)?;
    Ok((link(stream)?, SocketAddr::new(leader.ip().to_canonical(), leader.port())))
}

/// One listener, or two where one for IPv6 does not take IPv4 as well, as on Windows.
fn bind_both(v6: Ipv6Addr, v4: Ipv4Addr, port: u16) -> io::Result<Vec<TcpListener>> {
    let Ok(first) = TcpListener::bind((v6, port)) else {
        return Ok(vec![TcpListener::bind((v4, port))?]);
    };
    let second = TcpListener::bind((v4, first.local_addr()?.port()));
    Ok([first].into_iter().chain(second).collect())
}

fn accept_any(listeners: &[TcpListener]) -> io::Result<(TcpStream, SocketAddr)> {
    listeners.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
    let is_news = |it: &io::Result<_>| !matches!(it, Err(e) if e.kind() == ErrorKind::WouldBlock);
    loop {
        match listeners.iter().map(TcpListener::accept).find(is_news).transpose()? {
            Some((stream, from)) => return stream.set_nonblocking(false).map(|()| (stream, from)),
            None => thread::sleep(RETRY),
        }
    }
}

pub fn connect(host: &str) -> Result<Link> {
    let place = with_port(host);
    let addrs = place.to_socket_addrs().with_context(|| format!("cannot find {place}"))?;
    let (addrs, start) = (Vec::from_iter(addrs), Instant::now());
    loop {
        let mut attempt = Err(ErrorKind::NotFound.into());
        for addr in &addrs {
            attempt = attempt.or_else(|_: io::Error| TcpStream::connect_timeout(addr, GRACE));
        }
        match attempt {
            Err(error)
                if error.kind() == ErrorKind::ConnectionRefused && start.elapsed() < GRACE =>
            {
                thread::sleep(RETRY);
            }
            attempt => {
                let advice =
                    || format!("cannot reach {place}: is `efa perf --listen` running there?");
                return link(attempt.with_context(advice)?);
            }
        }
    }
}

fn link(stream: TcpStream) -> Result<Link> {
    stream.set_nodelay(true)?;
    Ok(Link::construct(stream.try_clone()?, stream))
}

#[test]
fn a_host_is_read_as_people_type_it() {
    for (typed, meant) in [
        (" node-1 ", "node-1:7473"),
        ("node-1:9", "node-1:9"),
        ("192.0.2.1", "192.0.2.1:7473"),
        ("2001:db8::1", "[2001:db8::1]:7473"),
        ("[2001:db8::1]", "[2001:db8::1]:7473"),
        ("[2001:db8::1]:9", "[2001:db8::1]:9"),
    ] {
        assert_eq!(with_port(typed), meant);
    }
}

#[test]
fn a_listener_for_ipv6_alone_is_joined_by_one_for_ipv4() {
    let listeners = bind_both(Ipv6Addr::LOCALHOST, Ipv4Addr::LOCALHOST, 0).unwrap();
    let port = listeners[0].local_addr().unwrap().port();
    let leader = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    assert_eq!(accept_any(&listeners).unwrap().1, leader.local_addr().unwrap());
}
