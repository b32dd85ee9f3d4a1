//! The address vector (`fid_av`), which maps peers' addresses to indexes.

use std::collections::BTreeSet;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, PoisonError, RwLock, RwLockReadGuard, RwLockWriteGuard};

use efa_device::{Addr, AddrHandle, Gid};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use crate::{Domain, Error};

/// A peer's index in an [`Av`] (`fi_addr_t`).
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
#[repr(transparent)]
pub struct FiAddr(pub u64);

impl FiAddr {
    /// The source of a message from a peer that is not in the address vector.
    pub const UNKNOWN: Self = Self(u64::MAX);

    /// Returns `None` for [`UNKNOWN`](Self::UNKNOWN), and the index otherwise.
    #[inline]
    pub fn known(self) -> Option<Self> {
        (self != Self::UNKNOWN).then_some(self)
    }
}

impl fmt::Display for FiAddr {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// An address vector, for any number of endpoints on any threads. Clones share one table.
///
/// Endpoints cache its entries, and check them again when its insertion or removal count changes.
#[derive(Clone, Debug)]
pub struct Av(Arc<Inner>);

#[derive(Debug)]
struct Inner {
    domain: Domain,
    table: RwLock<Table>,
    insertions: AtomicU64,
    removals: AtomicU64,
}

#[derive(Debug, Default)]
struct Table {
    entries: FxHashMap<FiAddr, Entry>,
    /// The indexes that removals have freed for reuse.
    vacant: BTreeSet<FiAddr>,
    indexes: FxHashMap<(Gid, u16, u32), FiAddr>,
    /// The entries on each queue pair, oldest first. Nearly always there is one.
    by_qp: FxHashMap<(Gid, u16), SmallVec<[FiAddr; 1]>>,
    has_unique_indexes: bool,
    holds_handles: bool,
}

#[derive(Debug)]
struct Entry {
    addr: Addr,
    generation: u64,
    /// The adapter's address handle, after [`Av::hold_handles`].
    handle: Option<AddrHandle>,
}

impl Av {
    /// Opens an empty address vector.
    pub fn open(domain: &Domain) -> Self {
        let (table, insertions, removals) = Default::default();
        Self(Arc::new(Inner { domain: domain.clone(), table, insertions, removals }))
    }

    /// Opens an address vector that never reuses an index, so a stale index names no other peer.
    pub fn open_with_unique_indexes(domain: &Domain) -> Self {
        let av = Self::open(domain);
        av.write().has_unique_indexes = true;
        av
    }

    /// Closes this handle, as dropping does. Endpoints that use the table keep it alive.
    pub fn close(self) {}

    /// Returns the domain that the address vector was opened on.
    #[inline]
    pub fn domain(&self) -> &Domain {
        &self.0.domain
    }

    /// Gives `addr` the lowest free index, or returns the one it has. The peer is not contacted.
    ///
    /// # Errors
    /// `addr` is all zeros, or the device cannot reach it or create an address handle for it.
    pub fn insert(&self, addr: Addr) -> Result<FiAddr, Error> {
        if addr.gid == Gid::default() {
            return Err(Error::invalid("the address is all zeros: was it read from its endpoint?"));
        }
        let device = self.domain().device();
        device.check_addr(&addr)?;
        let mut table = self.write();
        if let Some(&known) = table.indexes.get(&addr.id()) {
            return Ok(known);
        }
        let handle = if table.holds_handles { device.addr_handle(&addr)? } else { None };
        let generation = self.0.insertions.fetch_add(1, Ordering::Release) + 1;
        let unused =
            if table.has_unique_indexes { generation - 1 } else { table.entries.len() as u64 };
        let peer = table.vacant.pop_first().unwrap_or(FiAddr(unused));
        table.entries.insert(peer, Entry { addr, generation, handle });
        table.indexes.insert(addr.id(), peer);
        table.by_qp.entry((addr.gid, addr.qpn)).or_default().push(peer);
        Ok(peer)
    }

    /// Creates an address handle for every entry, now and on each later insert, instead of at first
    /// use. Peers can then read and write the memory of a process that never polls.
    ///
    /// # Errors
    /// The device cannot create an address handle.
    pub fn hold_handles(&self) -> Result<(), Error> {
        let (mut table, device) = (self.write(), self.domain().device());
        if !table.holds_handles {
            let handles = table.entries.values().map(|entry| device.addr_handle(&entry.addr));
            let handles: Vec<_> = handles.collect::<Result<_, _>>()?;
            table.entries.values_mut().zip(handles).for_each(|(entry, new)| entry.handle = new);
            table.holds_handles = true;
        }
        Ok(())
    }

    /// Removes `peer` and frees its index. Operations that are already posted continue.
    ///
    /// # Errors
    /// [`Error::Invalid`] if `peer` is not in the address vector.
    pub fn remove(&self, peer: FiAddr) -> Result<(), Error> {
        let mut table = self.write();
        let Entry { addr, .. } = table.entries.remove(&peer).ok_or_else(|| unknown(peer))?;
        table.indexes.remove(&addr.id());
        let mut on_qp = table.by_qp.remove(&(addr.gid, addr.qpn)).unwrap_or_default();
        on_qp.retain(|other| *other != peer);
        if !on_qp.is_empty() {
            table.by_qp.insert((addr.gid, addr.qpn), on_qp);
        }
        if !table.has_unique_indexes {
            table.vacant.insert(peer);
        }
        self.0.removals.fetch_add(1, Ordering::Release);
        Ok(())
    }

    /// Returns the address of `peer`.
    ///
    /// # Errors
    /// [`Error::Invalid`] if `peer` is not in the address vector.
    pub fn lookup(&self, peer: FiAddr) -> Result<Addr, Error> {
        self.read().entries.get(&peer).map(|entry| entry.addr).ok_or_else(|| unknown(peer))
    }

    /// Returns a number that changes when `peer` is removed and inserted again.
    pub fn generation(&self, peer: FiAddr) -> Option<u64> {
        self.read().entries.get(&peer).map(|entry| entry.generation)
    }

    /// Returns the index of `addr`, if it is in the address vector.
    pub fn find(&self, addr: &Addr) -> Option<FiAddr> {
        self.read().indexes.get(&addr.id()).copied()
    }

    /// Returns the newest entry with this GID and QPN, which is all that a CQE says of a sender.
    pub fn find_qp(&self, gid: &Gid, qpn: u16) -> Option<FiAddr> {
        self.read().by_qp.get(&(*gid, qpn))?.last().copied()
    }

    /// Returns how many addresses were ever inserted.
    #[inline]
    pub fn insertions(&self) -> u64 {
        self.0.insertions.load(Ordering::Acquire)
    }

    /// Returns how many addresses were ever removed.
    #[inline]
    pub fn removals(&self) -> u64 {
        self.0.removals.load(Ordering::Acquire)
    }

    fn read(&self) -> RwLockReadGuard<'_, Table> {
        self.0.table.read().unwrap_or_else(PoisonError::into_inner)
    }

    fn write(&self) -> RwLockWriteGuard<'_, Table> {
        self.0.table.write().unwrap_or_else(PoisonError::into_inner)
    }
}

impl PartialEq for Av {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

fn unknown(peer: FiAddr) -> Error {
    Error::invalid(format!("peer {peer} is not in the address vector"))
}
