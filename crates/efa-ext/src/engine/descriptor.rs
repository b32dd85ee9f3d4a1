//! What a grant's holder needs to reach its regions.

use std::fmt;
use std::ops::Range;
use std::str::FromStr;
use std::sync::Arc;

use serde::{Deserialize, Serialize};

use super::shared::{AddrId, Shared};
use crate::{Access, Addr, Error, MAX_RAILS, Region};

/// The version and the kind, as in the other names of rails.
const HEADER: [u8; 2] = [1, b'G'];

/// The regions of a [`Grant`](crate::Grant), as its peer names them. It prints as its bytes in
/// hexadecimal, and works only for that peer.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Descriptor {
    whole: Arc<Whole>,
    pub(super) selected: Range<usize>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
struct Whole {
    engine: AddrId,
    /// The number that the granting engine has for the connection.
    connection: u64,
    grant: u64,
    rails: Vec<[u8; Addr::LEN]>,
    regions: Vec<RemoteRegion>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) struct RemoteRegion {
    pub(super) addr: u64,
    pub(super) len: u64,
    pub(super) is_readable: bool,
    pub(super) is_writable: bool,
    /// An index into the descriptor's rails, and the key on that rail.
    pub(super) keys: Vec<(u8, u64)>,
}

impl Descriptor {
    /// The most regions of one grant.
    pub const MAX_REGIONS: usize = 1024;

    /// Describes `regions` with their present keys. `grant` is called only on success.
    pub(super) fn describe(
        shared: &Shared,
        connection: u64,
        grant: impl FnOnce() -> u64,
        regions: &[Region],
    ) -> Result<Self, Error> {
        if !(1..=Self::MAX_REGIONS).contains(&regions.len()) {
            let (most, count) = (Self::MAX_REGIONS, regions.len());
            return Err(Error::invalid(format!("a grant has 1 to {most} regions, not {count}")));
        }
        let mut rails = Vec::new();
        let mut describe = |region: &Region| {
            let (iovs, access) = (region.keys()?.iovs, region.access());
            let (mut addr, mut keys) = (0, Vec::new());
            for (_, rail, place) in shared.rails_of(region)? {
                let (Some(iov), rail) = (iovs[place], rail.to_bytes()) else { continue };
                let index = rails.iter().position(|known| *known == rail).unwrap_or(rails.len());
                rails.extend((index == rails.len()).then_some(rail));
                keys.push((index as u8, iov.key));
                addr = iov.addr;
            }
            let [is_readable, is_writable] =
                [Access::REMOTE_READ, Access::REMOTE_WRITE].map(|right| access.contains(right));
            Ok(RemoteRegion { addr, len: region.size() as u64, is_readable, is_writable, keys })
        };
        let regions = regions.iter().map(&mut describe).collect::<Result<Vec<_>, Error>>()?;
        let (engine, selected) = (shared.addr.0[0].id(), 0..regions.len());
        Ok(Self {
            whole: Whole { engine, connection, grant: grant(), rails, regions }.into(),
            selected,
        })
    }

    /// Returns the length of each region in bytes.
    pub fn sizes(&self) -> impl ExactSizeIterator<Item = u64> {
        self.regions().iter().map(|region| region.len)
    }

    /// Returns the descriptor of some of the regions, such as one layer's. `None` if `range` is empty
    /// or out of bounds.
    pub fn select(&self, range: Range<usize>) -> Option<Self> {
        self.regions().get(range.clone()).filter(|regions| !regions.is_empty())?;
        let selected = self.selected.start + range.start..self.selected.start + range.end;
        Some(Self { whole: Arc::clone(&self.whole), selected })
    }

    /// Encodes the descriptor for a message.
    pub fn to_bytes(&self) -> Vec<u8> {
        super::record::encode(&(&*self.whole, &self.selected), HEADER.into())
    }

    /// Decodes the result of [`to_bytes`](Self::to_bytes).
    ///
    /// # Errors
    /// [`Error::Invalid`] if these are other bytes, or of another version.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self, Error> {
        let wrong = |why: &str| Error::invalid(format!("this is no grant's descriptor: {why}"));
        let body = match bytes {
            _ if bytes.len() > crate::Peer::MAX_MESSAGE => return Err(wrong("it is too long")),
            [version, b'G', ..] if *version != HEADER[0] => {
                return Err(wrong(&format!("it has version {version}, and this build reads 1")));
            }
            _ => bytes.strip_prefix(&HEADER).ok_or_else(|| wrong("it starts with other bytes"))?,
        };
        let ((whole, selected), rest): ((Whole, Range<usize>), _) =
            postcard::take_from_bytes(body).map_err(|_| wrong("it is cut short or damaged"))?;
        let is_sound = |region: &RemoteRegion| {
            region.addr.checked_add(region.len).is_some()
                && region.keys.len() <= MAX_RAILS
                && region.keys.iter().all(|(rail, _)| usize::from(*rail) < whole.rails.len())
        };
        let is_valid = rest.is_empty() && whole.regions.iter().all(is_sound);
        let all = Self { selected: 0..whole.regions.len(), whole: whole.into() };
        all.select(selected).filter(|_| is_valid).ok_or_else(|| wrong("it is damaged"))
    }

    pub(super) fn regions(&self) -> &[RemoteRegion] {
        &self.whole.regions[self.selected.clone()]
    }

    pub(super) fn rail(&self, index: u8) -> Addr {
        Addr::from_bytes(self.whole.rails[usize::from(index)])
    }

    pub(super) fn engine(&self) -> AddrId {
        self.whole.engine
    }

    pub(super) fn connection(&self) -> u64 {
        self.whole.connection
    }

    pub(super) fn grant(&self) -> u64 {
        self.whole.grant
    }
}

impl fmt::Display for Descriptor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&hex::encode(self.to_bytes()))
    }
}

impl FromStr for Descriptor {
    type Err = Error;

    fn from_str(text: &str) -> Result<Self, Error> {
        let not_hex = |why| Error::invalid(format!("this is no grant's descriptor: {why}"));
        Self::from_bytes(&hex::decode(text.trim()).map_err(not_hex)?)
    }
}

#[cfg(feature = "serde")]
serde_plain::derive_serialize_from_display!(Descriptor);
#[cfg(feature = "serde")]
serde_plain::derive_deserialize_from_fromstr!(Descriptor, "a grant's descriptor");
