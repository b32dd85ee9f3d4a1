//! The regions that a domain opens to peers on its host, in memory that those peers map.
//!
//! An initiator marks its access here, then checks the key, and then copies. The owner removes the
//! key, and then waits for the marks that name it. So no byte moves once a region is closed.

use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::Duration;

use efa_os::ipc::{Handle, Shareable, Shared};
use efa_os::process::ProcessId;

use super::peer_memory::Denial;
use crate::Access;

pub(super) const LABEL: &str = "efa-keys";

/// As many as an adapter has registrations. Only the pages that are in use take memory.
const ENTRIES: usize = 1 << 18;
/// A key is in one of so many entries from the one that it hashes to.
const PROBES: usize = 32;
/// How many copies can be under way at once.
const MARKS: usize = 256;

/// Set in every stored key, so that 0 means none. No key has it.
const IN_USE: u64 = 1 << 63;
/// In [`Entry::rights`]: the kernel can copy to and from the region.
const IS_DIRECT: u64 = 1 << 8;

#[derive(Debug)]
#[repr(C)]
pub(super) struct Table {
    /// Random, and where the owner has it. A peer that finds it there knows that the process id is
    /// still the owner's.
    pub(super) nonce: AtomicU64,
    pub(super) nonce_address: AtomicU64,
    /// How many open regions found no entry. While there are any, a missing key may be good.
    unlisted: AtomicU64,
    /// Written by initiators.
    marks: [Mark; MARKS],
    /// Written by the owner.
    entries: [Entry; ENTRIES],
}

// SAFETY: it is made of atomic integers, and needs no more alignment than a cache line.
unsafe impl Shareable for Table {}

#[derive(Debug)]
#[repr(C)]
struct Entry {
    key: AtomicU64,
    address: AtomicU64,
    len: AtomicU64,
    rights: AtomicU64,
}

/// A copy that is under way.
#[derive(Debug)]
#[repr(C, align(64))]
pub(super) struct Mark {
    /// Its [`ProcessId`], or 0 while it is free.
    copier: AtomicU64,
    key: AtomicU64,
    /// The address and length, which the initiator's system call reads from here. The owner clears
    /// the length, so it need not wait for an initiator that is stopped short of that call.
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

    pub(super) fn judge(
        &self,
        key: u64,
        address: u64,
        len: u64,
        access: Access,
    ) -> Result<(), Denial> {
        let Some(entry) = self.find(key) else {
            return if self.unlisted.load(SeqCst) == 0 {
                Err(Denial::BadKey)
            } else {
                Err(Denial::Indirect)
            };
        };
        let [start, size, rights] =
            [&entry.address, &entry.len, &entry.rights].map(|it| it.load(SeqCst));
        let is_inside = address
            .checked_sub(start)
            .and_then(|offset| offset.checked_add(len))
            .is_some_and(|end| end <= size);
        // The entry may have gone to another region meanwhile.
        let is_current = entry.key.load(SeqCst) == key | IN_USE;
        match is_current && is_inside && Access::from_bits_truncate(rights as u8).contains(access) {
            true if rights & IS_DIRECT != 0 => Ok(()),
            true => Err(Denial::Indirect),
            false => Err(Denial::BadKey),
        }
    }

    /// Marks a copy of `len` bytes at `address`. `None` if every mark belongs to a live thread.
    pub(super) fn mark_alloc(
        &self,
        copier: ProcessId,
        key: u64,
        address: usize,
        len: usize,
    ) -> Option<&Mark> {
        let thread = ProcessId::this_thread();
        let mut marks = (0..MARKS).map(|step| &self.marks[(thread as usize + step) % MARKS]);
        let claim =
            |mark: &&Mark| mark.copier.compare_exchange(0, copier.0, SeqCst, Relaxed).is_ok();
        let mark = marks
            .clone()
            .find(claim)
            .or_else(|| marks.find(|mark| mark.free_if_abandoned() && claim(mark)))?;
        mark.thread.store(thread, SeqCst);
        mark.range[0].store(address, SeqCst);
        mark.range[1].store(len, SeqCst);
        mark.key.store(key | IN_USE, SeqCst);
        Some(mark)
    }

    pub(super) fn mark_release(&self, mark: &Mark) {
        mark.key.store(0, SeqCst);
        mark.copier.store(0, SeqCst);
    }
}

impl Mark {
    /// Returns whether it is free now. A process's first thread stands for it.
    fn free_if_abandoned(&self) -> bool {
        let copier = self.copier.load(SeqCst);
        let has_ended = |thread| ProcessId(copier).has_ended(thread);
        copier == 0
            || (has_ended((copier >> 32) as u32)
                && has_ended(self.thread.load(SeqCst))
                && self.copier.compare_exchange(copier, 0, SeqCst, Relaxed).is_ok())
    }

    /// Returns once it can move no more bytes under `key`, which has left the table.
    fn wait_out(&self, key: u64) {
        const YIELDS: u32 = 100;
        for round in 0.. {
            let (is_for_key, copier) =
                (self.key.load(SeqCst) == key | IN_USE, ProcessId(self.copier.load(SeqCst)));
            if !is_for_key || copier.0 == 0 {
                return;
            }
            self.range[1].store(0, SeqCst);
            if round < YIELDS {
                std::thread::yield_now();
                continue;
            }
            let thread = self.thread.load(SeqCst);
            if copier.is_blocked(thread) || copier.has_ended(thread) {
                return;
            }
            std::thread::sleep(Duration::from_micros(100));
        }
    }
}

/// A domain's table. It takes memory and a descriptor from its first use.
#[derive(Debug, Default)]
pub struct KeyTable {
    /// `None` where peers cannot copy by themselves, or if it could not be made.
    shared: OnceLock<Option<(Shared<Table>, Handle)>>,
    /// Held while an entry is chosen.
    writing: Mutex<()>,
    /// A forked child has the same mapping, and must leave it alone.
    owner: efa_os::process::Owner,
}

impl KeyTable {
    fn shared(&self) -> Option<&(Shared<Table>, Handle)> {
        let make = || {
            let (table, handle) = Shared::<Table>::construct(LABEL)
                .inspect_err(|error| {
                    tracing::warn!(
                        "peers on this host cannot read and write by themselves: {error}"
                    )
                })
                .ok()?;
            table.nonce.store(efa_os::host::random(), SeqCst);
            table.nonce_address.store(table.nonce.as_ptr().addr() as u64, SeqCst);
            Some((table, handle))
        };
        (efa_os::process::HAS_PEER_MEMORY && self.owner.is_this_process()).then_some(())?;
        self.shared.get_or_init(make).as_ref()
    }

    /// The number by which a peer opens it.
    pub(super) fn handle_number(&self) -> Option<u32> {
        self.shared().map(|(_, handle)| efa_os::ipc::handle_number(handle))
    }

    /// Opens `len` bytes at `address` to peers that have `key`. Unless `is_direct`, they are memory
    /// that the kernel cannot copy, and peers only learn that the key is good.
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
        entry
            .rights
            .store(u64::from(access.bits()) | if is_direct { IS_DIRECT } else { 0 }, SeqCst);
        entry.key.store(key | IN_USE, SeqCst);
    }

    /// Revokes a key that was inserted, and waits for the copies that are under way with it. It
    /// waits for no peer that is dead or stopped.
    pub fn remove(&self, key: u64) {
        let Some((table, _)) = self.shared() else { return };
        match table.find(key) {
            Some(entry) => entry.key.store(0, SeqCst),
            None => _ = table.unlisted.fetch_sub(1, SeqCst),
        }
        table.marks.iter().for_each(|mark| mark.wait_out(key));
    }
}
