//! The table of a domain's registrations, which peers on its host map to check their RMA.
//!
//! An initiator announces its copy in a slot here, then checks the key, and then copies. The owner
//! removes the key, and then waits for the slots that name it. So no byte moves once a region is
//! closed.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use efa_os::ipc::{Handle, Shareable, Shared};
use efa_os::process::ProcessId;

use super::peer_memory::Denial;
use crate::Access;

pub(super) const LABEL: &str = "efa-keys";

/// As many entries as an adapter has registrations. Only the pages in use take memory.
const ENTRIES: usize = 1 << 18;
/// The length of the linear probe from the entry that a key hashes to.
const PROBES: usize = 32;
/// How many copies can be in progress at once.
const SLOTS: usize = 256;

/// Set in every stored key, so that 0 means an empty entry. No real key has this bit.
const IN_USE: u64 = 1 << 63;
/// In [`Entry::rights`]: the kernel can copy to and from the region.
const IS_DIRECT: u64 = 1 << 8;

#[derive(Debug)]
#[repr(C)]
pub(super) struct Table {
    /// A random value, and its address in the owner. A peer that reads the value from that address
    /// knows that the process id is still the owner's.
    pub(super) nonce: AtomicU64,
    pub(super) nonce_address: AtomicU64,
    /// How many open regions found no free entry. While there are any, a missing key may be valid.
    unlisted: AtomicU64,
    /// Written by initiators.
    slots: [CopySlot; SLOTS],
    /// Written by the owner.
    entries: [Entry; ENTRIES],
}

// SAFETY: `Table` consists of atomic integers, and needs no more alignment than a cache line.
unsafe impl Shareable for Table {}

#[derive(Debug)]
#[repr(C)]
struct Entry {
    key: AtomicU64,
    address: AtomicU64,
    len: AtomicU64,
    rights: AtomicU64,
}

/// A cross-memory copy that is in progress.
#[derive(Debug)]
#[repr(C, align(64))]
pub(super) struct CopySlot {
    /// The initiator's [`ProcessId`], or 0 while the slot is free.
    initiator: AtomicU64,
    key: AtomicU64,
    /// The address and length, which the initiator's system call reads from here. The owner clears
    /// the length, so it need not wait for an initiator that was stopped before that call.
    pub(super) range: [AtomicUsize; 2],
    thread: AtomicU32,
}

impl Table {
    fn candidates(&self, key: u64) -> impl Iterator<Item = &Entry> {
        let first =
            (key.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> (u64::BITS - ENTRIES.ilog2())) as usize;
        (first..first + PROBES).map(|index| &self.entries[index % ENTRIES])
    }

    fn find(&self, key: u64) -> Option<&Entry> {
        self.candidates(key).find(|entry| key < IN_USE && entry.key.load(SeqCst) == key | IN_USE)
    }

    pub(super) fn check(
        &self,
        key: u64,
        address: u64,
        len: u64,
        access: Access,
    ) -> Result<(), Denial> {
        let Some(entry) = self.find(key) else {
            let is_complete = self.unlisted.load(SeqCst) == 0;
            return Err(if is_complete { Denial::BadKey } else { Denial::Indirect });
        };
        let [start, size, rights] =
            [&entry.address, &entry.len, &entry.rights].map(|it| it.load(SeqCst));
        let is_inside = address
            .checked_sub(start)
            .and_then(|offset| offset.checked_add(len))
            .is_some_and(|end| end <= size);
        // The entry may have been reused for another region meanwhile.
        let is_current = entry.key.load(SeqCst) == key | IN_USE;
        match is_current && is_inside && Access::from_bits_truncate(rights as u8).contains(access) {
            true if rights & IS_DIRECT != 0 => Ok(()),
            true => Err(Denial::Indirect),
            false => Err(Denial::BadKey),
        }
    }

    /// Claims a slot for a copy of `len` bytes at `address`. `None` if live threads hold every
    /// slot.
    pub(super) fn slot_alloc(
        &self,
        initiator: ProcessId,
        key: u64,
        address: usize,
        len: usize,
    ) -> Option<&CopySlot> {
        let thread = ProcessId::this_thread();
        let mut slots = (0..SLOTS).map(|step| &self.slots[(thread as usize + step) % SLOTS]);
        let claim = |slot: &&CopySlot| {
            slot.initiator.compare_exchange(0, initiator.0, SeqCst, Relaxed).is_ok()
        };
        let slot = slots
            .clone()
            .find(claim)
            .or_else(|| slots.find(|slot| slot.free_if_abandoned() && claim(slot)))?;
        slot.thread.store(thread, SeqCst);
        slot.range[0].store(address, SeqCst);
        slot.range[1].store(len, SeqCst);
        slot.key.store(key | IN_USE, SeqCst);
        Some(slot)
    }

