//! Completion entries, and the queues in which an endpoint keeps them until they are read.

mod immediates;
mod op_counts;
mod waiters;

use std::collections::VecDeque;
use std::ops::ControlFlow;

pub use self::immediates::Expectation;
use self::immediates::Immediates;
use self::op_counts::OpCounts;
use self::waiters::BlockedWaiter;
use crate::{Cntr, Error, Event, EventQueue, FiAddr, Flags};

/// The completion of a raw operation (`fi_cq_tagged_entry`, with its source and error).
#[derive(Clone, Debug)]
pub struct CqEntry {
    /// The context that the operation was posted with.
    pub context: usize,
    /// The kind of operation.
    pub flags: Flags,
    /// How many bytes a receive stored.
    pub len: usize,
    /// The address at which a receive stored its bytes.
    pub buf: usize,
    /// The remote CQ data, if [`Flags::REMOTE_CQ_DATA`] is set.
    pub data: u64,
    /// The tag of a received message.
    pub tag: u64,
    /// The sender of a received message.
    pub source: FiAddr,
    /// Why the operation failed, if it did.
    pub error: Option<Box<Error>>,
}

impl CqEntry {
    /// Returns a successful entry with no length, data, tag or source.
    #[inline]
    pub fn new(context: usize, flags: Flags) -> Self {
        Self {
            context,
            flags,
            len: 0,
            buf: 0,
            data: 0,
            tag: 0,
            source: FiAddr::UNKNOWN,
            error: None,
        }
    }

    /// Returns the entry with `error` set.
    #[cold]
    pub fn failed(self, error: Error) -> Self {
        Self { error: Some(Box::new(error)), ..self }
    }
}

/// Which of an endpoint's operations a completion queue reports.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Sends, reads, writes and atomics.
    Tx,
    /// Receives, and peers' writes with remote CQ data.
    Rx,
    /// All operations.
    Both,
    /// No operations. The queue only progresses the endpoint, which a wait on a counter needs.
    Neither,
}

impl Side {
    #[inline]
    pub(crate) fn has_tx(self) -> bool {
        matches!(self, Self::Tx | Self::Both)
    }

    #[inline]
    pub(crate) fn has_rx(self) -> bool {
        matches!(self, Self::Rx | Self::Both)
    }
}

/// Marks the forwarded error of an unsignaled operation. The program never sees this bit.
const UNSIGNALED: Flags = Flags::from_bits_retain(1 << 14);

/// The unread completions of one endpoint, and the counters and event queue bound to it.
///
/// A [`Cq`](crate::Cq) pulls entries from here, so the endpoint writes to nothing shared and needs
/// no lock, however it is bound. The queues grow and never overrun.
#[derive(Debug, Default)]
pub struct Completions {
    tx: Queue,
    rx: Queue,
    rx_first: bool,
    /// A rail group reads the transmit side, and [forwards](Self::forward_tx) it.
    is_forwarded: bool,
    reads_since_progress: u8,
    /// The union of the kinds in `cntrs`, or every kind if `op_counts` is on.
    counted: Flags,
    cntrs: Vec<(Flags, Cntr)>,
    op_counts: Option<Box<OpCounts>>,
    immediates: Option<Box<Immediates>>,
    /// The event queue, and the context that names this endpoint in its events.
    eq: Option<(EventQueue, usize)>,
    waiters: Vec<BlockedWaiter>,
    /// The error of the first packet that was [lost](Self::record_lost).
    lost: Option<Error>,
}

impl Completions {
    /// Makes `cntr` count operations of these `kinds`.
    ///
    /// # Errors
    /// `kinds` is empty, is not within [`Cntr::KINDS`], or overlaps another counter's.
    pub fn bind_cntr(&mut self, cntr: &Cntr, kinds: Flags) -> Result<(), Error> {
        let free = self.cntrs.iter().fold(Cntr::KINDS, |free, &(taken, _)| free - taken);
        if kinds.is_empty() || !free.contains(kinds) {
            return Err(Error::invalid(format!("{kinds:?} cannot be counted, or has a counter")));
        }
        self.counted |= kinds;
        self.cntrs.push((kinds, cntr.clone()));
        Ok(())
    }

    /// Starts counting for [`log_op_counts`](Self::log_op_counts), if `info` logging is on.
    pub fn start_op_counts(&mut self) {
        if tracing::event_enabled!(tracing::Level::INFO) {
            (self.counted, self.op_counts) = (Cntr::KINDS, Some(Box::default()));
        }
    }

