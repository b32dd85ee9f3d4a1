//! One side's completions, oldest first.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use crate::{CqEntry, Error, FiAddr, Flags, TaggedFormat};

/// Entries are plain data, with the rare errors kept beside them, so that moving them is cheap.
#[derive(Debug, Default)]
pub(super) struct Queue {
    entries: Vec<(TaggedFormat, FiAddr)>,
    /// How many of `entries` have been read.
    read: usize,
    errors: VecDeque<Box<Error>>,
}

/// Marks an entry whose error is the next in [`Queue::errors`]. libfabric leaves this bit unused.
const FAILED: Flags = Flags::from_bits_retain(1);

impl Queue {
    #[inline(always)]
    pub(super) fn len(&self) -> usize {
        self.entries.len() - self.read
    }

    #[inline(always)]
    pub(super) fn push(&mut self, entry: CqEntry) {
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
    pub(super) fn drain(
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
