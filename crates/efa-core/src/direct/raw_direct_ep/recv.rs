//! Receiving.

use super::RawDirectEp;
use super::post::{check_iovs, unsupported};
use crate::direct::inbox::{HIGH_WATER, Receive, Waiting};
use crate::internal::{IovList, RawEndpoint};
use crate::{Error, Flags, Iov, Match};

impl RawDirectEp {
    /// Receives one message, from anyone, into `iovs`. It heeds the flag
    /// [`COMPLETION`](Flags::COMPLETION).
    #[inline(always)]
    pub fn recv(
        &mut self,
        iovs: &[Iov],
        wanted: Match,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        if wanted.tag.is_some() || flags.contains(Flags::MULTI_RECV) {
            return Err(unsupported("a direct endpoint has no tags and no multi-receive"));
        }
        check_iovs(iovs, self.ledger.prefix)?;
        let is_wanted = flags.contains(Flags::COMPLETION);
        let receive = Receive { iovs: IovList::from_slice(iovs), context, is_wanted };
        let inbox = &mut self.ledger.inbox;
        match inbox.waiting.pop_front() {
            Some(waiting) => self.take_waiting(&receive, waiting),
            None if inbox.receives.len() >= self.rx_size => return Err(Error::Again),
            None => inbox.receives.push_back(receive),
        }
        if self.ledger.inbox.receives.len() > self.reserved {
            self.reserve_more();
        }
        Ok(())
    }

    /// A message that has a receive must not wait for this endpoint to be polled.
    #[cold]
    fn reserve_more(&mut self) {
        self.reserved += 32;
        self.port.reserve_receives(self.reserved);
    }

    /// Fails the receive with this context with [`Error::Canceled`]. `false` if there is none.
    pub fn cancel(&mut self, context: usize) -> bool {
        self.cancel_by_key(context as u64, |context| context as u64)
    }

    #[inline(never)]
    fn take_waiting(&mut self, receive: &Receive, waiting: Waiting) {
        match waiting {
            Waiting::Message { sender, data, bytes } => {
                self.ledger.deliver(receive, sender, &mut 0, bytes[..].into(), data);
            }
            Waiting::Write(entry) => self.ledger.deliver_write(receive, entry),
        }
        if self.is_paused && self.ledger.inbox.waiting.len() <= HIGH_WATER / 2 {
            self.set_paused(false);
        }
        self.wake_waiters();
    }

    #[inline(always)]
    pub(super) fn pause_if_full(&mut self) {
        if self.ledger.inbox.waiting.len() >= HIGH_WATER && !self.is_paused && !self.ledger.is_lossy
        {
            self.set_paused(true);
        }
    }

    #[cold]
    fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.port.pause_receiving(is_paused);
    }
}
