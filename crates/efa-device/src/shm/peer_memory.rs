//! Accessing the memory of a peer on this host, without that peer's involvement: through a mapping
//! where the memory can be mapped, and otherwise with a system call.

#[allow(unsafe_code)]
mod mapped;
mod regions;

use std::io;
use std::sync::Once;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{Relaxed, SeqCst};
use std::time::Duration;

use efa_os::ipc::Shared;
use efa_os::process::{MemoryFile, Owner, PeerMapping, Process, ProcessId};

pub use self::mapped::Mapped;
use self::mapped::Thread;
use self::regions::{Region, Regions};
use super::doorbell::Doorbell;
use super::key_table::LABEL;
use super::key_table::table::Table;
use crate::{Access, Sge};

/// How long a process id is trusted to be the peer's. An exit or an `exec`, and the start of
/// another program, take longer.
const PID_VALIDITY: Duration = Duration::from_micros(100);
/// The longest copy for which the peer's [`MemoryFile`] is faster, although it copies twice.
const MAX_SHORT_COPY: usize = 2048;
/// How many short copies it takes to try to open that file.
const SHORT_COPIES_BEFORE_FILE: u32 = 64;

/// Why a direct access was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// The key, the bounds or the rights are wrong, or the region has closed.
    BadKey,
    /// The access must go through the adapter or in packets. Part of it may be done.
    Indirect,
}

/// The memory that a peer on this host has given keys for.
#[derive(Debug)]
pub struct PeerMemory {
    regions: Regions,
    table: Shared<Table>,
    doorbell: Shared<Doorbell>,
    slot: usize,
    initiator: ProcessId,
    process: Process,
    /// The peer's descriptor of the table, and its inode.
    table_file: (u32, u64),
    /// When `process` was last seen to be the owner of `table`, or else why the kernel does not copy.
    verified_at: io::Result<Duration>,
    /// The tick in which `process` was last seen to have `table_file`.
    alive_at: (i64, i64),
    file: Option<MemoryFile>,
    short_copies: u32,
    /// A forked child that drops its copy must not free the slot.
    owner: Owner,
}

impl PeerMemory {
    /// The most bytes of one copy, and so the most that closing a region waits for.
    pub const MAX_COPY: usize = 4 << 20;

    /// Maps the key table of the queue pair in `process` whose doorbell has this label. It fails
    /// where the kernel forbids the access.
    pub(super) fn construct(process: Process, doorbell_label: &str) -> io::Result<Self> {
        let doorbell = Shared::<Doorbell>::map(&process.find_shared_memory(doorbell_label)?)?;
        let number =
            doorbell.key_table().ok_or_else(|| io::Error::other("it publishes no keys"))?;
        let table_file = (number, process.inode(number)?);
        let table = Shared::<Table>::map(&process.shared_memory(number, LABEL)?)?;
        let initiator = ProcessId::this_process()?;
        let slot = table.claim_slot(initiator).ok_or(io::ErrorKind::OutOfMemory)?;
        let verified_at = verify(process, &table);
        Ok(Self {
            regions: Regions::default(),
            table,
            doorbell,
            slot,
            initiator,
            process,
            table_file,
            verified_at,
            alive_at: (0, 0),
            file: None,
            short_copies: 0,
            owner: Owner::default(),
        })
    }

    /// Whether the peer counts accesses, and so wants a packet after each.
    #[inline]
    pub fn counts_accesses(&self) -> bool {
        self.doorbell.counts_accesses()
    }

    /// Whether the kernel copies to and from memory that is not mapped.
    pub fn allows_system_calls(&self) -> bool {
        self.verified_at.is_ok()
    }

    /// Drops the mappings of regions that have closed.
    pub(super) fn sweep(&mut self) {
        self.regions.sweep(&self.table);
    }

    /// Checks that `key` currently allows `access` to `len` bytes at `address`.
    ///
    /// # Errors
    /// [`Denial::BadKey`] if it does not, and [`Denial::Indirect`] if only the peer can tell or
    /// copy.
    pub fn check(
        &mut self,
        key: u64,
        address: u64,
        len: u64,
        access: Access,
    ) -> Result<(), Denial> {
        let is_complete = self.table.unlisted.load(SeqCst) == 0;
        let missing = if is_complete { Denial::BadKey } else { Denial::Indirect };
        let Region { listing, .. } = self.regions.select(&self.table, key).ok_or(missing)?;
        listing.allows(address, len, access).then_some(()).ok_or(Denial::BadKey)?;
        listing.is_direct.then_some(()).ok_or(Denial::Indirect)
    }

