//! The 32-byte endpoint address (`FI_ADDR_EFA`).

use std::fmt;
use std::net::Ipv6Addr;
use std::str::FromStr;

use crate::ParseError;

/// The global identifier of an adapter. It has the form of an IPv6 address.
pub type Gid = [u8; 16];

/// The address of an endpoint.
///
/// A [`Rendezvous`](crate::Rendezvous) carries it to other processes. It prints as the C provider's
/// addresses do, with `host` appended unless that is 0. With the feature `serde` it is
/// serialised as that text.
///
/// ```
/// let addr: efa_device::Addr = "fi_addr_efa://[fe80::1]:7:1234".parse().unwrap();
/// assert_eq!((addr.qpn, addr.connid), (7, 1234));
/// assert_eq!(efa_device::Addr::from_bytes(addr.to_bytes()), addr);
/// ```
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Addr {
    /// The adapter's GID.
    pub gid: Gid,
    /// The queue pair number. Numbers are reused.
    pub qpn: u16,
    /// The connection id, which tells apart successive owners of a QPN. It is also the queue key.
    pub connid: u32,
    /// The [`host_id`](Self::host_id) in the low half. The high half is random, and masks the connid
    /// in the name of the endpoint's shared-memory socket. On an adapter the whole field is 0.
    /// The C provider leaves these bytes undefined, so they are no part of an endpoint's
    /// [`id`](Self::id).
    pub host: u64,
}

impl Addr {
    /// The length of the wire form.
    pub const LEN: usize = 32;
    const SCHEME: &str = "fi_addr_efa://";

    /// Returns the fields that identify the endpoint.
    pub fn id(&self) -> (Gid, u16, u32) {
        (self.gid, self.qpn, self.connid)
    }

    /// Returns what tells apart hosts whose software devices have the same GID. It is 0 on an
    /// adapter, and in an address that was learnt from a packet.
    pub fn host_id(&self) -> u32 {
        self.host as u32
    }

    /// Returns the wire form, which is also what `fi_getname` returns.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let mut bytes = [0; Self::LEN];
        bytes[..16].copy_from_slice(&self.gid);
        bytes[16..18].copy_from_slice(&self.qpn.to_le_bytes());
        bytes[20..24].copy_from_slice(&self.connid.to_le_bytes());
        bytes[24..].copy_from_slice(&self.host.to_le_bytes());
        bytes
    }

    /// Reads the wire form.
    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        fn field<const N: usize>(bytes: &[u8], at: usize) -> [u8; N] {
            std::array::from_fn(|i| bytes[at + i])
        }
        Self {
            gid: field(&bytes, 0),
            qpn: u16::from_le_bytes(field(&bytes, 16)),
            connid: u32::from_le_bytes(field(&bytes, 20)),
            host: u64::from_le_bytes(field(&bytes, 24)),
        }
    }
}

impl fmt::Display for Addr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}[{}]:{}:{}", Self::SCHEME, Ipv6Addr::from(self.gid), self.qpn, self.connid)?;
        if self.host != 0 {
            write!(f, "@{:x}", self.host)?;
        }
        Ok(())
    }
}

impl FromStr for Addr {
    type Err = ParseError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let parse = |text: &str| {
            let rest = text.strip_prefix(Self::SCHEME).unwrap_or(text);
            let (gid, rest) = rest.strip_prefix('[')?.split_once("]:")?;
            let (rest, host) = rest.split_once('@').unwrap_or((rest, "0"));
            let (qpn, connid) = rest.split_once(':')?;
            Some(Self {
                gid: gid.parse::<Ipv6Addr>().ok()?.octets(),
                qpn: qpn.parse().ok()?,
                connid: connid.parse().ok()?,
                host: u64::from_str_radix(host, 16).ok()?,
            })
        };
        parse(&text.trim().to_ascii_lowercase()).ok_or_else(|| {
            let form = "fi_addr_efa://[GID]:QPN:CONNID";
            ParseError(format!("{text:?} is not an EFA address, which looks like {form}"))
        })
    }
}

#[cfg(feature = "serde")]
serde_plain::derive_serialize_from_display!(Addr);
#[cfg(feature = "serde")]
serde_plain::derive_deserialize_from_fromstr!(Addr, "an EFA address");

#[cfg(all(test, not(loom)))]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn survives_bytes_and_text(gid: Gid, qpn: u16, connid: u32, host: u64) {
            let addr = Addr { gid, qpn, connid, host };
            assert_eq!(Addr::from_bytes(addr.to_bytes()), addr);
            assert_eq!(addr.to_string().parse(), Ok(addr));
            assert_eq!(format!(" {}\r\n", addr.to_string().to_uppercase()).parse(), Ok(addr));
        }
    }

    #[test]
    fn bad_text_is_named() {
        for text in ["", "[::1]:1", "[::1]:70000:1", "host:1:2", "[::1]:1:2@xyz"] {
            assert!(text.parse::<Addr>().unwrap_err().to_string().contains(&format!("{text:?}")));
        }
    }
}
