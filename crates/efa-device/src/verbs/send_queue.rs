//! The outstanding work requests of the send queue. Each has a slot, whose index is its `wr_id`.
//!
//! A slot's buffer has one of two sizes, so that short packets pin little memory. The last slot
//! freed is the next one used, so that buffers stay in the cache.

use std::sync::Arc;

use efa_ibv::Pd;

use super::backoff::Backoff;
use super::chunk::{Buffer, Chunk};
use crate::{Error, PostError};

/// Ends a linked list of slots.
const NONE: u32 = u32::MAX;
/// The size of a short buffer. A long one holds any packet.
const SHORT: usize = 256;
/// How many short and how many long buffers there are at first.
const FIRST: [usize; 2] = [64, 8];
/// The most buffers to add in one step, because registering them blocks the caller.
const STEP: usize = 256;

#[derive(Debug)]
pub struct SendQueue {
    slots: Vec<Slot>,
    /// Short, then long.
    classes: [SizeClass; 2],
    free_wqes: u32,
    /// The list of slots whose WQEs wait for the doorbell.
    batch: u32,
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
    /// The next slot in the batch or in the free list.
    next: u32,
    is_long: bool,
}

#[derive(Debug)]
struct SizeClass {
    free: u32,
    size: usize,
    count: usize,
    limit: usize,
}

impl SendQueue {
    pub fn construct(pd: &Arc<Pd>, depth: u32, packet_size: usize) -> Result<Self, Error> {
        let class = |size| SizeClass { free: NONE, size, count: 0, limit: depth as usize };
        let (classes, pd) = ([SHORT, packet_size].map(class), pd.clone());
        let mut queue = Self {
            slots: Vec::new(),
            classes,
            free_wqes: depth,
            batch: NONE,
            backoff: Backoff::default(),
            pd,
        };
        queue.grow(false)?;
        queue.grow(true)?;
        Ok(queue)
    }

    #[inline]
    pub fn has_batch(&self) -> bool {
        self.batch != NONE
    }

    /// Adds a slot with room for `len` bytes to the batch, unless the queue is full. Nothing changes
    /// until `fill` has succeeded: it is the caller's code, and may panic.
    #[inline(always)]
    pub fn slot_alloc(
        &mut self,
        len: usize,
        fill: impl FnOnce(&mut Buffer) -> Result<(), PostError>,
    ) -> Option<Result<(u32, &mut Slot), PostError>> {
        let is_long = len > SHORT;
        (self.free_wqes > 0).then_some(())?;
        if self.classes[usize::from(is_long)].free == NONE {
            self.try_to_grow(is_long);
        }
        let class = &mut self.classes[usize::from(is_long)];
        let index = class.free;
        let slot = self.slots.get_mut(index as usize)?;
        if let Err(error) = fill(&mut slot.buffer) {
            return Some(Err(error));
        }
        (class.free, slot.next, self.batch) = (slot.next, self.batch, index);
        self.free_wqes -= 1;
        Some(Ok((index, slot)))
    }

    /// Frees the slot of a completed request, and returns its route's index and its contents.
    #[inline]
    pub fn slot_release(&mut self, index: u32) -> Option<(u32, &Slot)> {
        let slot = self.slots.get_mut(index as usize)?;
        slot.next = std::mem::replace(&mut self.classes[usize::from(slot.is_long)].free, index);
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

    /// Ends the batch, and returns its slots, last first.
    #[inline]
    pub fn batch_end(&mut self) -> impl Iterator<Item = u32> {
        let (mut next, slots) = (std::mem::replace(&mut self.batch, NONE), &self.slots);
        std::iter::from_fn(move || {
            slots.get(next as usize).map(|slot| std::mem::replace(&mut next, slot.next))
        })
    }

    #[cold]
    #[inline(never)]
    fn try_to_grow(&mut self, is_long: bool) {
        if self.backoff.allows_attempt() {
            let attempt = self.grow(is_long);
            self.backoff.record(attempt, "send");
        }
    }

    fn grow(&mut self, is_long: bool) -> Result<(), Error> {
        let class = &mut self.classes[usize::from(is_long)];
        let count =
            class.count.clamp(FIRST[usize::from(is_long)], STEP).min(class.limit - class.count);
        if count == 0 {
            return Ok(());
        }
        for buffer in Chunk::buffers(&self.pd, count, class.size)? {
            let next = std::mem::replace(&mut class.free, self.slots.len() as u32);
            self.slots.push(Slot { buffer, token: 0, route: NONE, len: 0, next, is_long });
        }
        class.count += count;
        Ok(())
    }
}