    /// Returns `len` bytes at `address` for `access`, if `key` allows that and its region is mapped.
    #[inline(always)]
    pub fn mapped(
        &mut self,
        key: u64,
        address: u64,
        len: usize,
        access: Access,
    ) -> Option<Mapped<'_>> {
        let is_recent = |it: &Region| it.key == key && it.is_settled() && it.is_open(&self.table);
        if !self.regions.recent.as_ref().is_some_and(is_recent) {
            std::hint::cold_path();
            self.select(key, len)?;
        }
        self.is_alive().then_some(())?;
        let Region { listing, index, .. } = self.regions.recent.as_ref()?;
        listing.allows(address, len as u64, access).then_some(())?;
        self.in_recent(address, len, access, (&self.table.entry(*index).serial, listing.serial))
    }

    /// A peer that is killed revokes no key, and its mappings stay. So that is looked for once in each
    /// tick of the kernel, before an access could succeed, or reach a file that has a new owner.
    #[inline(always)]
    fn is_alive(&mut self) -> bool {
        let now = efa_os::host::coarse_now();
        if self.alive_at != now {
            std::hint::cold_path();
            if !self.has_table() {
                return false;
            }
            self.alive_at = now;
        }
        true
    }

    /// Whether the process still has the key table, which it loses with its exit or an `exec`.
    #[inline(never)]
    fn has_table(&self) -> bool {
        let (number, inode) = self.table_file;
        self.process.inode(number).is_ok_and(|it| it == inode)
    }

    /// Makes the region with `key` the recent one for an access of `len` bytes, and maps it when that is due.
    #[inline(never)]
    fn select(&mut self, key: u64, len: usize) -> Option<()> {
        let region = self.regions.select(&self.table, key)?;
        if region.count(len as u64) {
            let range = region.listing.range.start as usize..region.listing.range.end as usize;
            let mapping = match region.listing.file {
                Some(file) => PeerMapping::construct(self.process, file, range.len()),
                None => PeerMapping::construct_by_address(self.process, range),
            };
            let mapping =
                mapping.inspect_err(|why| tracing::debug!("a peer's region is not mapped: {why}"));
            // What was mapped is the region only if it is still open, in the same process.
            let (number, inode) = self.table_file;
            let is_owner = |_: &_| self.process.inode(number).is_ok_and(|it| it == inode);
            region.mapping = mapping.ok().filter(is_owner);
            region.is_open(&self.table).then_some(())?;
        }
        Some(())
    }

    /// Returns bytes of the recent region, which the caller has found to have them.
    #[inline(always)]
    fn in_recent<'a>(
        &'a self,
        address: u64,
        len: usize,
        access: Access,
        guard: (&'a AtomicU64, u64),
    ) -> Option<Mapped<'a>> {
        let Region { mapping, listing, .. } = self.regions.recent.as_ref()?;
        let may_write = access.contains(Access::REMOTE_WRITE);
        let mapping = mapping.as_ref().filter(|it| it.is_writable || !may_write)?;
        Some(Mapped {
            at: mapping.as_ptr().wrapping_add((address - listing.range.start) as usize),
            len,
            guard,
            slot: self.table.slot(self.slot),
            initiator: self.initiator,
            may_write,
            is_sealed: mapping.is_sealed,
        })
    }

    /// Writes `here` to `address` of a region for [`Access::REMOTE_WRITE`], and otherwise fills it from there.
    ///
    /// # Errors
    /// [`Denial::BadKey`] if `key` does not allow the access. [`Denial::Indirect`] if the copy
    /// fails.
    pub fn copy(
        &mut self,
        here: Sge,
        key: u64,
        address: u64,
        access: Access,
    ) -> Result<(), Denial> {
        let len = here.size() as usize;
        match self.mapped(key, address, len, access).map(|it| copy_mapped(it, here)) {
            None | Some(Err(Denial::Indirect)) => self.check(key, address, len as u64, access)?,
            Some(result) => return result,
        }
        if let Err(why) = &self.verified_at {
            static g_warned: Once = Once::new();
            let what = "RMA to a local peer needs mapped memory, the adapter, or a peer that polls";
            if why.kind() == io::ErrorKind::PermissionDenied {
                g_warned.call_once(|| tracing::warn!("{what}: {why}"));
            }
        }
        let Region { index, listing, .. } = self.regions.recent.as_ref().ok_or(Denial::Indirect)?;
        let (index, serial) = (*index, listing.serial);
        self.copy_by_kernel(here, address, access, |table| (&table.entry(index).serial, serial))
    }

    /// Does the same with the key of a transfer.
    ///
    /// # Errors
    /// Those of [`copy`](Self::copy).
    pub fn copy_transfer(
        &mut self,
        here: Sge,
        key: u64,
        address: u64,
        access: Access,
    ) -> Result<(), Denial> {
        let len = here.size() as usize;
        let listing =
            self.table.transfer(key).load(key).filter(|it| it.allows(address, len as u64, access));
        let (serial, region) = listing.map(|it| (it.serial, it.region)).ok_or(Denial::BadKey)?;
        if self.maps(region, address, len) {
            let mapped =
                self.in_recent(address, len, access, (&self.table.transfer(key).serial, serial));
            match mapped.map(|it| copy_mapped(it, here)) {
                None | Some(Err(Denial::Indirect)) => {}
                Some(result) => return result,
            }
        }
        self.copy_by_kernel(here, address, access, |table| (&table.transfer(key).serial, serial))
    }

    /// Whether the `len` bytes at `address` that a transfer's `key` opens are mapped.
    pub fn maps_transfer(&mut self, key: u64, address: u64, len: usize) -> bool {
        let region = self.table.transfer(key).load(key).and_then(|it| it.region);
        self.maps(region, address, len)
    }

    fn maps(&mut self, region: Option<u64>, address: u64, len: usize) -> bool {
        let has_bytes = |it: &Region| {
            it.mapping.is_some() && it.listing.allows(address, len as u64, Access::empty())
        };
        region.and_then(|key| self.select(key, len)).is_some()
            && self.regions.recent.as_ref().is_some_and(has_bytes)
            && self.is_alive()
    }

    /// `guard` returns the serial of the entry that allows the access, and its value.
    #[inline]
    fn copy_by_kernel(
        &mut self,
        here: Sge,
        address: u64,
        access: Access,
        guard: impl Fn(&Table) -> (&AtomicU64, u64),
    ) -> Result<(), Denial> {
        let (len, is_write) = (here.size() as usize, access.contains(Access::REMOTE_WRITE));
        let is_short = len <= MAX_SHORT_COPY;
        if is_short && self.file.is_none() {
            self.count_short_copy();
        }
        loop {
            if !is_short || self.file.is_none() {
                self.check_owner()?;
            }
            let (slot, (word, serial)) = (self.table.slot(self.slot), guard(&self.table));
            let file = self.file.as_ref().filter(|_| is_short);
            slot.range[0]
                .store(if file.is_some() { here.addr() } else { address as usize }, Relaxed);
            slot.range[1].store(len, Relaxed);
            slot.begin(serial, Thread::current(self.initiator).id);
            // SAFETY: the creator of an `Sge` lets the device read or fill that range until the
            // request completes, and this request is still in progress.
            #[allow(unsafe_code)]
            let copied = (word.load(SeqCst) == serial).then(|| unsafe {
                match file {
                    Some(file) => file.copy(&slot.range, address, is_write),
                    None => self.process.copy(here.range(), &slot.range, is_write),
                }
            });
            slot.end();
            match copied.ok_or(Denial::BadKey)? {
                Ok(copied) if copied == len => return Ok(()),
                // The owner cleared the length while revoking this key, or the slot's previous one.
                Ok(0) if slot.range[1].load(SeqCst) == 0 => {}
                // The process has ended, or the kernel does not allow this way.
                _ if file.is_some() => self.file = None,
                _ => return Err(Denial::Indirect),
            }
        }
    }

    /// Opens the memory file once there have been enough.
    fn count_short_copy(&mut self) {
        self.short_copies = self.short_copies.wrapping_add(1);
        // Failing costs a system call, so the tries get rarer.
        if self.short_copies >= SHORT_COPIES_BEFORE_FILE
            && self.short_copies.is_power_of_two()
            && self.allows_system_calls()
        {
            let file = MemoryFile::construct(self.process).ok();
            self.file = file.filter(|_| verify(self.process, &self.table).is_ok());
        }
    }

    /// Checks that the peer's process is still the one that published the table.
    ///
    /// # Errors
    /// [`Denial::Indirect`] if it has exited or called `exec`, or if the kernel forbids the copy.
    pub fn check_owner(&mut self) -> Result<(), Denial> {
        if self.verified_at.as_ref().is_ok_and(|&then| efa_os::host::now() >= then + PID_VALIDITY) {
            self.verified_at = verify(self.process, &self.table);
        }
        self.allows_system_calls().then_some(()).ok_or(Denial::Indirect)
    }
}

impl Drop for PeerMemory {
    fn drop(&mut self) {
        if self.owner.is_this_process() {
            self.table.slot(self.slot).free();
        }
    }
}

/// Returns the time, if `process` has `table` where its owner does.
fn verify(process: Process, table: &Table) -> io::Result<Duration> {
    let now = efa_os::host::now();
    let found = process.read_u64(table.nonce_address.load(SeqCst))?;
    if found == table.nonce.load(SeqCst) { Ok(now) } else { Err(io::ErrorKind::NotFound.into()) }
}

#[inline]
fn copy_mapped(mapped: Mapped<'_>, here: Sge) -> Result<(), Denial> {
    if mapped.may_write { mapped.write(here) } else { mapped.read(here) }
}
