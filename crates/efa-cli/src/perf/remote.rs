//! A side channel over TCP, to a follower on another host.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::link::Link;

const PORT: u16 = 7473;
/// The two commands may be started at once, in either order.
const GRACE: Duration = Duration::from_secs(5);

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
    let listener = match port {
        Ok(port) => {
            let anywhere = [(Ipv6Addr::UNSPECIFIED, port).into(), ([0; 4], port).into()];
            TcpListener::bind::<&[SocketAddr]>(&anywhere)
        }
        Err(_) => TcpListener::bind(with_port(place)),
    };
    let place = port.map_or_else(|_| with_port(place), |port| format!("port {port}"));
    let listener = listener.with_context(|| format!("cannot listen on {place}"))?;
    eprintln!("Waiting on {} for `efa perf HOST`.", listener.local_addr()?);
    let (stream, leader) = listener.accept()?;
    Ok((link(stream)?, SocketAddr::new(leader.ip().to_canonical(), leader.port())))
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
                thread::sleep(Duration::from_millis(20));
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
