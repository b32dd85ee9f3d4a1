//! Registered memory, which is the only memory of its users that the simulator touches.

use std::collections::BTreeMap;
use std::ops::Range;
use std::ptr;

use crate::{Access, Fault, Gid, Memory, Reader, Remote, Sge, Writer};

/// The bit that tells an rkey from its lkey, so that one does not work in place of the other.
const REMOTE: u32 = 1 << 31;

/// The live registrations of all hosts. Keys are not reused.
#[derive(Default)]
pub(super) struct Regions {
    by_lkey: BTreeMap<u32, Region>,
    last_lkey: u32,
    pub(super) is_full: bool,
    pub(super) max_bytes: Option<usize>,
}

struct Region {
    host: Gid,
    memory: Memory,
    /// How many outstanding requests name its lkey.
    users: usize,
}

/// A range inside a live registration. It borrows the table, so the registration stays live.
pub(super) struct Span<'a> {
    range: Range<usize>,
    _region: &'a Region,
}

impl Regions {
    pub(super) fn bytes(&self) -> usize {
        self.by_lkey.values().map(|region| region.memory.range().len()).sum()
    }

    pub(super) fn has_room_for(&self, memory: &Memory) -> bool {
        !self.is_full && self.max_bytes.is_none_or(|max| self.bytes() + memory.range().len() <= max)
    }

    /// Returns the lkey and the rkey.
    pub(super) fn insert(&mut self, host: Gid, memory: Memory) -> (u32, u32) {
        self.last_lkey += 1;
        self.by_lkey.insert(self.last_lkey, Region { host, memory, users: 0 });
        (self.last_lkey, self.last_lkey | REMOTE)
    }

    /// Removes a registration, and returns how many outstanding requests still use it.
    pub(super) fn remove(&mut self, lkey: u32) -> usize {
        self.by_lkey.remove(&lkey).map_or(0, |region| region.users)
    }

    pub(super) fn count_users(&mut self, lkey: u32, change: isize) {
        if let Some(region) = self.by_lkey.get_mut(&lkey) {
            region.users = region.users.saturating_add_signed(change);
        }
    }

    pub(super) fn local(&self, host: &Gid, sge: Sge, access: Access) -> Result<Span<'_>, Fault> {
        self.find(host, sge.lkey(), sge.range(), access).ok_or(Fault::BAD_LOCAL_KEY)
    }

    pub(super) fn remote(
        &self,
        host: &Gid,
        remote: Remote,
        len: usize,
        access: Access,
    ) -> Result<Span<'_>, Fault> {
        let range = usize::try_from(remote.addr).ok().and_then(|at| Some(at..at.checked_add(len)?));
        range
            .and_then(|range| self.find(host, remote.key ^ REMOTE, range, access))
            .ok_or(Fault::BAD_REMOTE_KEY)
    }

    fn find(&self, host: &Gid, lkey: u32, range: Range<usize>, access: Access) -> Option<Span<'_>> {
        let region = self.by_lkey.get(&lkey)?;
        let whole = region.memory.range();
        let is_inside = whole.start <= range.start && range.end <= whole.end;
        (region.host == *host && is_inside && region.memory.access().contains(access))
            .then_some(Span { range, _region: region })
    }
}

impl Span<'_> {
    pub(super) fn load(&self) -> Vec<u8> {
        let (at, mut bytes) =
            (ptr::with_exposed_provenance(self.range.start), vec![0; self.range.len()]);
        // SAFETY: `Memory::new` promises that the range is mapped while it is registered.
        unsafe { Writer::from(&mut bytes[..]).put_shared(at, self.range.len()) };
        bytes
    }

    /// Overwrites the range, which must have been looked up with a write access.
    pub(super) fn store(&self, bytes: &[u8]) {
        let at = ptr::with_exposed_provenance_mut(self.range.start);
        // SAFETY: `Memory::new` requires the range to stay mapped while it is registered, and a
        // peer's write to break no reference. `Sge::new` gives a read's destination to the device.
        unsafe { Reader::from(&bytes[..self.range.len()]).copy_to_shared(at) };
    }
}
