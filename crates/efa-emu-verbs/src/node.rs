//! Which adapter of which emulated host a GID names.

use efa_device::Gid;

const LINK_LOCAL: u128 = 0xfe80 << 112;
const MARK: u64 = 0x0efa;

/// The lower half of a link-local GID. Ours are `fe80::efa:HOST:HOST:ADAPTER`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Node(pub u64);

impl Node {
    pub fn new(host: u32, adapter: u8) -> Self {
        Self(MARK << 48 | u64::from(host) << 16 | u64::from(adapter))
    }

    /// `None` if no adapter could have this GID.
    pub fn from_gid(gid: Gid) -> Option<Self> {
        u64::try_from(u128::from_be_bytes(gid) ^ LINK_LOCAL).ok().map(Self)
    }

    pub fn gid(self) -> Gid {
        (LINK_LOCAL | u128::from(self.0)).to_be_bytes()
    }

    pub fn is_emulated(self) -> bool {
        self.0 >> 48 == MARK && usize::from(self.0 as u16) < crate::limits::ADAPTERS
    }

    pub fn adapter(self) -> usize {
        self.0 as usize % crate::limits::ADAPTERS
    }
}
