//! One access to a peer's bytes through a mapping of them.

use std::cell::Cell;
use std::ptr;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Acquire, Relaxed};

use efa_os::process::{ProcessId, Restartable};

use super::Denial;
use crate::shm::key_table::copy_slot::{CopySlot, RESTARTABLE};
use crate::{Sge, Writer};

/// From this length on, the string copy of a restartable sequence is faster than `memcpy`.
const LONG_READ: usize = 128 << 10;

/// The calling thread, as a slot names it.
#[derive(Clone, Copy)]
pub(super) struct Thread {
    /// A forked child has its parent's copy, which this tells from its own.
    process: ProcessId,
    pub(super) id: u32,
    restartable: Option<Restartable>,
}

impl Thread {
    #[inline(always)]
    pub(super) fn current(process: ProcessId) -> Self {
        thread_local! {
            static g_current: Cell<Thread> = const { Cell::new(Thread { process: ProcessId(0), id: 0, restartable: None }) };
        }
        #[cold]
        #[inline(never)]
        fn identify(process: ProcessId) -> Thread {
            // A registration lasts across `fork`.
            let restartable = g_current.get().restartable.or_else(Restartable::of_this_thread);
            g_current.set(Thread { process, id: ProcessId::this_thread(), restartable });
            g_current.get()
        }
        let current = g_current.get();
        if current.process == process { current } else { identify(process) }
    }
}

/// Mapped bytes of a peer, for which its key allowed an access a moment ago. Each method fails with
/// [`Denial::BadKey`] if the key has been revoked since, and with [`Denial::Indirect`] if this thread
/// has no restartable sequences and needs them.
#[derive(Debug)]
pub struct Mapped<'a> {
    pub(super) at: *mut u8,
    pub(super) len: usize,
    /// The entry's serial, and its value while the key is valid.
    pub(super) guard: (&'a AtomicU64, u64),
    pub(super) slot: &'a CopySlot,
    pub(super) initiator: ProcessId,
    pub(super) may_write: bool,
    /// The bytes stay mapped even after the key is revoked.
    pub(super) is_sealed: bool,
}

impl Mapped<'_> {
    /// Copies `from` to the bytes, which are as many.
    ///
    /// # Errors
    /// See [`Mapped`]. Part of the bytes may have been written.
    #[inline(always)]
    pub fn write(self, from: Sge) -> Result<(), Denial> {
        (self.may_write && from.size() as usize == self.len).then_some(()).ok_or(Denial::BadKey)?;
        // SAFETY: the creator of an `Sge` lets the device read it, and the guard keeps the other range.
        self.announced(
            #[inline(always)]
            |it| unsafe { it.copy(self.guard, pointer(from), self.at, self.len) }.then_some(()),
        )
    }

    /// Fills `to` from the bytes, which are as many.
    ///
    /// # Errors
    /// See [`Mapped`]. `to` then has none of the bytes that were stored after the revocation.
    #[inline(always)]
    pub fn read(self, to: Sge) -> Result<(), Denial> {
        (to.size() as usize == self.len).then_some(()).ok_or(Denial::BadKey)?;
        // SAFETY: the creator of an `Sge` lets the device fill it.
        unsafe { self.read_at(self.at, pointer(to), self.len) }
    }

    /// A read changes nothing, so the owner need not wait for it if it can be checked afterwards.
    ///
    /// # Safety
    /// `len` bytes are in the mapping at `from`, and writable at `to`.
    #[inline(always)]
    unsafe fn read_at(&self, from: *const u8, to: *mut u8, len: usize) -> Result<(), Denial> {
        // SAFETY: that is this function's contract. A sealed mapping is readable for good, and
        // another while the guard holds.
        unsafe {
            if !self.is_sealed
                || len >= LONG_READ && Thread::current(self.initiator).restartable.is_some()
            {
                return self.announced(|it| it.copy(self.guard, from, to, len).then_some(()));
            }
            if len == size_of::<u64>() && from.cast::<u64>().is_aligned() {
                to.cast::<u64>()
                    .write_unaligned(AtomicU64::from_ptr(from.cast_mut().cast()).load(Relaxed));
                std::sync::atomic::fence(Acquire);
            } else {
                Writer::from_raw(to, len).put_shared(from, len);
            }
            if self.guard.0.load(Relaxed) != self.guard.1 {
                std::hint::cold_path();
                to.write_bytes(0, len);
                return Err(Denial::BadKey);
            }
        }
        Ok(())
    }

    /// Adds to the bytes as a 64-bit integer, and returns its old value.
    ///
    /// # Errors
    /// See [`Mapped`]. [`Denial::Indirect`] unless they are an aligned word.
    #[inline(always)]
    pub fn fetch_add(self, number: u64) -> Result<u64, Denial> {
        let at = self.at.cast::<u64>();
        (self.may_write && self.len == size_of::<u64>() && at.is_aligned())
            .then_some(())
            .ok_or(Denial::Indirect)?;
        // SAFETY: the word is aligned, and the guard keeps it.
        self.announced(|it| unsafe { it.fetch_add(self.guard, at, number) })
    }

    /// Atomically replaces the bytes, as a little-endian integer, with what `change` makes of it.
    /// Returns the old value.
    ///
    /// # Errors
    /// See [`Mapped`]. [`Denial::Indirect`] unless they are an aligned integer of up to 64 bits.
    pub fn update(self, change: impl Fn(u64) -> Option<u64>) -> Result<u64, Denial> {
        let is_element =
            matches!(self.len, 1 | 2 | 4 | 8) && self.at.addr().is_multiple_of(self.len);
        is_element.then_some(()).ok_or(Denial::Indirect)?;
        // The word around the element lies in the same page.
        let (at, shift) = (self.at.map_addr(|at| at & !7).cast::<u64>(), self.at.addr() % 8 * 8);
        let (mask, mut word) = (u64::MAX >> (64 - 8 * self.len), 0_u64);
        // SAFETY: the word is mapped, and the other is a local.
        unsafe { self.read_at(at.cast(), (&raw mut word).cast(), size_of::<u64>()) }?;
        while let Some(new) = change(word >> shift & mask) {
            let new = word & !(mask << shift) | (new & mask) << shift;
            self.may_write.then_some(()).ok_or(Denial::BadKey)?;
            // SAFETY: the word is aligned, and the guard keeps it. Its other bytes keep their values.
            let found =
                self.announced(|it| unsafe { it.compare_exchange(self.guard, at, word, new) })?;
            if std::mem::replace(&mut word, found) == found {
                break;
            }
        }
        Ok(word >> shift & mask)
    }

    #[inline(always)]
    fn announced<T>(&self, access: impl FnOnce(Restartable) -> Option<T>) -> Result<T, Denial> {
        let thread = Thread::current(self.initiator);
        let restartable = thread.restartable.ok_or(Denial::Indirect)?;
        self.slot.begin(self.guard.1, thread.id | RESTARTABLE);
        let result = access(restartable);
        self.slot.end();
        result.ok_or(Denial::BadKey)
    }
}

#[inline(always)]
fn pointer(sge: Sge) -> *mut u8 {
    ptr::with_exposed_provenance_mut(sge.addr())
}
