//! What the rails of two groups tell each other about resets of immediates and removals of peers.
//!
//! A notice travels as an empty write under a key that no region has, so it takes no tag and no
//! immediate from the caller.

use efa_core::{CqEntry, FiAddr, Flags, RmaIov};

use super::{RmaIovs, Rtw, WriteTransfer};

/// The low byte is the kind of notice.
const KEY: u64 = 0xefa0_6e6f_7469_6300;
/// Set in the key if the notice is about every immediate.
const IS_FOR_ALL: u64 = 0x80;
/// Set in the data, which is then too wide for an RDMA immediate, so that the write is emulated.
const IN_PACKET: u64 = 1 << 63;

/// What a [`Notice`] says.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoticeKind {
    /// The target counts no write with this immediate until it is told `Drained`.
    Reset,
    /// The writes that were started before the `Reset` have completed.
    Drained,
    /// The group has removed the recipient.
    Removed,
    /// The group has inserted the recipient again.
    Inserted,
    /// Asks for `Inserted`, which may have been lost.
    Query,
}

/// A control message from one rail to another.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Notice {
    /// The kind of notice.
    pub kind: NoticeKind,
    /// The immediate that the notice is about, or `None` for all.
    pub immediate: Option<u64>,
    /// Notices overtake each other. A later one has a higher number, and an answer has its question's.
    pub serial: u64,
}

impl Notice {
    /// Returns the range and the data of the write that carries this notice.
    pub fn to_write(self) -> (RmaIov, u64) {
        let key = KEY | self.kind as u64 | if self.immediate.is_none() { IS_FOR_ALL } else { 0 };
        (RmaIov { addr: self.immediate.unwrap_or(0), len: 0, key }, self.serial | IN_PACKET)
    }

    pub(crate) fn from_write(RmaIov { addr, len, key }: RmaIov, data: u64) -> Option<Self> {
        use NoticeKind::*;
        let kinds = [Reset, Drained, Removed, Inserted, Query];
        let is_named = |kind: &NoticeKind| key & !IS_FOR_ALL == KEY | *kind as u64;
        let kind = kinds.into_iter().find(is_named).filter(|_| len == 0)?;
        let immediate = (key & IS_FOR_ALL == 0).then_some(addr);
        Some(Self { kind, immediate, serial: data & !IN_PACKET })
    }

    pub(crate) fn to_rtw(self) -> Rtw {
        let (range, data) = self.to_write();
        let target = RmaIovs::new([range]).expect("one range fits");
        Rtw { target, cq_data: Some(data), transfer: WriteTransfer::Eager { receipt: None } }
    }

    /// Returns the completion that reports this notice to the group. No other completion has empty
    /// flags. Being a completion, it wakes a thread that is blocked on the rail.
    pub(crate) fn to_entry(self, source: FiAddr) -> CqEntry {
        let (RmaIov { addr, key, .. }, data) = self.to_write();
        let entry = CqEntry::new((key ^ KEY) as usize, Flags::empty());
        CqEntry { tag: addr, data, source, ..entry }
    }

    /// Returns the notice that a rail's completion reports, if any.
    pub fn from_entry(entry: &CqEntry) -> Option<Self> {
        let range = RmaIov { addr: entry.tag, len: 0, key: entry.context as u64 ^ KEY };
        entry.flags.is_empty().then(|| Self::from_write(range, entry.data))?
    }
}
