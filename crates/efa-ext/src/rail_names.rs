//! The address of a rail group and the descriptor of its memory, which are sent to peers.
//!
//! Both byte forms start with a version (1), a letter for the kind, the number of rails and five
//! zeros. An address goes on with 32 bytes for each rail; a descriptor with the region's address,
//! its length and a key for each rail, as little-endian 64-bit words.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;

use crate::{Addr, Error, Region, RmaIov, Window};

/// The most rails in a group.
pub const MAX_RAILS: usize = 64;
const VERSION: u8 = 1;

/// The address of a rail group. It prints as the addresses of its rails, separated by commas.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct RailAddr(pub(crate) Vec<Addr>);

impl RailAddr {
    /// Returns each rail's address.
    pub fn rails(&self) -> &[Addr] {
        &self.0
    }

    /// Encodes the address for a message or a file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let rails = self.0.iter().flat_map(Addr::to_bytes);
        header(b'A', self.0.len()).into_iter().chain(rails).collect()
    }

    /// Decodes the result of [`to_bytes`](Self::to_bytes).
    ///
    /// # Errors
    /// [`Error::Invalid`] if the kind, version, rail count or length is wrong.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let body = body(bytes, b'A', "address", |rails| rails * Addr::LEN)?;
        Ok(Self(body.as_chunks().0.iter().map(|addr| Addr::from_bytes(*addr)).collect()))
    }
}

impl fmt::Display for RailAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.iter().map(Addr::to_string).collect::<Vec<_>>().join(","))
    }
}

impl FromStr for RailAddr {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        check_count(text.split(',').count())?;
        Ok(Self(text.split(',').map(Addr::from_str).collect::<Result<_, _>>()?))
    }
}

/// A region's address, length and key on each rail. It prints as its bytes in hexadecimal.
///
/// Whoever has it may access the region, so treat it as a key.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct RailDesc {
    addr: u64,
    len: u64,
    pub(crate) keys: Vec<u64>,
}

impl RailDesc {
    pub(crate) fn new(addr: u64, len: u64, keys: impl Iterator<Item = u64>) -> Self {
        Self { addr, len, keys: keys.take(MAX_RAILS).collect() }
    }

    /// Returns the region's length in bytes.
    pub fn size(&self) -> u64 {
        self.len
    }

    /// Returns a subrange, or `None` if `range` is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        let RmaIov { addr, len, .. } = self.on(0).slice(range)?;
        Some(Self { addr, len, keys: self.keys.clone() })
    }

    /// Returns the region with the key that local rail `index` uses.
    pub(crate) fn on(&self, index: usize) -> RmaIov {
        RmaIov { addr: self.addr, len: self.len, key: self.keys[index % self.keys.len()] }
    }

    /// Encodes the descriptor for a message or a file.
    pub fn to_bytes(&self) -> Vec<u8> {
        let words = [self.addr, self.len].into_iter().chain(self.keys.iter().copied());
        header(b'D', self.keys.len()).into_iter().chain(words.flat_map(u64::to_le_bytes)).collect()
    }

    /// Decodes the result of [`to_bytes`](Self::to_bytes).
    ///
    /// # Errors
    /// [`Error::Invalid`] if the kind, version, rail count or length is wrong, or the range wraps.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let words = body(bytes, b'D', "descriptor", |rails| (2 + rails) * 8)?.as_chunks().0;
        let [addr, len] = [words[0], words[1]].map(u64::from_le_bytes);
        addr.checked_add(len).ok_or_else(|| Error::invalid("the descriptor names no memory"))?;
        Ok(Self::new(addr, len, words[2..].iter().copied().map(u64::from_le_bytes)))
    }
}

impl From<&Window> for RailDesc {
    fn from(window: &Window) -> Self {
        Self::new(window.iov().addr, window.iov().len, window.keys())
    }
}

/// The region must be registered with the group's domains, in their order.
impl TryFrom<&Region> for RailDesc {
    type Error = Error;

    fn try_from(region: &Region) -> Result<Self, Error> {
        let iovs: Option<Vec<_>> = region.keys()?.iovs.into_iter().collect();
        let iovs = iovs.ok_or_else(|| Error::invalid("the region has lost its key on a rail"))?;
        Ok(Self::new(iovs[0].addr, iovs[0].len, iovs.iter().map(|iov| iov.key)))
    }
}

impl fmt::Display for RailDesc {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.to_bytes()))
    }
}

impl FromStr for RailDesc {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let not_hex = |why| Error::invalid(format!("this is no rail group's descriptor: {why}"));
        Self::from_bytes(&hex::decode(text.trim()).map_err(not_hex)?)
    }
}

#[cfg(feature = "serde")]
mod as_text {
    use serde_plain::{derive_deserialize_from_fromstr, derive_serialize_from_display};

    use super::{RailAddr, RailDesc};

    derive_serialize_from_display!(RailAddr);
    derive_deserialize_from_fromstr!(RailAddr, "a rail group's address");
    derive_serialize_from_display!(RailDesc);
    derive_deserialize_from_fromstr!(RailDesc, "a rail group's descriptor");
}

pub(crate) fn check_count(rails: usize) -> Result<(), Error> {
    let why = || Error::invalid(format!("a group has 1 to {MAX_RAILS} rails, not {rails}"));
    (1..=MAX_RAILS).contains(&rails).then_some(()).ok_or_else(why)
}

fn header(kind: u8, rails: usize) -> [u8; 8] {
    [VERSION, kind, rails as u8, 0, 0, 0, 0, 0]
}

/// Checks the header, and returns the rest. `len` gives its expected length from the rail count.
fn body<'a>(
    bytes: &'a [u8],
    kind: u8,
    name: &str,
    len: fn(usize) -> usize,
) -> Result<&'a [u8], Error> {
    let why = match bytes.split_first_chunk::<8>() {
        Some((header, _)) if header[1] != kind => "it starts with other bytes".into(),
        Some((&[VERSION, _, rails, ..], body)) => match len(rails.into()) {
            len if len == body.len() => return check_count(rails.into()).map(|()| body),
            len => format!("it has {} bytes, and needs {}", bytes.len(), 8 + len),
        },
        Some((header, _)) => {
            format!("it has version {}, and this build reads {VERSION}", header[0])
        }
        None => "it is too short".into(),
    };
    Err(Error::invalid(format!("this is no rail group's {name}: {why}")))
}
