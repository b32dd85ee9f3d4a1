//! One side's completions, oldest first.

use std::collections::VecDeque;
use std::ops::ControlFlow;

use crate::{CqEntry, Error, FiAddr, Flags};

/// A [`CqEntry`] without its error.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
struct Stored {
    context: usize,
    flags: Flags,
    len: usize,
    buf: usize,
    data: u64,
    tag: u64,
    source: FiAddr,
}

/// Entries are plain data, with the rare errors kept beside them, so that moving them is cheap.
#[derive(Debug, Default)]
pub(super) struct Queue {
    entries: Vec<Stored>,
    /// How many of `entries` have been read.
    read: usize,
    /// Each with whether its operation passes for done until it is read.
    errors: VecDeque<(Box<Error>, bool)>,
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
        let CqEntry { context, mut flags, len, buf, data, tag, source, .. } = entry;
        if let Some(error) = entry.error {
            flags |= FAILED;
            self.errors.push_back((error, false));
        }
        if self.entries.len() == self.entries.capacity() {
            self.make_room();
        }
        self.entries.push(Stored { context, flags, len, buf, data, tag, source });
    }

    /// Says of the last failure that its operation passes for done.
    pub(super) fn mark_loss(&mut self) {
        self.errors.back_mut().into_iter().for_each(|(_, is_loss)| *is_loss = true);
    }

    pub(super) fn unread_loss(&self) -> Option<&Error> {
        self.errors.iter().find(|(_, is_loss)| *is_loss).map(|(error, _)| &**error)
    }

    pub(super) fn shrink(&mut self) {
        self.entries.shrink_to_fit();
    }

    #[cold]
    fn make_room(&mut self) {
        self.entries.drain(..std::mem::take(&mut self.read));
        self.entries.reserve(self.entries.len().max(16));
    }

    /// Gives out one failure, or successes up to the next. Returns how many more may be taken:
    /// none if `take` broke. Neither the queue nor `max` is empty.
    #[inline(always)]
    pub(super) fn drain(
        &mut self,
        mut max: usize,
        take: &mut impl FnMut(CqEntry) -> ControlFlow<()>,
    ) -> usize {
        let entry = |&Stored { context, flags, len, buf, data, tag, source }: &Stored| CqEntry {
            context,
            flags,
            len,
            buf,
            data,
            tag,
            source,
            error: None,
        };
        let mut unread = &self.entries[self.read..];
        unread = &unread[..max.min(unread.len())];
        if !self.errors.is_empty() {
            std::hint::cold_path();
            unread = unread.split(|it| it.flags.contains(FAILED)).next().unwrap_or_default();
        }
        // `read` moves before `take`, which may panic: an entry must never be given out twice.
        if unread.is_empty() {
            std::hint::cold_path();
            let first = entry(&self.entries[self.read]);
            self.read += 1;
            let (flags, error) = (first.flags - FAILED, self.errors.pop_front().map(|it| it.0));
            max = if take(CqEntry { flags, error, ..first }).is_break() { 0 } else { max - 1 };
        } else {
            max -= unread.len();
            for next in unread {
                self.read += 1;
                if take(entry(next)).is_break() {
                    max = 0;
                    break;
                }
            }
        }
        if self.read == self.entries.len() {
            self.entries.clear();
            self.read = 0;
        }
        max
    }
}
