//! The layout of a key table.

use std::ops::Range;
use std::sync::atomic::Ordering::{Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64};

use efa_os::ipc::Shareable;
use efa_os::memory::FileRange;
use efa_os::process::ProcessId;

use super::copy_slot::CopySlot;
use crate::Access;

/// As many entries as an adapter has registrations. Only the pages in use take memory.
const ENTRIES: usize = 1 << 18;
/// The length of the linear probe from the entry that a key hashes to.
const PROBES: usize = 32;
/// How many transfers can have a key of their own at once.
pub(super) const TRANSFERS: usize = 1 << 12;
/// How many connections can access the domain's memory at once.
const SLOTS: usize = 1 << 16;
/// From this many slots on, those of dead initiators are looked for before another is used.
const RECLAIM_FROM: usize = 64;

/// Marks the key of a transfer, whose low bits are the index of its entry. No region's key has this bit.
pub(super) const IS_TRANSFER: u64 = 1 << 63;
/// In [`Entry::rights`]: the bytes are host memory that has an address.
const IS_DIRECT: u64 = 1 << 8;

#[derive(Debug)]
#[repr(C)]
pub(in crate::shm) struct Table {
    /// A random value, and its address in the owner. A peer that reads the value from that address
    /// knows that the process id is still the owner's.
    pub(in crate::shm) nonce: AtomicU64,
    pub(in crate::shm) nonce_address: AtomicU64,
    /// How many open regions found no free entry. While there are any, a missing key may be valid.
    pub(in crate::shm) unlisted: AtomicU64,
    /// How many regions have closed, so that a peer knows when to look for mappings to drop.
    pub(in crate::shm) removals: AtomicU64,
    /// No slot from this index on has been used.
    slots_used: AtomicU32,
    /// Written by initiators.
    slots: [CopySlot; SLOTS],
    /// Written by the owner.
    pub(super) transfers: [Entry; TRANSFERS],
    entries: [Entry; ENTRIES],
}

// SAFETY: `Table` consists of atomic integers, and needs no more alignment than a cache line.
#[allow(unsafe_code)]
unsafe impl Shareable for Table {}

#[derive(Debug)]
#[repr(C, align(64))]
pub(in crate::shm) struct Entry {
    /// 0 while the entry is free, and otherwise a number that no other use of an entry has had.
    pub(in crate::shm) serial: AtomicU64,
    key: AtomicU64,
    address: AtomicU64,
    len: AtomicU64,
    rights: AtomicU64,
    /// The number of the descriptor by which the bytes can be mapped plus one, or 0.
    file: AtomicU64,
    offset: AtomicU64,
    region: AtomicU64,
}

/// What a key opens.
#[derive(Clone, Debug)]
pub(in crate::shm) struct Listing {
    pub(in crate::shm) serial: u64,
    pub(in crate::shm) range: Range<u64>,
    pub(in crate::shm) access: Access,
    /// A peer can copy the bytes by itself.
    pub(in crate::shm) is_direct: bool,
    /// Where they can be mapped, if the library has allocated them.
    pub(in crate::shm) file: Option<FileRange>,
    /// For a transfer: the key of a region that has its bytes, if there is one.
    pub(in crate::shm) region: Option<u64>,
}

impl Listing {
    #[inline]
    pub(in crate::shm) fn allows(&self, address: u64, len: u64, access: Access) -> bool {
        address >= self.range.start
            && self.range.end.checked_sub(address).is_some_and(|left| len <= left)
            && self.access.contains(access)
    }
}

impl Entry {
    pub(super) fn store(&self, key: u64, listing: &Listing) {
        let direct = if listing.is_direct { IS_DIRECT } else { 0 };
        let FileRange { number, offset } =
            listing.file.unwrap_or(FileRange { number: 0, offset: 0 });
        // A reader that sees any of these also sees that the last serial is gone.
        for (field, value) in [
            (&self.key, key),
            (&self.address, listing.range.start),
            (&self.len, listing.range.end - listing.range.start),
            (&self.rights, u64::from(listing.access.bits()) | direct),
            (&self.file, u64::from(number) + u64::from(listing.file.is_some())),
            (&self.offset, offset),
            (&self.region, listing.region.unwrap_or(IS_TRANSFER)),
            (&self.serial, listing.serial),
        ] {
            field.store(value, Release);
        }
    }

    /// Returns what the entry lists, if that is `key`.
    pub(in crate::shm) fn load(&self, key: u64) -> Option<Listing> {
        let serial = Some(self.serial.load(SeqCst)).filter(|&serial| serial != 0)?;
        (self.key.load(SeqCst) == key).then_some(())?;
        let [start, len, rights, file, offset, region] =
            [&self.address, &self.len, &self.rights, &self.file, &self.offset, &self.region]
                .map(|it| it.load(SeqCst));
        // The entry may have been used for another key meanwhile.
        (self.serial.load(SeqCst) == serial).then(|| Listing {
            serial,
            range: start..start.saturating_add(len),
            access: Access::from_bits_truncate(rights as u8),
            is_direct: rights & IS_DIRECT != 0,
            file: file.checked_sub(1).map(|number| FileRange { number: number as u32, offset }),
            region: (region < IS_TRANSFER).then_some(region),
        })
    }
}

impl Table {
    /// Returns the indexes of the entries that may list a region's `key`.
    pub(super) fn candidates(key: u64) -> impl Iterator<Item = usize> {
        let first =
            (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - ENTRIES.ilog2())) as usize;
        first..first + PROBES
    }

    #[inline]
    pub(in crate::shm) fn entry(&self, index: usize) -> &Entry {
        &self.entries[index % ENTRIES]
    }

    /// Returns the index of the entry that lists a region's `key`, and what it lists.
    pub(in crate::shm) fn find(&self, key: u64) -> Option<(usize, Listing)> {
        Self::candidates(key).find_map(|index| Some((index, self.entry(index).load(key)?)))
    }

    /// Returns the entry for a transfer's `key`.
    pub(in crate::shm) fn transfer(&self, key: u64) -> &Entry {
        &self.transfers[key as usize % TRANSFERS]
    }

    #[inline]
    pub(in crate::shm) fn slot(&self, index: usize) -> &CopySlot {
        &self.slots[index % SLOTS]
    }

    pub(super) fn used_slots(&self) -> &[CopySlot] {
        &self.slots[..SLOTS.min(self.slots_used.load(SeqCst) as usize)]
    }

    /// Claims a slot for `initiator`, and returns its index. `None` if live processes have them all.
    pub(in crate::shm) fn claim_slot(&self, initiator: ProcessId) -> Option<usize> {
        let used = self.used_slots();
        // Asking about a process is slow. A few random tries keep most slots alive.
        let tries = if used.len() < RECLAIM_FROM { 0 } else { 4 };
        let random = (0..tries).map(|_| efa_os::host::random() as usize % used.len());
        random.for_each(|index| used[index].free_if_abandoned());
        let index = self.slots.iter().position(|slot| slot.claim(initiator))?;
        self.slots_used.fetch_max(index as u32 + 1, SeqCst);
        Some(index)
    }

    pub(super) fn is_free(&self, index: usize) -> bool {
        self.entry(index).serial.load(Relaxed) == 0
    }
}