    /// Logs how many operations of each kind have succeeded.
    pub fn log_op_counts(&self) {
        if let Some(op_counts) = &self.op_counts {
            tracing::info!("an efa-rs endpoint closes after{op_counts}");
        }
    }

    /// Sends errors that belong to no operation to `eq`, with `context`, instead of the log.
    pub fn bind_eq(&mut self, eq: &EventQueue, context: usize) {
        self.eq = Some((eq.clone(), context));
    }

    /// Reports an error that belongs to no operation, to the event queue or else the log.
    #[cold]
    pub fn report_async_error(&mut self, error: Error) {
        match self.eq {
            Some((ref eq, context)) => eq.write(Event::Failure { context, error }),
            None => tracing::warn!("{error}"),
        }
    }

    /// Counts a transmit completion, and queues it if it `is_wanted` (`COMPLETION`) or is an error.
    #[inline(always)]
    pub fn finish_tx(&mut self, entry: CqEntry, is_wanted: bool) {
        self.count(entry.flags, entry.error.is_none());
        if is_wanted || entry.error.is_some() {
            self.tx.push(entry);
        }
    }

    /// Ends the send, read, write or atomic that was posted with `context` and `flags`.
    #[inline(always)]
    pub fn finish_op(&mut self, context: usize, flags: Flags, error: Option<Error>) {
        let entry = CqEntry::new(context, flags.difference(Flags::COMPLETION));
        match error {
            Some(error) => self.fail_tx(entry, error, !flags.is_signaled()),
            None => self.finish_tx(entry, flags.contains(Flags::COMPLETION)),
        }
    }

    #[cold]
    fn fail_tx(&mut self, entry: CqEntry, error: Error, is_unsignaled: bool) {
        let mut flags = entry.flags - Flags::QUIET;
        flags.set(UNSIGNALED, is_unsignaled && self.is_forwarded);
        self.finish_tx(CqEntry { flags, ..entry }.failed(error), true);
        self.tx.mark_unsignaled(is_unsignaled);
    }

    /// Declares that every transmit completion goes to another queue's [`Self::forward_tx`].
    pub fn set_forwarded(&mut self) {
        self.is_forwarded = true;
    }

    /// Queues another endpoint's entry. `close` reports an unsignaled error until it is read.
    #[inline]
    pub fn forward_tx(&mut self, entry: CqEntry) {
        let is_unsignaled = entry.flags.contains(UNSIGNALED);
        self.finish_tx(CqEntry { flags: entry.flags.difference(UNSIGNALED), ..entry }, true);
        self.tx.mark_unsignaled(is_unsignaled);
    }

    /// Records that a packet was lost after its operation had completed. Only the first is kept.
    #[cold]
    pub fn record_lost(&mut self, error: Error) {
        self.lost.get_or_insert_with(|| {
            tracing::info!("{error}");
            error
        });
    }

    /// Returns the result of `close`.
    ///
    /// # Errors
    /// The [lost packet](Self::record_lost), an unread unsignaled error, or else `undelivered`.
    pub fn linger_result(&self, undelivered: Option<Error>) -> Result<(), Error> {
        self.lost
            .as_ref()
            .or(self.tx.unsignaled_error())
            .cloned()
            .or(undelivered)
            .map_or(Ok(()), Err)
    }

    /// Frees the memory that a burst of receive completions allocated.
    pub fn shrink(&mut self) {
        self.rx.entries.shrink_to_fit();
    }

    /// Whether a [`Cntr`] counts operations with these flags.
    #[inline]
    pub fn has_cntr(&self, flags: Flags) -> bool {
        self.counts(flags) && self.cntrs.iter().any(|(kinds, _)| kinds.intersects(flags))
    }

    /// Counts a receive completion, and queues it if it `is_wanted` (`COMPLETION`) or is an error.
    #[inline(always)]
    pub fn finish_rx(&mut self, entry: CqEntry, is_wanted: bool) {
        self.count(entry.flags, entry.error.is_none());
        if is_wanted || entry.error.is_some() {
            self.rx.push(entry);
        }
    }

    /// Queues a receive-side entry without counting it, such as the result of a peek.
    pub fn push_rx(&mut self, entry: CqEntry) {
        self.rx.push(entry);
    }

    /// Whether a counter or the log counts operations with these flags.
    #[inline]
    pub fn counts(&self, flags: Flags) -> bool {
        self.counted.intersects(flags)
    }

