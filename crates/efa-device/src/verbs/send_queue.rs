//! The outstanding work requests of the send queue. Each has a slot, whose index is its request id.
//!
//! A slot has no buffer, a short one or a long one, so that RDMA and short packets pin little
//! memory. The last slot freed is the next one used, so that buffers stay in the cache.

use std::sync::Arc;

use efa_ibv::Pd;

use super::backoff::Backoff;
use super::chunk::{Buffer, Chunk};
use crate::{Error, PostError};

/// With this many slots of each class, every index fits a request id.
pub const MAX_DEPTH: usize = 1 << 14;
/// Ends a linked list of slots.
const NONE: u32 = u32::MAX;
/// The size of a short buffer. A long one holds any packet.
const SHORT: usize = 256;
/// How many slots of each class there are at first.
const FIRST: [usize; 3] = [256, 64, 8];

#[derive(Debug)]
pub struct SendQueue {
    slots: Vec<Slot>,
    /// The list of free slots of each class.
    free: [u32; 3],
    free_wqes: u32,
    counts: [usize; 3],
    depth: usize,
    packet_size: usize,
    huge_pages: bool,
    backoff: Backoff,
    pd: Arc<Pd>,
}

#[derive(Debug)]
pub struct Slot {
    pub buffer: Buffer,
    pub token: u64,
    /// The route's index, or [`NONE`] while the slot is free.
    pub route: u32,
    /// How much of the buffer is filled.
    pub len: u32,
    /// The next slot in the free list.
    next: u32,
    class: Class,
}

/// The free list of the slots without buffers, in a form that stays in registers.
pub struct FreeSlots<'a> {
    slots: &'a mut [Slot],
    next: u32,
    taken: u32,
}

impl FreeSlots<'_> {
    #[inline(always)]
    pub fn take(&mut self, route: u32, token: u64) -> Option<u16> {
        let slot = self.slots.get_mut(self.next as usize)?;
        (slot.token, slot.route, self.taken) = (token, route, self.taken + 1);
        Some(std::mem::replace(&mut self.next, slot.next) as u16)
    }
}

/// The size of a slot's buffer.
#[derive(Clone, Copy, Debug)]
pub enum Class {
    /// No bytes, but a valid lkey.
    Empty,
    Short,
    Long,
}

impl Class {
    /// Returns the class for a packet of `len` bytes.
    #[inline(always)]
    pub fn of(len: u32) -> Self {
        if len as usize > SHORT { Self::Long } else { Self::Short }
    }
}

impl SendQueue {
    pub fn construct(
        pd: &Arc<Pd>,
        depth: u32,
        packet_size: usize,
        huge_pages: bool,
    ) -> Result<Self, Error> {
        let mut queue = Self {
            slots: Vec::new(),
            free: [NONE; 3],
            free_wqes: depth,
            counts: [0; 3],
            depth: depth as usize,
            packet_size,
            huge_pages,
            backoff: Backoff::default(),
            pd: pd.clone(),
        };
        [Class::Short, Class::Long, Class::Empty].into_iter().try_for_each(|it| queue.grow(it))?;
        Ok(queue)
    }

    /// Takes a slot, unless the queue is full. Nothing changes until `fill` has succeeded: it is the
    /// caller's code, and may panic.
    #[inline(always)]
    pub fn slot_alloc(
        &mut self,
        class: Class,
        fill: impl FnOnce(&mut Buffer) -> Result<(), PostError>,
    ) -> Option<Result<(u16, &mut Slot), PostError>> {
        let free_wqes = self.free_wqes.checked_sub(1)?;
        let mut index = self.free[class as usize];
        if index as usize >= self.slots.len() {
            index = self.try_to_grow(class);
        }
        let slot = self.slots.get_mut(index as usize)?;
        if let Err(error) = fill(&mut slot.buffer) {
            return Some(Err(error));
        }
        (self.free[class as usize], self.free_wqes) = (slot.next, free_wqes);
        Some(Ok((index as u16, slot)))
    }

    /// Takes a slot without a buffer, if one is free already and the queue is not full.
    #[inline(always)]
    pub fn slot_alloc_empty(&mut self, route: u32, token: u64) -> Option<u16> {
        (self.free_wqes > 0).then_some(())?;
        let index = self.free[Class::Empty as usize];
        let slot = self.slots.get_mut(index as usize)?;
        (self.free[Class::Empty as usize], self.free_wqes) = (slot.next, self.free_wqes - 1);
        (slot.token, slot.route) = (token, route);
        Some(index as u16)
    }

    /// Lets `add` take up to a given number of slots without buffers, and returns how many it took.
    #[inline(always)]
    pub fn slot_alloc_all(
        &mut self,
        wanted: usize,
        add: impl FnOnce(usize, &mut FreeSlots<'_>),
    ) -> usize {
        let mut free =
            FreeSlots { slots: &mut self.slots, next: self.free[Class::Empty as usize], taken: 0 };
        add(wanted.min(self.free_wqes as usize), &mut free);
        (self.free[Class::Empty as usize], self.free_wqes) =
            (free.next, self.free_wqes - free.taken);
        free.taken as usize
    }

    /// Frees the slot of a completed request, and returns its route's index and its contents.
    #[inline(always)]
    pub fn slot_release(&mut self, index: u16) -> Option<(u32, &Slot)> {
        let slot = self.slots.get_mut(usize::from(index))?;
        slot.next = std::mem::replace(&mut self.free[slot.class as usize], index.into());
        self.free_wqes += 1;
        Some((std::mem::replace(&mut slot.route, NONE), slot))
    }

    /// Returns how many outstanding requests use a route.
    pub fn outstanding_on(&self, route: u32) -> usize {
        self.slots.iter().filter(|slot| slot.route == route).count()
    }

    /// Gives up all slots and returns those in use. The queue pair must have been reset.
    pub fn abandon(&mut self) -> impl Iterator<Item = Slot> + use<> {
        self.free_wqes = 0;
        std::mem::take(&mut self.slots).into_iter().filter(|slot| slot.route != NONE)
    }

    /// Returns the first free slot of `class`, after adding some if it can.
    #[cold]
    #[inline(never)]
    fn try_to_grow(&mut self, class: Class) -> u32 {
        if self.backoff.allows_attempt() {
            let attempt = self.grow(class);
            self.backoff.record(attempt, "send");
        }
        self.free[class as usize]
    }

    fn grow(&mut self, class: Class) -> Result<(), Error> {
        let have = self.counts[class as usize];
        let size = [0, SHORT, self.packet_size][class as usize];
        let count = have.max(FIRST[class as usize]).min(Chunk::step(size)).min(self.depth - have);
        let buffers = match class {
            _ if count == 0 => return Ok(()),
            // The first slot has a short buffer, whose registration these share.
            Class::Empty => (0..count).map(|_| self.slots[0].buffer.emptied()).collect(),
            Class::Short | Class::Long => Chunk::buffers(&self.pd, count, size, self.huge_pages)?,
        };
        for buffer in buffers {
            let next = std::mem::replace(&mut self.free[class as usize], self.slots.len() as u32);
            self.slots.push(Slot { buffer, token: 0, route: NONE, len: 0, next, class });
        }
        self.counts[class as usize] += count;
        Ok(())
    }
}
