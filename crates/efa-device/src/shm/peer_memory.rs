//! Reading and writing the regions of a peer on this host, without that peer's involvement.

use std::io;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use efa_os::ipc::{Link, Shared};
use efa_os::process::{Process, ProcessId};

use super::doorbell::Doorbell;
use super::key_table::{self, Table};
use crate::{Access, Sge};

/// How long a process id is trusted to be the peer's. An exit or an `exec`, and the start of
/// another program, take longer.
const PID_VALIDITY: Duration = Duration::from_micros(100);

/// Why a direct read or write was not made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Denial {
    /// The key, the bounds or the rights are wrong, or the region has closed.
    BadKey,
    /// The access must go through the adapter or in packets. Part of it may be done.
    Indirect,
}

/// The registered regions of a peer on this host.
#[derive(Debug)]
pub struct PeerMemory {
    process: Process,
    table: Shared<Table>,
    doorbell: Shared<Doorbell>,
    initiator: ProcessId,
    /// When `process` was last seen to be the owner of `table`.
    verified_at: Duration,
}

impl PeerMemory {
    /// Maps the key table of the queue pair at the other end of `link`, whose doorbell has this
    /// label. It fails where the kernel forbids the access.
    pub(super) fn construct(link: &Link, doorbell_label: &str) -> io::Result<Self> {
        let process = Process::of(link)?;
        let doorbell = Shared::<Doorbell>::map(&process.find_shared_memory(doorbell_label)?)?;
        let number =
            doorbell.key_table().ok_or_else(|| io::Error::other("it publishes no keys"))?;
        let table = Shared::map(&process.shared_memory(number, key_table::LABEL)?)?;
        let (initiator, verified_at) = (ProcessId::this_process()?, efa_os::host::now());
        let memory = Self { process, table, doorbell, initiator, verified_at };
        memory.verify().map(|()| memory)
    }

    fn verify(&self) -> io::Result<()> {
        let found = self.process.read_u64(self.table.nonce_address.load(SeqCst))?;
        if found == self.table.nonce.load(SeqCst) {
            Ok(())
        } else {
            Err(io::ErrorKind::NotFound.into())
        }
    }

    /// Whether the peer counts accesses, and so wants a packet after each.
    pub fn counts_accesses(&self) -> bool {
        self.doorbell.counts_accesses()
    }

    /// Checks that `key` currently allows `access` to `len` bytes at `address`.
    ///
    /// # Errors
    /// [`Denial::BadKey`] if it does not, and [`Denial::Indirect`] if only the peer can tell or
    /// copy.
    pub fn check(&self, key: u64, address: u64, len: u64, access: Access) -> Result<(), Denial> {
        self.table.check(key, address, len, access)
    }

    /// Checks that the peer's process is still the one that published the table.
    ///
    /// # Errors
    /// [`Denial::Indirect`] if it has exited or called `exec`.
    pub fn check_owner(&mut self) -> Result<(), Denial> {
        let now = efa_os::host::now();
        if now >= self.verified_at + PID_VALIDITY {
            self.verify().or(Err(Denial::Indirect))?;
            self.verified_at = now;
        }
        Ok(())
    }

    /// Writes `here` to `address` for [`Access::REMOTE_WRITE`], and otherwise fills it from there.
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
        loop {
            self.check_owner()?;
            let slot = self
                .table
                .slot_alloc(self.initiator, key, address as usize, len)
                .ok_or(Denial::Indirect)?;
            let is_write = access.contains(Access::REMOTE_WRITE);
            let local = here.addr()..here.addr() + len;
            // SAFETY: the creator of an `Sge` lets the device read or fill that range until the
            // request completes, and this request is still in progress.
            #[allow(unsafe_code)]
            let copy = |()| unsafe { self.process.copy(local, &slot.range, is_write) };
            let copied = self.check(key, address, len as u64, access).map(copy);
            self.table.slot_release(slot);
            match copied? {
                Ok(copied) if copied == len => return Ok(()),
                // The owner cleared the length while revoking this key, or the slot's previous one.
                Ok(0) => {}
                _ => return Err(Denial::Indirect),
            }
        }
    }
}
