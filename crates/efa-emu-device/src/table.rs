//! An adapter's objects of one kind, each of which belongs to a context.

use rustix::io::Errno;
use slab::Slab;

use crate::context::ContextId;
use crate::{Result, ensure};

/// At most `LIMIT` objects. An object's index is its handle, and is soon used again.
pub struct Table<T, const LIMIT: u32>(Slab<(ContextId, T)>);

impl<T, const LIMIT: u32> Default for Table<T, LIMIT> {
    fn default() -> Self {
        Self(Slab::new())
    }
}

impl<T, const LIMIT: u32> Table<T, LIMIT> {
    /// Adds what `make` returns for the next index.
    pub fn insert(&mut self, owner: ContextId, make: impl FnOnce(u32) -> Result<T>) -> Result<u32> {
        ensure(self.0.len() < LIMIT as usize, Errno::NOMEM)?;
        let object = make(self.0.vacant_key() as u32)?;
        Ok(self.0.insert((owner, object)) as u32)
    }

    /// Looks up a handle for a command, which can name only its own context's objects.
    pub fn owned(&mut self, owner: ContextId, handle: u32) -> Result<&mut T> {
        let entry = self.0.get_mut(handle as usize).filter(|entry| entry.0 == owner);
        entry.map(|entry| &mut entry.1).ok_or(Errno::INVAL)
    }

    /// Removes an object unless it `is_in_use`.
    pub fn remove(
        &mut self,
        owner: ContextId,
        handle: u32,
        is_in_use: fn(&T) -> bool,
    ) -> Result<T> {
        ensure(!is_in_use(self.owned(owner, handle)?), Errno::BUSY)?;
        Ok(self.0.remove(handle as usize).1)
    }

    pub fn remove_all(&mut self, owner: ContextId) {
        self.0.retain(|_, entry| entry.0 != owner);
    }

    pub fn get(&self, index: u32) -> Option<&T> {
        self.0.get(index as usize).map(|entry| &entry.1)
    }

    pub fn get_mut(&mut self, index: u32) -> Option<&mut T> {
        self.0.get_mut(index as usize).map(|entry| &mut entry.1)
    }

    pub fn iter_mut(&mut self) -> impl Iterator<Item = &mut T> {
        self.0.iter_mut().map(|(_, entry)| &mut entry.1)
    }
}
