//! Registered memory. The device reaches it only to send a packet's tail.

use std::ops::Range;
use std::sync::{Arc, PoisonError, RwLock};
use std::{ptr, slice};

use rustc_hash::FxHashMap;

use crate::{Fault, Memory, Registration, Sge};

/// A device's live registrations. Clones are the same table.
#[derive(Clone, Debug, Default)]
pub(super) struct Regions(Arc<RwLock<Table>>);

#[derive(Debug, Default)]
struct Table {
    ranges: FxHashMap<u32, Range<usize>>,
    last_key: u32,
}

/// Takes a range out of the table when dropped.
// lint-naming: allow(file-name) it is no more than the end of an entry of `Regions`
struct Entry(Regions, u32);

/// The memory of a request that has not completed.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tail(Option<Sge>);

impl Regions {
    pub(super) fn register(&self, memory: Memory) -> Registration {
        let mut table = self.0.write().unwrap_or_else(PoisonError::into_inner);
        let key = loop {
            table.last_key = table.last_key.wrapping_add(1);
            if !table.ranges.contains_key(&table.last_key) {
                break table.last_key;
            }
        };
        table.ranges.insert(key, memory.range());
        Registration::construct(key, 0, Entry(self.clone(), key))
    }

    /// The result is to be dropped before its request completes, or with its queue pair.
    pub(super) fn tail(&self, sge: Sge) -> Result<Tail, Fault> {
        if sge.size() == 0 {
            return Ok(Tail::default());
        }
        let table = self.0.read().unwrap_or_else(PoisonError::into_inner);
        let covers = |all: &Range<usize>| all.start <= sge.addr() && sge.range().end <= all.end;
        let is_registered = table.ranges.get(&sge.lkey()).is_some_and(covers);
        is_registered.then_some(Tail(Some(sge))).ok_or(Fault::BAD_LOCAL_KEY)
    }
}

impl Drop for Entry {
    fn drop(&mut self) {
        self.0.0.write().unwrap_or_else(PoisonError::into_inner).ranges.remove(&self.1);
    }
}

impl Tail {
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: `Sge::new` promises that the range is mapped, and not written, for as long as
        // `Regions::tail` lets this value live.
        self.0.map_or(&[], |sge| unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(sge.addr()), sge.size() as usize)
        })
    }
}
