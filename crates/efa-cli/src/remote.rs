//! The control channel over TCP, to a process on another host.

use std::io::{self, ErrorKind};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, TcpListener, TcpStream, ToSocketAddrs};
use std::thread;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use crate::control_channel::{ControlChannel, Protocol};
use crate::output;

const PORT: u16 = 7473;
const RETRY_INTERVAL: Duration = Duration::from_millis(20);

/// Adds the default port, unless `address` has one.
fn with_port(address: &str) -> Result<String> {
    let address = address.trim();
    // The resolver would take a number for an IPv4 address.
    let has_host =
        address.split(':').next().is_some_and(|it| it.contains(|c: char| !c.is_numeric()));
    Ok(match address.trim_matches(['[', ']']).parse::<IpAddr>() {
        Ok(ip) => SocketAddr::new(ip, PORT).to_string(),
        Err(_) => {
            let port = address.rsplit_once(':').map_or(Ok(PORT), |(_, port)| port.parse());
            let why = "is not HOST or HOST:PORT, with a port up to 65535";
            ensure!(has_host && port.is_ok(), "{address:?} {why}");
            if address.contains(':') { address.to_owned() } else { format!("{address}:{PORT}") }
        }
    })
}

/// Validates a `HOST[:PORT]` argument.
pub fn parse_host(text: &str) -> Result<String> {
    with_port(text).map(|_| text.trim().to_owned())
}

/// Validates the argument of `--listen`: an address, a port, both or neither.
pub fn parse_listen(text: &str) -> Result<String> {
    let text = text.trim();
    let has_no_host = text.is_empty() || text.trim_start_matches(':').parse::<u16>().is_ok();
    if has_no_host { Ok(text.to_owned()) } else { parse_host(text) }
}

/// Accepts one connection at `address`, or on every address if it names no host.
pub fn accept<N: Protocol>(address: &str) -> Result<(ControlChannel<N>, SocketAddr)> {
    let port =
        if address.is_empty() { Ok(PORT) } else { address.trim().trim_start_matches(':').parse() };
    let address =
        port.as_ref().map_or_else(|_| with_port(address), |port| Ok(format!("port {port}")))?;
    let listeners = match port {
        Ok(port) => bind_both(Ipv6Addr::UNSPECIFIED, Ipv4Addr::UNSPECIFIED, port),
        Err(_) => TcpListener::bind(&address).map(|listener| vec![listener]),
    };
    let listeners = listeners.with_context(|| format!("cannot listen on {address}"))?;
    let address = listeners[0].local_addr()?;
    output::stderr(format_args!("Waiting on {address} for `efa {} HOST`.", N::COMMAND));
    channel_over(accept_any(&listeners)?)
}

/// Binds one listener, or two where an IPv6 socket does not accept IPv4, as on Windows.
fn bind_both(v6: Ipv6Addr, v4: Ipv4Addr, port: u16) -> io::Result<Vec<TcpListener>> {
    let Ok(first) = TcpListener::bind((v6, port)) else {
        return Ok(vec![TcpListener::bind((v4, port))?]);
    };
    let second = TcpListener::bind((v4, first.local_addr()?.port()));
    Ok([first].into_iter().chain(second).collect())
}

fn accept_any(listeners: &[TcpListener]) -> io::Result<TcpStream> {
    listeners.iter().try_for_each(|listener| listener.set_nonblocking(true))?;
    let is_ready = |it: &io::Result<_>| !matches!(it, Err(e) if e.kind() == ErrorKind::WouldBlock);
    loop {
        match listeners.iter().map(TcpListener::accept).find(is_ready).transpose()? {
            Some((stream, _)) => return stream.set_nonblocking(false).map(|()| stream),
            None => thread::sleep(RETRY_INTERVAL),
        }
    }
}

/// Connects, and retries a refusal until `timeout`, so that either command can start first.
pub fn connect<N: Protocol>(
    host: &str,
    timeout: Duration,
) -> Result<(ControlChannel<N>, SocketAddr)> {
    let address = with_port(host)?;
    let addrs = address.to_socket_addrs().with_context(|| format!("cannot find {address}"))?;
    let (addrs, start) = (Vec::from_iter(addrs), Instant::now());
    loop {
        let mut attempt = Err(ErrorKind::NotFound.into());
        for addr in &addrs {
            attempt = attempt.or_else(|_: io::Error| TcpStream::connect_timeout(addr, timeout));
        }
        let is_refused =
            attempt.as_ref().is_err_and(|it| it.kind() == ErrorKind::ConnectionRefused);
        if !is_refused || start.elapsed() >= timeout {
            return channel_over(attempt.with_context(|| format!("cannot reach {address}"))?);
        }
        thread::sleep(RETRY_INTERVAL);
    }
}

fn channel_over<N: Protocol>(stream: TcpStream) -> Result<(ControlChannel<N>, SocketAddr)> {
    stream.set_nodelay(true)?;
    let other = stream.peer_addr().context("the other process has hung up")?;
    let other = SocketAddr::new(other.ip().to_canonical(), other.port());
    Ok((ControlChannel::construct(stream.try_clone()?, stream), other))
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
        assert_eq!(with_port(typed).unwrap(), meant);
    }
    for typed in ["", "9000", ":9000", "99999", ":99999", "node-1:99999", "node-1:"] {
        assert!(with_port(typed).unwrap_err().to_string().contains("HOST:PORT"), "{typed}");
    }
}

#[test]
fn a_listener_for_ipv6_alone_is_joined_by_one_for_ipv4() {
    let listeners = bind_both(Ipv6Addr::LOCALHOST, Ipv4Addr::LOCALHOST, 0).unwrap();
    let port = listeners[0].local_addr().unwrap().port();
    let client = TcpStream::connect((Ipv4Addr::LOCALHOST, port)).unwrap();
    assert_eq!(accept_any(&listeners).unwrap().peer_addr().unwrap(), client.local_addr().unwrap());
}