    pub(super) fn slot_release(&self, slot: &CopySlot) {
        slot.key.store(0, SeqCst);
        slot.initiator.store(0, SeqCst);
    }
}

impl CopySlot {
    /// Frees the slot if both its thread and its process's main thread have exited. Returns whether
    /// the slot is free.
    fn free_if_abandoned(&self) -> bool {
        let initiator = self.initiator.load(SeqCst);
        let has_ended = |thread| ProcessId(initiator).has_ended(thread);
        initiator == 0
            || (has_ended((initiator >> 32) as u32)
                && has_ended(self.thread.load(SeqCst))
                && self.initiator.compare_exchange(initiator, 0, SeqCst, Relaxed).is_ok())
    }

    /// Blocks until this slot can move no more bytes under `key`, which has left the table.
    fn wait_for_copy(&self, key: u64) {
        const YIELDS: u32 = 100;
        for round in 0.. {
            let (is_for_key, initiator) =
                (self.key.load(SeqCst) == key | IN_USE, ProcessId(self.initiator.load(SeqCst)));
            if !is_for_key || initiator.0 == 0 {
                return;
            }
            self.range[1].store(0, SeqCst);
            if round < YIELDS {
                std::thread::yield_now();
                continue;
            }
            let thread = self.thread.load(SeqCst);
            if initiator.is_blocked(thread) || initiator.has_ended(thread) {
                return;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

/// The registrations of a domain that peers on this host may read and write directly. The table
/// takes memory and a descriptor from its first use.
#[derive(Debug, Default)]
pub struct KeyTable {
    /// `None` on a system without cross-memory attach, or if the table could not be created.
    shared: OnceLock<Option<(Shared<Table>, Handle)>>,
    /// Held while an entry is chosen.
    writing: Mutex<()>,
    /// A forked child has the same mapping, and must leave it alone.
    owner: efa_os::process::Owner,
}

impl KeyTable {
    fn shared(&self) -> Option<&(Shared<Table>, Handle)> {
        let make = || {
            let warn =
                |error: &_| tracing::warn!("local peers cannot access memory directly: {error}");
            let (table, handle) = Shared::<Table>::construct(LABEL).inspect_err(warn).ok()?;
            table.nonce.store(efa_os::host::random(), SeqCst);
            table.nonce_address.store(table.nonce.as_ptr().addr() as u64, SeqCst);
            Some((table, handle))
        };
        (efa_os::process::HAS_PEER_MEMORY && self.owner.is_this_process()).then_some(())?;
        self.shared.get_or_init(make).as_ref()
    }

    /// Returns the descriptor number by which a peer opens the table.
    pub(super) fn handle_number(&self) -> Option<u32> {
        self.shared().map(|(_, handle)| efa_os::ipc::handle_number(handle))
    }

    /// Exposes `len` bytes at `address` to peers that have `key`. Unless `is_direct`, the kernel
    /// cannot copy this memory, and peers only learn that the key is valid.
    ///
    /// # Safety
    /// Until `key` is [removed](Self::remove), the range stays mapped, and whatever peers do to it
    /// under `access` breaks no reference.
    pub unsafe fn insert(
        &self,
        key: u64,
        address: usize,
        len: usize,
        access: Access,
        is_direct: bool,
    ) {
        let Some((table, _)) = self.shared() else { return };
        let _writing = self.writing.lock().unwrap_or_else(PoisonError::into_inner);
        let Some(entry) = table.candidates(key).find(|entry| entry.key.load(Relaxed) == 0) else {
            table.unlisted.fetch_add(1, SeqCst);
            return;
        };
        entry.address.store(address as u64, SeqCst);
        entry.len.store(len as u64, SeqCst);
        let direct = if is_direct { IS_DIRECT } else { 0 };
        entry.rights.store(u64::from(access.bits()) | direct, SeqCst);
        entry.key.store(key | IN_USE, SeqCst);
    }

    /// Revokes a key that was inserted, and waits for the copies in progress with it. It does not
    /// wait for a peer that is dead or stopped.
    pub fn remove(&self, key: u64) {
        let Some((table, _)) = self.shared() else { return };
        match table.find(key) {
            Some(entry) => entry.key.store(0, SeqCst),
            None => _ = table.unlisted.fetch_sub(1, SeqCst),
        }
        table.slots.iter().for_each(|slot| slot.wait_for_copy(key));
    }
}
