//! The addresses in `fi_getinfo`'s `node`, `service` and hints. A node is an adapter's GID, written
//! as an IPv6 address, and a service is a queue pair number.

use std::net::Ipv6Addr;

use efa_device::{Addr, Gid};

use crate::abi::*;
use crate::caps::HintResult;

pub struct Addresses {
    /// Selects the adapter that has this address.
    pub src: Option<RawAddr>,
    pub dest: Option<RawAddr>,
}

impl Addresses {
    pub fn new(
        node: &Text,
        service: &Text,
        flags: u64,
        hints: Option<&fi_info>,
    ) -> HintResult<Self> {
        let src = || hints.map_or(Ok(None), |it| hinted("src", &it.src_addr, it.src_addrlen));
        let dest = || hints.map_or(Ok(None), |it| hinted("dest", &it.dest_addr, it.dest_addrlen));
        Ok(match (node.get(), service.get()) {
            // An endpoint cannot choose its queue pair number, so the service is ignored.
            (node, _) if flags & FI_SOURCE != 0 => {
                Self { src: node.map(|node| parse(&node, None)).transpose()?, dest: dest()? }
            }
            (Some(node), service) => {
                Self { src: src()?, dest: Some(parse(&node, service.as_deref())?) }
            }
            (None, Some(_)) => return Err("a service needs a node or FI_SOURCE".into()),
            (None, None) => Self { src: src()?, dest: dest()? },
        })
    }
}

pub fn raw(gid: Gid, qpn: u16) -> RawAddr {
    let mut addr = Addr::from_bytes([0; Addr::LEN]);
    (addr.gid, addr.qpn) = (gid, qpn);
    addr.to_bytes()
}

fn hinted(name: &str, addr: &Ptr<RawAddr>, len: usize) -> HintResult<Option<RawAddr>> {
    match len {
        _ if addr.as_ptr().is_null() => Ok(None),
        Addr::LEN => Ok(addr.get().copied()),
        _ => Err(format!("{name}_addrlen is not {}", Addr::LEN)),
    }
}

/// Parses a node and a service, or a whole address as `fi_av_straddr` prints it.
fn parse(node: &str, service: Option<&str>) -> HintResult<RawAddr> {
    let Ok(gid) = node.parse::<Ipv6Addr>() else {
        return node.parse().map(|addr: Addr| addr.to_bytes()).map_err(|why| why.to_string());
    };
    let qpn = service.map_or(Ok(0), str::parse);
    Ok(raw(gid.octets(), qpn.map_err(|_| "the service is not a queue pair's number")?))
}
