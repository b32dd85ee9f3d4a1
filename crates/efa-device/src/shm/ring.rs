//! The layout of a ring, which carries packets from one writer to one reader.
//!
//! Every packet takes one cell, two cache lines that start with a [`CellHeader`]. The reader polls
//! the header of the next cell, so a small packet costs one line. A packet that does not fit its
//! cell lies in the bulk area, at an offset that the writer alone chooses. So the writer can use
//! only part of that area, and leave the rest untouched, without the reader knowing.
//!
//! A reader that has stopped polling must still accept a receive queue's worth of packets. Those go
//! to the overflow area, each after its length. One spare cell announces all of them.

use std::sync::atomic::Ordering::Acquire;

use efa_os::ipc::Shareable;

use super::sync::{AtomicU32, AtomicU64, Bytes, CachePadded};
use crate::Reader;
pub(super) use crate::cache::LINE;

/// The longest packet that fits its cell.
pub(super) const INLINE: usize = if cfg!(loom) { ONE_LINE } else { ONE_LINE + LINE };
/// The longest packet that leaves the second line of its cell alone.
pub(super) const ONE_LINE: usize = LINE - size_of::<u64>();
pub(super) const CELLS: u32 = if cfg!(loom) { 2 } else { 256 };
/// How many cells are reserved for [`CellHeader::OVERFLOW`]. Loom's ring has too few for that.
pub(super) const SPARE_CELLS: u32 = if cfg!(loom) { 0 } else { 1 };
/// 16 KiB of payload after the longest header. Pieces of this size keep both cores copying.
pub(super) const MAX_PACKET: usize = if cfg!(loom) { LINE } else { 16 * 1024 + LINE };
/// How much of the bulk area a ring uses until it grows: whole pages for two of the longest
/// packets.
pub(super) const BULK_SMALL: usize = if cfg!(loom) { LINE } else { 36 * 1024 };
pub(super) const BULK: usize = if cfg!(loom) { 2 * LINE } else { 268 * 1024 };

/// The size of the overflow area: 8,192 of the longest injects, where untouched memory is free.
pub(super) const OVERFLOW: usize = match () {
    () if cfg!(loom) => 2 * LINE,
    () if efa_os::ipc::HAS_SPARSE_MEMORY => 72 << 20,
    () => 1 << 20,
};
/// The longest packet in the overflow area. Longer ones belong to messages that need a polling
/// reader.
pub(super) const MAX_OVERFLOW_PACKET: usize = 9 * 1024;
/// The size of the length that precedes each packet in the overflow area.
pub(super) const LENGTH_PREFIX: usize = size_of::<u64>();
/// In [`Ring::overflow_end`]: the reader has read every packet, and has freed the cell.
pub(super) const OVERFLOW_CLOSED: u32 = u32::MAX;
/// [`Ring::claimed`]: the reader takes the packets that were counted, and no more.
pub(super) const DECLINED: u32 = 1 << 31;

/// [`Ring::reader_mode`]: the reader may sleep, so the writer must fence before it looks here.
pub(super) const MAY_SLEEP: u32 = 1;
/// [`Ring::reader_mode`]: the reader is not polling the ring, so the writer must ring the doorbell.
pub(super) const NOT_POLLED: u32 = 2;
/// [`Ring::reader_mode`]: the reader has closed, so a packet would be lost.
pub(super) const CLOSED: u32 = 4;
/// [`Ring::reader_mode`]: the reader has not accepted the ring, so each cell must be claimed.
pub(super) const NOT_ACCEPTED: u32 = 8;

/// [`Ring::state`]: the writer has closed the link, and lives on.
pub(super) const UNLINKED: u32 = 1;
/// [`Ring::state`]: one side has closed, or has dropped the other.
pub(super) const ENDED: u32 = 2;
/// [`Ring::state`]: the writer has closed cleanly.
pub(super) const WRITER_CLOSED: u32 = 4;