    /// Counts an operation. Other threads see that at once, so its bytes must be in place.
    #[inline]
    pub fn count(&self, flags: Flags, is_ok: bool) {
        if self.counts(flags) {
            self.add_to_cntr(flags, is_ok);
        }
    }

    #[inline(never)]
    fn add_to_cntr(&self, flags: Flags, is_ok: bool) {
        self.op_counts.iter().filter(|_| is_ok).for_each(|op_counts| op_counts.record(flags));
        for (_, cntr) in self.cntrs.iter().filter(|(kinds, _)| kinds.intersects(flags)) {
            if is_ok { cntr.add(1) } else { cntr.add_failure() }
        }
    }

    /// Whether a reader that wants `max` completions should first progress the endpoint.
    ///
    /// If that many are queued, only one read in 256 progresses. A flood then waits at its sender
    /// instead of piling up here as unexpected messages.
    #[inline]
    pub fn wants_progress(&mut self, side: Side, max: usize) -> bool {
        if max == 0 || self.ready(side) < max {
            return max != usize::MAX;
        }
        self.reads_since_progress = self.reads_since_progress.wrapping_add(1);
        self.reads_since_progress == 0
    }

    /// Whether a success of `side` may go straight to its reader: no entry is ahead of it, and no
    /// counter or blocked thread needs to see it.
    #[inline]
    pub fn can_be_bypassed(&self, side: Side) -> bool {
        self.ready(side) == 0 && self.counted.is_empty() && self.waiters.is_empty()
    }

    /// Returns how many completions of `side` are unread.
    #[inline]
    pub fn ready(&self, side: Side) -> usize {
        let count = |queue: &Queue, is_asked| if is_asked { queue.len() } else { 0 };
        count(&self.tx, side.has_tx()) + count(&self.rx, side.has_rx())
    }

    /// Passes up to `max` completions of `side` to `take`, oldest first, until it breaks. With
    /// [`Side::Both`] the two sides alternate in going first.
    #[inline(always)]
    pub fn drain(
        &mut self,
        side: Side,
        mut max: usize,
        mut take: impl FnMut(CqEntry) -> ControlFlow<()>,
    ) {
        while max > 0 {
            let has_tx = side.has_tx() && self.tx.len() > 0;
            let has_rx = side.has_rx() && self.rx.len() > 0;
            if !has_tx && !has_rx {
                return;
            }
            let from_rx = has_rx && (self.rx_first || !has_tx);
            self.rx_first = !from_rx;
            max = if from_rx { &mut self.rx } else { &mut self.tx }.drain(max, &mut take);
        }
    }

    /// Whether each call on the endpoint must end with [`wake_waiters`](Self::wake_waiters).
    #[inline]
    pub fn has_waiters(&self) -> bool {
        !self.waiters.is_empty()
    }

    /// Takes the oldest completion of `side`.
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

/// One side's completions. The rare errors are stored apart, so that entries are cheap to move.
#[derive(Debug, Default)]
struct Queue {
    entries: Vec<Stored>,
    /// How many of `entries` have been read.
    read: usize,
    /// The errors of failed entries, each with whether its operation was unsignaled.
    errors: VecDeque<(Box<Error>, bool)>,
}

/// Marks an entry whose error is the next in [`Queue::errors`]. libfabric leaves this bit unused.
const FAILED: Flags = Flags::from_bits_retain(1);

impl Queue {
    #[inline]
    fn len(&self) -> usize {
        self.entries.len() - self.read
    }

    #[inline(always)]
    fn push(&mut self, entry: CqEntry) {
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

    /// Marks the newest error as that of an unsignaled operation, if `is_unsignaled`.
    fn mark_unsignaled(&mut self, is_unsignaled: bool) {
        if is_unsignaled && let Some((_, mark)) = self.errors.back_mut() {
            *mark = true;
        }
    }

    fn unsignaled_error(&self) -> Option<&Error> {
        self.errors.iter().find(|(_, is_unsignaled)| *is_unsignaled).map(|(error, _)| &**error)
    }

    #[cold]
    fn make_room(&mut self) {
        self.entries.drain(..std::mem::take(&mut self.read));
        self.entries.reserve(self.entries.len().max(16));
    }

    /// Passes one error, or the successes before the next error, to `take`. Returns what is left of
    /// `max`, or 0 if `take` broke. The queue must not be empty, nor `max` zero.
    #[inline(always)]
    fn drain(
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
