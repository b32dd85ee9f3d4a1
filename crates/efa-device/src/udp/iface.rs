//! The address that a device binds to, and which peers it can reach. A GID is an IP address.

use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr, UdpSocket};

use crate::{Addr, Error, Gid};

pub(super) fn gid(ip: IpAddr) -> Gid {
    match ip {
        IpAddr::V4(ip) => ip.to_ipv6_mapped().octets(),
        IpAddr::V6(ip) => ip.octets(),
    }
}

pub(super) fn socket_addr(addr: &Addr) -> SocketAddr {
    SocketAddr::new(Ipv6Addr::from(addr.gid).to_canonical(), addr.qpn)
}

/// Resolves the value of FI_EFA_UDP_IFACE. Among an interface's addresses, IPv4 is preferred.
pub(super) fn resolve(name: Option<&str>) -> Result<IpAddr, Error> {
    let Some(name) = name.map(str::trim) else { return Ok(Ipv4Addr::LOCALHOST.into()) };
    let all = if_addrs::get_if_addrs().map_err(Error::os("list the network interfaces"))?;
    let ip = name.trim_matches(['[', ']']).parse().ok().map(|ip: IpAddr| ip.to_canonical());
    let named = all.iter().filter(|it| it.name.eq_ignore_ascii_case(name) || Some(it.ip()) == ip);
    named.map(if_addrs::Interface::ip).min_by_key(IpAddr::is_ipv6).ok_or_else(|| {
        let known: Vec<_> = all.iter().map(|it| format!("{} {}", it.name, it.ip())).collect();
        Error::NoDevice(format!(
            "FI_EFA_UDP_IFACE={name} is neither an interface with an address nor such an address; \
             this host has {}",
            if known.is_empty() { "none".to_owned() } else { known.join(", ") }
        ))
    })
}

/// Refuses an address that no socket at `local` on the host `host` can reach.
pub(super) fn check(local: IpAddr, host: u32, addr: &Addr) -> Result<(), Error> {
    let ip = socket_addr(addr).ip();
    let is_elsewhere = addr.host_id() != host;
    let why = if ip.is_unspecified() || ip.is_multicast() || addr.qpn == 0 {
        "no udp endpoint has such an address"
    } else if ip.is_loopback() && is_elsewhere && addr.host_id() != 0 {
        "it is on the loopback of another host or network namespace: \
         set FI_EFA_UDP_IFACE to a network interface on both"
    } else if local.is_loopback() && !ip.is_loopback() && is_elsewhere {
        "this endpoint is on loopback: set FI_EFA_UDP_IFACE to a network interface"
    } else if local.is_ipv4() != ip.is_ipv4() {
        "one end has IPv4 and the other IPv6: set FI_EFA_UDP_IFACE to addresses of one kind"
    } else {
        return Ok(());
    };
    Err(Error::Unreachable { addr: *addr, why })
}

/// Does [`check`], and also consults this host's routing table. Nothing is sent.
pub(super) fn check_route(local: &Addr, to: &Addr) -> Result<SocketAddr, Error> {
    let (ip, socket) = (socket_addr(local).ip(), socket_addr(to));
    check(ip, local.host_id(), to)?;
    // If no descriptor is left for the check, the first packet finds out.
    let has_no_route = || UdpSocket::bind((ip, 0)).is_ok_and(|it| it.connect(socket).is_err());
    if ip != socket.ip() && has_no_route() {
        let why = "no route leads there from the interface that FI_EFA_UDP_IFACE names";
        return Err(Error::Unreachable { addr: *to, why });
    }
    Ok(socket)
}
