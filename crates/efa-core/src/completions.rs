//! Where an endpoint keeps its completions until they are read.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use crate::{CqEntry, Error, FiAddr, Flags, Side, TaggedFormat};

/// An endpoint's unread completions.
///
/// They stay with the endpoint, and a [`Cq`](crate::Cq) fetches them. So an endpoint writes to
/// nothing that it shares, and needs no lock however it is bound. The queues grow and never overrun.
#[derive(Debug, Default)]
pub struct Completions {
    tx: Queue,
    rx: Queue,
    rx_first: bool,
    reads_since_progress: u8,
}

impl Completions {
    /// Adds a send's.
    #[inline(always)]
    pub fn push_tx(&mut self, entry: CqEntry) {
        self.tx.push(entry);
    }

    /// Adds a receive's.
    #[inline(always)]
    pub fn push_rx(&mut self, entry: CqEntry) {
        self.rx.push(entry);
    }

    /// Whether a reader that wants `max` completions should first drive the endpoint.
    ///
    /// Mostly not, if they are here already: that holds a flood back in its sender instead of
    /// piling it up as unexpected messages.
    #[inline(always)]
    pub fn wants_progress(&mut self, side: Side, max: usize) -> bool {
        if max == 0 || self.ready(side) < max {
            return max != usize::MAX;
        }
        self.reads_since_progress = self.reads_since_progress.wrapping_add(1);
        self.reads_since_progress == 0
    }

    #[inline(always)]
    fn ready(&self, side: Side) -> usize {
        let count = |queue: &Queue, other| if side == other { 0 } else { queue.len() };
        count(&self.tx, Side::Rx) + count(&self.rx, Side::Tx)
    }

    /// Gives `take` up to `max` of a side, oldest first, or until it breaks.
    /// For [`Side::Both`] the sides take turns at going first.
    #[inline(always)]
    pub fn drain(
        &mut self,
        side: Side,
        mut max: usize,
        mut take: impl FnMut(CqEntry) -> ControlFlow<()>,
    ) {
        while max > 0 {
            let has_tx = side != Side::Rx && self.tx.len() > 0;
            let has_rx = side != Side::Tx && self.rx.len() > 0;
            if !has_tx && !has_rx {
                return;
            }
            let from_rx = has_rx && (self.rx_first || !has_tx);
            self.rx_first = !from_rx;
            max = if from_rx { &mut self.rx } else { &mut self.tx }.drain(max, &mut take);
        }
    }

    /// Takes one.
    #[inline(always)]
    pub fn pop(&mut self, side: Side) -> Option<CqEntry> {
        let mut next = None;
        self.drain(side, 1, |entry| {
            next = Some(entry);
            ControlFlow::Break(())
        });
        next
    }
}

/// Entries are plain data, with the rare errors kept beside them, so that moving them is cheap.
#[derive(Debug, Default)]
struct Queue {
    entries: Vec<(TaggedFormat, FiAddr)>,
    /// How many of `entries` have been read.
    read: usize,
    errors: VecDeque<Box<Error>>,
}

/// Marks an entry whose error is the next in [`Queue::errors`]. libfabric leaves this bit unused.
const FAILED: Flags = Flags::from_bits_retain(1);

impl Queue {
    #[inline(always)]
    fn len(&self) -> usize {
        self.entries.len() - self.read
    }

    #[inline(always)]
    fn push(&mut self, entry: CqEntry) {
        let mut plain = TaggedFormat::from(&entry);
        if let Some(error) = entry.error {
            plain.flags |= FAILED;
            self.errors.push_back(error);
        }
        if self.entries.len() == self.entries.capacity() {
            self.make_room();
        }
        self.entries.push((plain, entry.source));
    }

    #[cold]
    fn make_room(&mut self) {
        self.entries.drain(..std::mem::take(&mut self.read));
        self.entries.reserve(self.entries.len().max(16));
    }

    /// Returns how many more may be taken: none if `take` broke.
    #[inline(always)]
    fn drain(
        &mut self,
        mut max: usize,
        take: &mut impl FnMut(CqEntry) -> ControlFlow<()>,
    ) -> usize {
        while max > 0
            && let Some(&(plain, source)) = self.entries.get(self.read)
        {
            // Before `take`, which may panic: an entry must never be given out twice.
            self.read += 1;
            let TaggedFormat { context, flags, len, buf, data, tag } = plain;
            let entry = CqEntry { context, flags, len, buf, data, tag, source, error: None };
            let flow = if flags.contains(FAILED) {
                take(CqEntry { flags: flags - FAILED, error: self.errors.pop_front(), ..entry })
            } else {
                take(entry)
            };
            max = if flow.is_break() { 0 } else { max - 1 };
        }
        if self.read == self.entries.len() {
            self.entries.clear();
            self.read = 0;
        }
        max
    }
}