#[derive(Debug)]
#[cfg_attr(loom, derive(Default))]
#[repr(C)]
pub(super) struct Ring {
    /// Written by the writer. First, so that its pages can be given back.
    pub(super) bulk: Bytes<BULK>,
    /// Written by the writer. The reader gives its pages back.
    pub(super) overflow: Bytes<OVERFLOW>,
    /// Written by the reader: how many packets it has finished with. It lags, to save traffic.
    pub(super) consumed: CachePadded<AtomicU32>,
    /// Written by the reader, rarely, and read by the writer after each packet.
    pub(super) reader_mode: CachePadded<AtomicU32>,
    /// Set by a writer that sleeps until `consumed` moves, and cleared by the reader that wakes it.
    pub(super) writer_asleep: CachePadded<AtomicU32>,
    /// Written by the reader after each packet. The writer reads it rarely.
    pub(super) taken: CachePadded<AtomicU32>,
    /// Advanced by the writer, and set to [`OVERFLOW_CLOSED`] by a reader that has reached it.
    pub(super) overflow_end: CachePadded<AtomicU32>,
    /// Written by the reader once: how many packets it accepts while it does not poll.
    pub(super) rx_depth: CachePadded<AtomicU32>,
    /// Counts the cells that the writer has filled before the reader has accepted the ring.
    pub(super) claimed: CachePadded<AtomicU32>,
    /// Flags that either side sets once, and then signals.
    pub(super) state: CachePadded<AtomicU32>,
    /// Written by the writer.
    cells: [Cell; CELLS as usize],
}

#[derive(Debug)]
#[cfg_attr(loom, derive(Default))]
#[repr(C, align(128))]
pub(super) struct Cell {
    pub(super) header: AtomicU64,
    pub(super) bytes: Bytes<INLINE>,
}

#[cfg(not(loom))]
const _: () =
    assert!(size_of::<Cell>() == 128 && size_of::<Ring>() == BULK + OVERFLOW + 8 * 128 + 256 * 128);

// SAFETY: `Ring` consists of atomic integers and `Bytes`. Under loom it is never mapped.
unsafe impl Shareable for Ring {}

impl Ring {
    /// Returns the cell of the packet that has `count` others before it.
    #[inline(always)]
    pub(super) fn cell(&self, count: u32) -> &Cell {
        &self.cells[(count % CELLS) as usize]
    }

    /// Whether this flag of [`state`](Self::state) is set.
    pub(super) fn is(&self, flag: u32) -> bool {
        self.state.0.load(Acquire) & flag != 0
    }

    /// Returns the packet at `offset` in the overflow area, and the offset of the next.
    pub(super) fn overflow_packet(&self, offset: usize) -> Option<(Reader<'_>, usize)> {
        let len = self.overflow.reader(offset, LENGTH_PREFIX)?.u64()?;
        let len = usize::try_from(len).ok().filter(|&len| len <= MAX_OVERFLOW_PACKET)?;
        Some((self.overflow.reader(offset + LENGTH_PREFIX, len)?, offset + overflow_size(len)))
    }

    /// Returns the address of a cell, for a prefetch.
    #[inline(always)]
    pub(super) fn cell_line(&self, count: u32) -> *const u8 {
        std::ptr::from_ref(self.cell(count)).cast()
    }

    /// Returns the address of an offset in or beyond the bulk area, for a prefetch.
    #[inline(always)]
    pub(super) fn bulk_line(&self, offset: usize) -> *const u8 {
        (&raw const self.bulk).cast::<u8>().wrapping_add(offset)
    }
}

/// How much of the overflow area a packet of `len` bytes takes.
pub(super) fn overflow_size(len: usize) -> usize {
    LENGTH_PREFIX + len.next_multiple_of(LENGTH_PREFIX)
}

/// The word that announces a packet.
#[derive(Clone, Copy, Debug)]
pub(super) struct CellHeader {
    /// The packet's number, from 1. It tells a new header from the one left in the cell before.
    pub(super) number: u16,
    pub(super) len: u16,
    /// The packet's offset in the bulk area, if it is longer than [`INLINE`].
    pub(super) offset: u32,
}

impl CellHeader {
    /// A value of `len`: the cell announces the packets from `offset` in the overflow area.
    pub(super) const OVERFLOW: u16 = u16::MAX;
}

impl From<CellHeader> for u64 {
    #[inline(always)]
    fn from(header: CellHeader) -> Self {
        Self::from(header.number) | Self::from(header.len) << 16 | Self::from(header.offset) << 32
    }
}

impl From<u64> for CellHeader {
    #[inline(always)]
    fn from(word: u64) -> Self {
        Self { number: word as u16, len: (word >> 16) as u16, offset: (word >> 32) as u32 }
    }
}
