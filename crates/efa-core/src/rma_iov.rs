//! How a range of a peer's memory is named.

use std::ops::Range;

use efa_device::Remote;

/// A range of a peer's registered memory (`fi_rma_iov`). [`Window::iov`](crate::Window::iov) gives
/// one, which its owner sends to its peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[repr(C)]
pub struct RmaIov {
    /// Its virtual address.
    pub addr: u64,
    /// Its length in bytes.
    pub len: u64,
    /// Its key.
    pub key: u64,
}

impl RmaIov {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const LEN: usize = 24;

    /// A part of it. `None` if `range` is not inside it.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        let (start, end) = (range.start as u64, range.end as u64);
        let len = end.checked_sub(start).filter(|_| end <= self.len)?;
        Some(Self { addr: self.addr.checked_add(start)?, len, key: self.key })
    }

    /// Its form in protocol v4, which also serves to send it in a message.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let fields = [self.addr, self.len, self.key].map(u64::to_le_bytes);
        std::array::from_fn(|i| fields[i / 8][i % 8])
    }

    /// Reads that form.
    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        let [addr, len, key] = std::array::from_fn(|i| u64::from_le_bytes(bytes.as_chunks().0[i]));
        Self { addr, len, key }
    }

    /// Its start as a device names it. `None` if no device can have given out the key.
    #[inline(always)]
    pub fn remote(&self) -> Option<Remote> {
        Some(Remote { addr: self.addr, key: self.key.try_into().ok()? })
    }

    /// How many bytes `iovs` have together.
    #[inline(always)]
    pub fn total(iovs: &[Self]) -> u64 {
        iovs.iter().fold(0, |total, iov| total.saturating_add(iov.len))
    }
}

impl AsRef<[Self]> for RmaIov {
    #[inline(always)]
    fn as_ref(&self) -> &[Self] {
        std::slice::from_ref(self)
    }
}
