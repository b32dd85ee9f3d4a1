//! Which adapter of which emulated host a GID names.

use efa_device::Gid;
use efa_emu::Options;

const LINK_LOCAL: u128 = 0xfe80 << 112;

/// The lower half of a link-local GID.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Node(pub u64);

impl Node {
    /// Returns the node of an adapter of an emulated host.
    pub fn new(host: u32, adapter: u8) -> Self {
        Self(u128::from_be_bytes(efa_emu::gid(host, adapter)) as u64)
    }

    /// Returns the adapter's GID.
    pub fn gid(self) -> Gid {
        (LINK_LOCAL | u128::from(self.0)).to_be_bytes()
    }

    /// Returns `None` if no adapter could have this GID.
    pub fn from_gid(gid: Gid) -> Option<Self> {
        u64::try_from(u128::from_be_bytes(gid) ^ LINK_LOCAL).ok().map(Self)
    }

    /// Returns the emulated host that has this adapter, if any has.
    pub fn host(self) -> Option<u32> {
        let (host, adapter) = ((self.0 >> 16) as u32, self.0 as u8);
        (adapter < Options::MAX_ADAPTERS && self == Self::new(host, adapter)).then_some(host)
    }
}
