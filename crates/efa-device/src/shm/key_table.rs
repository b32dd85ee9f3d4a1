//! The table of a domain's keys, which peers on its host map to check their own accesses.
//!
//! An initiator announces an access in its slot here, then checks the key, and then copies. The owner
//! removes the key, and then waits for the slots that name it. So no byte changes once a region is
//! closed. A *transfer's* key opens the buffer of one message, until that has been copied.

pub(super) mod copy_slot;
pub(super) mod table;

use std::ops::Range;
use std::sync::atomic::Ordering::{Release, SeqCst};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use efa_os::ipc::{Handle, Shared};
use efa_os::memory::MappablePages;

use self::table::{Entry, IS_TRANSFER, Listing, TRANSFERS, Table};
use crate::Access;

pub(super) const LABEL: &str = "efa-keys";

/// The keys of a domain with which peers on this host may access memory by themselves. The table
/// takes memory and a descriptor from its first use.
#[derive(Debug, Default)]
pub struct KeyTable {
    /// `None` on a system without cross-memory attach, or if the table could not be created.
    shared: OnceLock<Option<(Shared<Table>, Handle)>>,
    writer: Mutex<Writer>,
    /// A forked child has the same mapping, and must leave it alone.
    owner: efa_os::process::Owner,
}

/// What is needed to choose an entry.
#[derive(Debug, Default)]
struct Writer {
    last_serial: u64,
    /// How many entries for transfers have been used, and those of them that are free again.
    transfers_used: usize,
    free_transfers: Vec<usize>,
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

    /// Returns the table to an endpoint that is in use, which a forked child's copy is not. That
    /// spares the system call that would tell.
    fn in_use(&self) -> Option<&Table> {
        Some(&self.shared.get()?.as_ref()?.0)
    }

    fn writer(&self) -> MutexGuard<'_, Writer> {
        let mut writer = self.writer.lock().unwrap_or_else(PoisonError::into_inner);
        writer.last_serial += 1;
        writer
    }

    /// Returns the descriptor number by which a peer opens the table.
    pub(super) fn handle_number(&self) -> Option<u32> {
        self.shared().map(|(_, handle)| efa_os::ipc::handle_number(handle))
    }

    /// Exposes a region to peers that have `key`. Unless `is_direct`, only this process can copy its
    /// memory, and peers only learn that the key is valid.
    ///
    /// # Safety
    /// Until `key` is [removed](Self::remove), the range stays mapped, and whatever peers do to it
    /// under `access` breaks no reference.
    pub unsafe fn insert(&self, key: u64, range: Range<usize>, access: Access, is_direct: bool) {
        let Some((table, _)) = self.shared() else { return };
        let (file, range) =
            (MappablePages::locate(range.clone()), range.start as u64..range.end as u64);
        let writer = self.writer();
        let listing =
            Listing { serial: writer.last_serial, range, access, is_direct, file, region: None };
        match Table::candidates(key).find(|&index| table.is_free(index)) {
            Some(index) => table.entry(index).store(key, &listing),
            None => _ = table.unlisted.fetch_add(1, SeqCst),
        }
    }

    /// Revokes a key that was inserted, and waits for the accesses in progress with it. It does not
    /// wait for a peer that is dead or stopped.
    pub fn remove(&self, key: u64) {
        let Some((table, _)) = self.shared() else { return };
        match table.find(key) {
            Some((index, _)) => revoke(table, table.entry(index)),
            None => _ = table.unlisted.fetch_sub(1, SeqCst),
        }
        table.removals.fetch_add(1, SeqCst);
    }

    /// Exposes the buffer of one transfer, and returns its key. `region` is the key of a region
    /// that has the buffer, which the peer may map. `None` if too many transfers have keys.
    ///
    /// # Safety
    /// Until the key is [removed](Self::remove_transfer), the range stays mapped as host memory, and
    /// whatever a peer does to it under `access` breaks no reference.
    pub unsafe fn insert_transfer(
        &self,
        range: Range<usize>,
        access: Access,
        region: Option<u64>,
    ) -> Option<u64> {
        let (table, mut writer) = (self.in_use()?, self.writer());
        let index = writer.free_transfers.pop().or_else(|| {
            (writer.transfers_used < TRANSFERS).then(|| writer.transfers_used += 1)?;
            Some(writer.transfers_used - 1)
        })?;
        let (serial, range) = (writer.last_serial, range.start as u64..range.end as u64);
        let key = IS_TRANSFER | (serial.wrapping_mul(TRANSFERS as u64) + index as u64);
        let listing = Listing { serial, range, access, is_direct: true, file: None, region };
        table.transfer(key).store(key, &listing);
        Some(key)
    }

    /// Revokes a transfer's key. It waits as [`remove`](Self::remove) does, unless the peer has said
    /// that it `is_done` with the key.
    pub fn remove_transfer(&self, key: u64, is_done: bool) {
        let table = if is_done { self.in_use() } else { self.shared().map(|(table, _)| &**table) };
        let Some(table) = table.filter(|table| table.transfer(key).load(key).is_some()) else {
            return;
        };
        if is_done {
            table.transfer(key).serial.store(0, Release);
        } else {
            revoke(table, table.transfer(key));
        }
        self.writer().free_transfers.push(key as usize % TRANSFERS);
    }
}

fn revoke(table: &Table, entry: &Entry) {
    let serial = entry.serial.swap(0, SeqCst);
    table.used_slots().iter().for_each(|slot| slot.wait_for_copy(serial));
}
