//! The outstanding requests of one work queue. A slot's index is the request id of its WQE.

use crate::internal::{Report, Request};

/// Ends the free list, and stands for no staging buffer.
pub const NONE: u32 = u32::MAX;

#[derive(Debug)]
pub struct Slots {
    pub all: Vec<Slot>,
    /// The slot that was freed last.
    free: u32,
    pub limit: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Slot {
    /// The [`Request`]'s context, or else a token.
    pub context: usize,
    /// The [`Request`]'s detail, or else the index of a staging buffer.
    pub detail: u64,
    /// The index of the route while the slot is in use, and otherwise that of the next free slot.
    pub link: u32,
    pub holder: Holder,
}

/// What a slot holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Holder {
    Request(Report),
    /// A request with a token, or a staged receive.
    General,
    Free,
}

impl Slot {
    #[inline]
    pub fn of(Request { context, detail, report }: Request, route: u32) -> Self {
        Self { context, detail, link: route, holder: Holder::Request(report) }
    }

    #[inline]
    pub fn request(&self) -> Option<Request> {
        let Holder::Request(report) = self.holder else { return None };
        Some(Request { context: self.context, detail: self.detail, report })
    }
}

impl Slots {
    pub fn new(depth: u32) -> Self {
        Self { all: Vec::new(), free: NONE, limit: (depth as usize).min(1 << u16::BITS) }
    }

    pub fn is_full(&self) -> bool {
        self.free == NONE
    }

    /// Adds `count` free slots, as far as the limit allows.
    pub fn grow(&mut self, count: usize) {
        for _ in 0..count.min(self.limit.saturating_sub(self.all.len())) {
            let link = std::mem::replace(&mut self.free, self.all.len() as u32);
            self.all.push(Slot { context: 0, detail: 0, link, holder: Holder::Free });
        }
    }

    /// Removes all slots, unless one is in use. Returns whether it did.
    pub fn clear_if_idle(&mut self) -> bool {
        let is_idle = self.all.iter().rev().all(|slot| slot.holder == Holder::Free);
        if is_idle {
            self.all.clear();
            self.free = NONE;
        }
        is_idle
    }

    /// Stores `slot` in a free one, and returns its index.
    #[inline(always)]
    pub fn insert(&mut self, slot: Slot) -> Option<u16> {
        let index = self.free;
        self.free = std::mem::replace(self.all.get_mut(index as usize)?, slot).link;
        Some(index as u16)
    }

    /// Frees a slot and returns its contents, if it is in use. The application's own WQEs may have
    /// any id.
    pub fn remove(&mut self, id: u16) -> Option<Slot> {
        let slot = self.all.get_mut(usize::from(id)).filter(|slot| slot.holder != Holder::Free)?;
        let contents = *slot;
        (slot.holder, slot.link) = (Holder::Free, std::mem::replace(&mut self.free, id.into()));
        Some(contents)
    }

    /// [`remove`](Self::remove), only if the slot holds a [`Request`].
    #[inline(always)]
    pub fn remove_request(&mut self, id: u16) -> Option<Request> {
        let slot = self.all.get_mut(usize::from(id))?;
        let request = slot.request()?;
        (slot.holder, slot.link) = (Holder::Free, std::mem::replace(&mut self.free, id.into()));
        Some(request)
    }

    /// Returns the indexes of the slots in use.
    pub fn ids(&self) -> impl Iterator<Item = u16> {
        (0..=u16::MAX)
            .zip(&self.all)
            .filter(|(_, slot)| slot.holder != Holder::Free)
            .map(|(id, _)| id)
    }

    /// Gives out none of the slots that are free now, and adds no more.
    pub fn stop(&mut self) {
        (self.free, self.limit) = (NONE, 0);
    }

    pub fn in_use(&self) -> impl Iterator<Item = &Slot> {
        self.all.iter().filter(|slot| slot.holder != Holder::Free)
    }
}
