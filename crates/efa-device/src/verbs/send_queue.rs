//! The requests that are with the adapter, each with a buffer.
//!
//! Buffers come in two sizes, so that short packets pin little memory, and the last one freed is
//! the next one used, so that they stay in the cache.

use std::sync::Arc;

use super::advice;
use super::ibv::{Buffer, Chunk, Pd};
use super::shortage::Shortage;
use crate::{Error, PostError};

/// Ends a chain of slots.
const NONE: u32 = u32::MAX;
const SHORT: usize = 256;
/// How many short and how many long buffers there are at first.
const FIRST: [usize; 2] = [64, 8];
/// The most buffers to add at once, since registering them holds up the caller.
const STEP: usize = 256;

#[derive(Debug)]
pub struct SendQueue {
    slots: Vec<Slot>,
    /// Short, then long.
    classes: [Class; 2],
    /// How many more requests the adapter takes.
    room: u32,
    /// The chain of requests that wait for the doorbell.
    batch: u32,
    shortage: Shortage,
    pd: Arc<Pd>,
}

#[derive(Debug)]
pub struct Slot {
    pub buffer: Buffer,
    pub token: u64,
    /// [`NONE`] while it is vacant.
    pub route: u32,
    /// How much of the buffer is filled.
    pub len: u32,
    /// In the batch, or among the vacant.
    next: u32,
    is_long: bool,
}

#[derive(Debug)]
struct Class {
    vacant: u32,
    size: usize,
    count: usize,
    limit: usize,
}

impl SendQueue {
    pub fn construct(pd: &Arc<Pd>, depth: u32, packet_size: usize) -> Result<Self, Error> {
        let class = |size| Class { vacant: NONE, size, count: 0, limit: depth as usize };
        let (classes, pd) = ([SHORT, packet_size].map(class), pd.clone());
        let mut queue = Self {
            slots: Vec::new(),
            classes,
            room: depth,
            batch: NONE,
            shortage: Shortage::default(),
            pd,
        };
        queue.grow(false)?;
        queue.grow(true)?;
        Ok(queue)
    }

    #[inline(always)]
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
        (self.room > 0).then_some(())?;
        if self.classes[usize::from(is_long)].vacant == NONE {
            self.try_to_grow(is_long);
        }
        let class = &mut self.classes[usize::from(is_long)];
        let index = class.vacant;
        let slot = self.slots.get_mut(index as usize)?;
        if let Err(refusal) = fill(&mut slot.buffer) {
            return Some(Err(refusal));
        }
        (class.vacant, slot.next, self.batch) = (slot.next, self.batch, index);
        self.room -= 1;
        Some(Ok((index, slot)))
    }

    /// Frees the slot of a finished request. Returns its route, and lends it for a last look.
    #[inline(always)]
    pub fn slot_release(&mut self, index: u32) -> Option<(u32, &Slot)> {
        let slot = self.slots.get_mut(index as usize)?;
        slot.next = std::mem::replace(&mut self.classes[usize::from(slot.is_long)].vacant, index);
        self.room += 1;
        Some((std::mem::replace(&mut slot.route, NONE), slot))
    }

    /// How many requests use a route.
    pub fn count_on(&self, route: u32) -> usize {
        self.slots.iter().filter(|slot| slot.route == route).count()
    }

    /// Gives up all slots for good, and returns those that were in use. The adapter must have let
    /// go of them.
    pub fn abandon(&mut self) -> impl Iterator<Item = Slot> + use<> {
        self.room = 0;
        std::mem::take(&mut self.slots).into_iter().filter(|slot| slot.route != NONE)
    }

    /// Ends the batch, and returns its slots, last first.
    #[inline(always)]
    pub fn batch_end(&mut self) -> impl Iterator<Item = u32> {
        let (mut next, slots) = (std::mem::replace(&mut self.batch, NONE), &self.slots);
        std::iter::from_fn(move || {
            slots.get(next as usize).map(|slot| std::mem::replace(&mut next, slot.next))
        })
    }

    #[cold]
    #[inline(never)]
    fn try_to_grow(&mut self, is_long: bool) {
        if self.shortage.allows_attempt() {
            let attempt = self.grow(is_long);
            self.shortage.note(attempt, "send");
        }
    }

    fn grow(&mut self, is_long: bool) -> Result<(), Error> {
        let class = &mut self.classes[usize::from(is_long)];
        let count =
            class.count.clamp(FIRST[usize::from(is_long)], STEP).min(class.limit - class.count);
        if count == 0 {
            return Ok(());
        }
        for buffer in Chunk::buffers(&self.pd, count, class.size).map_err(advice::memory)? {
            let next = std::mem::replace(&mut class.vacant, self.slots.len() as u32);
            self.slots.push(Slot { buffer, token: 0, route: NONE, len: 0, next, is_long });
        }
        class.count += count;
        Ok(())
    }
}
