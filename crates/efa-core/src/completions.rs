//! Where an endpoint keeps its completions until they are read.

mod immediates;
mod queue;
mod sleepers;
mod tally;

use std::ops::ControlFlow;

pub use self::immediates::Expectation;
use self::immediates::Immediates;
use self::queue::Queue;
use self::sleepers::Sleeper;
use self::tally::Tally;
use crate::{Cntr, CqEntry, Error, Event, EventQueue, Flags, Side};

/// On a relayed failure: the caller takes its operation for done. The caller never sees this bit.
const IS_LOSS: Flags = Flags::from_bits_retain(1 << 14);

/// An endpoint's unread completions.
///
/// They stay with the endpoint, and a [`Cq`](crate::Cq) fetches them. So an endpoint writes to
/// nothing that it shares, and needs no lock however it is bound. The queues grow and never overrun.
#[derive(Debug, Default)]
pub struct Completions {
    tx: Queue,
    rx: Queue,
    rx_first: bool,
    /// Its reader is not the caller, but [passes them on](Self::forward_tx).
    is_relayed: bool,
    reads_since_progress: u8,
    /// All the kinds in `cntrs`, or every kind if there is a tally.
    counted: Flags,
    cntrs: Vec<(Flags, Cntr)>,
    tally: Option<Box<Tally>>,
    immediates: Option<Box<Immediates>>,
    /// With the context that its events name this endpoint by.
    eq: Option<(EventQueue, usize)>,
    sleepers: Vec<Sleeper>,
    lost: Option<Error>,
}

impl Completions {
    /// Lets `cntr` count the operations of these `kinds`: any of `SEND`,
    /// `RECV`, `READ`, `WRITE`, `REMOTE_READ` and `REMOTE_WRITE` that has no counter yet.
    pub fn bind_cntr(&mut self, cntr: &Cntr, kinds: Flags) -> Result<(), Error> {
        let free = self.cntrs.iter().fold(Cntr::KINDS, |free, &(taken, _)| free - taken);
        if kinds.is_empty() || !free.contains(kinds) {
            return Err(Error::invalid(format!("{kinds:?} cannot be counted, or has a counter")));
        }
        self.counted |= kinds;
        self.cntrs.push((kinds, cntr.clone()));
        Ok(())
    }

    /// Starts to count operations for [`log_op_counts`](Self::log_op_counts), if the log would show them.
    pub fn start_op_counts(&mut self) {
        if tracing::event_enabled!(tracing::Level::INFO) {
            (self.counted, self.tally) = (Cntr::KINDS, Some(Box::default()));
        }
    }

    /// Logs how many operations of each kind have succeeded.
    pub fn log_op_counts(&self) {
        if let Some(tally) = &self.tally {
            tracing::info!("an efa-rs endpoint closes after{tally}");
        }
    }

    /// Sends failures that belong to no operation to `eq`, with `context`, rather than to the log.
    pub fn bind_eq(&mut self, eq: &EventQueue, context: usize) {
        self.eq = Some((eq.clone(), context));
    }

    /// Reports such a failure.
    #[cold]
    pub fn report_async_error(&mut self, error: Error) {
        match self.eq {
            Some((ref eq, context)) => eq.write(Event::Failure { context, error }),
            None => tracing::warn!("{error}"),
        }
    }

    /// Ends an operation of the sending side: counts it, and queues it if it `is_wanted` or failed.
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
    fn fail_tx(&mut self, entry: CqEntry, error: Error, is_unreported: bool) {
        let mut flags = entry.flags - Flags::QUIET;
        flags.set(IS_LOSS, is_unreported && self.is_relayed);
        self.finish_tx(CqEntry { flags, ..entry }.failed(error), true);
        if is_unreported {
            self.tx.mark_loss();
        }
    }

    /// Says that all of its sending side goes to another's [`forward_tx`](Self::forward_tx).
    pub fn set_forwarded(&mut self) {
        self.is_relayed = true;
    }

    /// Queues an entry of another's. A loss stays one until the caller has read it here.
    #[inline(always)]
    pub fn forward_tx(&mut self, entry: CqEntry) {
        let is_loss = entry.flags.contains(IS_LOSS);
        self.finish_tx(CqEntry { flags: entry.flags.difference(IS_LOSS), ..entry }, true);
        if is_loss {
            self.tx.mark_loss();
        }
    }

    /// Records that a packet was lost after its operation had completed. Only the first is kept.
    #[cold]
    pub fn record_lost(&mut self, error: Error) {
        self.lost.get_or_insert_with(|| {
            tracing::info!("{error}");
            error
        });
    }

    /// Returns what `close` reports: a [lost packet](Self::record_lost), an unread failure of an
    /// unsignaled operation, or else `undelivered`.
    pub fn close_result(&self, undelivered: Option<Error>) -> Result<(), Error> {
        self.lost.as_ref().or(self.tx.unread_loss()).cloned().or(undelivered).map_or(Ok(()), Err)
    }

    /// Gives back the memory that a burst of completions has taken.
    pub fn shrink(&mut self) {
        self.rx.shrink();
    }

    /// Whether a counter counts operations with these flags.
    #[inline(always)]
    pub fn has_cntr(&self, flags: Flags) -> bool {
        self.counts(flags) && self.cntrs.iter().any(|(kinds, _)| kinds.intersects(flags))
    }

    /// As [`finish_tx`](Self::finish_tx), for the receiving side.
    #[inline(always)]
    pub fn finish_rx(&mut self, entry: CqEntry, is_wanted: bool) {
        self.count(entry.flags, entry.error.is_none());
        if is_wanted || entry.error.is_some() {
            self.rx.push(entry);
        }
    }

    /// Queues an entry on the receiving side that is no transfer, and so is not counted.
    pub fn push_rx(&mut self, entry: CqEntry) {
        self.rx.push(entry);
    }

    /// Whether operations with these flags are counted.
    #[inline(always)]
    pub fn counts(&self, flags: Flags) -> bool {
        self.counted.intersects(flags)
    }

    /// Counts an operation with these flags. Other threads see that at once, so its bytes must be in place.
    #[inline(always)]
    pub fn count(&self, flags: Flags, is_ok: bool) {
        if self.counts(flags) {
            self.add_to_cntr(flags, is_ok);
        }
    }

    #[inline(never)]
    fn add_to_cntr(&self, flags: Flags, is_ok: bool) {
        self.tally.iter().filter(|_| is_ok).for_each(|tally| tally.note(flags));
        for (_, cntr) in self.cntrs.iter().filter(|(kinds, _)| kinds.intersects(flags)) {
            if is_ok { cntr.add(1) } else { cntr.note_failure() }
        }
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

    /// How many of a side wait to be read.
    #[inline(always)]
    pub fn ready(&self, side: Side) -> usize {
        let count = |queue: &Queue, is_asked| if is_asked { queue.len() } else { 0 };
        count(&self.tx, side.has_tx()) + count(&self.rx, side.has_rx())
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
