//! A pool of entries whose ids can be sent in packets or used as `wr_id`s.

use std::fmt;
use std::marker::PhantomData;

const INDEX_BITS: u32 = 22;
/// The most entries that a pool holds.
pub(crate) const POOL_LIMIT: usize = 1 << INDEX_BITS;

/// An index and a generation, so that a late or forged packet finds nothing.
///
/// An id is `Copy` because it travels in packets. A stale id only makes a lookup fail.
pub(crate) struct Id<T>(u32, PhantomData<fn() -> T>);

impl<T> Id<T> {
    #[inline]
    pub(crate) fn from_wire(word: u32) -> Self {
        Self(word, PhantomData)
    }

    #[inline]
    pub(crate) fn to_wire(self) -> u32 {
        self.0
    }

    #[inline]
    fn index(self) -> usize {
        self.0 as usize % POOL_LIMIT
    }
}

impl<T> Clone for Id<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Id<T> {}

impl<T> PartialEq for Id<T> {
    fn eq(&self, other: &Self) -> bool {
        self.0 == other.0
    }
}

impl<T> fmt::Debug for Id<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}", self.index(), self.0 >> INDEX_BITS)
    }
}

/// A slab that starts empty and grows with load.
///
/// Its free list holds ids, which takes half the instructions of a `Slab` and a counter.
#[derive(Debug)]
pub(crate) struct Pool<T> {
    entries: Vec<Entry<T>>,
    /// The head of the free list, which ends just beyond `entries`.
    next: Id<T>,
    len: usize,
}

#[derive(Debug)]
struct Entry<T> {
    /// The entry's own id while it has a value, and otherwise the next id in the free list.
    id: Id<T>,
    value: Option<T>,
}

impl<T> Default for Pool<T> {
    fn default() -> Self {
        Self { entries: Vec::new(), next: Id::from_wire(0), len: 0 }
    }
}

impl<T> Pool<T> {
    /// Returns a pool whose ids never equal those of a default pool, for packets that may name either.
    pub(crate) fn with_odd_generations() -> Self {
        Self { next: Id::from_wire(1 << INDEX_BITS), ..Self::default() }
    }

    /// Returns the id that the next [`alloc`](Self::alloc) gives.
    #[inline]
    pub(crate) fn next_id(&self) -> Id<T> {
        self.next
    }

    /// Returns whether the next [`alloc`](Self::alloc) needs no more memory.
    #[inline]
    pub(crate) fn has_spare(&self) -> bool {
        self.next.index() < self.entries.len()
    }

    /// Adds an entry. The caller keeps [`len`](Self::len) below [`POOL_LIMIT`].
    #[inline(always)]
    pub(crate) fn alloc(&mut self, value: T) -> Id<T> {
        debug_assert!(self.len() < POOL_LIMIT);
        let id = self.next;
        let entry = match self.entries.get_mut(id.index()) {
            Some(entry) => entry,
            None => Self::grow(&mut self.entries, id),
        };
        self.next = std::mem::replace(&mut entry.id, id);
        // The old value is always `None`, and `forget` skips the drop check on the hot path.
        std::mem::forget(entry.value.replace(value));
        self.len += 1;
        id
    }

    #[cold]
    #[inline(never)]
    fn grow(entries: &mut Vec<Entry<T>>, id: Id<T>) -> &mut Entry<T> {
        entries.push_mut(Entry { id: Id::from_wire(id.0 + 1), value: None })
    }

    #[inline]
    pub(crate) fn release(&mut self, id: Id<T>) -> Option<T> {
        self.vacate(id, Option::take)
    }

    /// Releases an entry and drops its value in place, which spares moving a large value.
    #[inline(always)]
    pub(crate) fn discard(&mut self, id: Id<T>) {
        self.vacate(id, |value| value.is_some().then(|| *value = None));
    }

    #[inline(always)]
    fn vacate<R>(
        &mut self,
        id: Id<T>,
        take: impl FnOnce(&mut Option<T>) -> Option<R>,
    ) -> Option<R> {
        let entry = self.entries.get_mut(id.index())?;
        (entry.id == id).then_some(())?;
        let value = take(&mut entry.value)?;
        let successor = Id::from_wire(id.0.wrapping_add(2 << INDEX_BITS));
        entry.id = std::mem::replace(&mut self.next, successor);
        self.len -= 1;
        Some(value)
    }

    /// Undoes the last [`alloc`](Self::alloc).
    #[cold]
    #[inline(never)]
    pub(crate) fn roll_back(&mut self, id: Id<T>) {
        self.release(id);
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: Id<T>) -> Option<&mut T> {
        let entry = self.entries.get_mut(id.index())?;
        if entry.id == id { entry.value.as_mut() } else { None }
    }

    pub(crate) fn get(&self, id: Id<T>) -> Option<&T> {
        self.entries.get(id.index()).filter(|entry| entry.id == id)?.value.as_ref()
    }

    pub(crate) fn values_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.entries.iter_mut().filter_map(|entry| entry.value.as_mut())
    }

    /// Gives back the memory of an empty pool. Its ids go on in a generation of the same parity.
    pub(crate) fn shrink(&mut self) {
        if self.len == 0 {
            (self.entries, self.next) =
                (Vec::new(), Id::from_wire(self.next.0 >> INDEX_BITS << INDEX_BITS));
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Id<T>, &T)> {
        self.entries.iter().filter_map(|entry| Some((entry.id, entry.value.as_ref()?)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn agrees_with_a_list(steps: Vec<Option<usize>>) {
            let mut pool = Pool::default();
            let mut model: Vec<(Id<usize>, Option<usize>)> = Vec::new();
            for (value, step) in steps.into_iter().enumerate() {
                match step.and_then(|pick| pick.checked_rem(model.len())) {
                    Some(pick) => assert_eq!(pool.release(model[pick].0), model[pick].1.take()),
                    None => model.push((pool.alloc(value), Some(value))),
                }
                assert!(model.iter().all(|(id, value)| pool.get_mut(*id).copied() == *value));
                assert_eq!(pool.len(), model.iter().filter(|entry| entry.1.is_some()).count());
            }
        }
    }
}
