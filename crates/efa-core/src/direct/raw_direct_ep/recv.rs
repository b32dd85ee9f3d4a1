//! Posting and cancelling receives on a direct endpoint.

use super::RawDirectEp;
use super::send::{check_iovs, unsupported};
use crate::direct::rx::{HIGH_WATER, Receive, Unexpected};
use crate::internal::{IovList, RawEndpoint};
use crate::{Error, Flags, Iov, Match};

impl RawDirectEp {
    /// Posts a receive for one message from any peer. `flags` may have [`Flags::COMPLETION`].
    ///
    /// # Errors
    /// [`Error::Again`], a tag, `MULTI_RECV`, over four ranges, or fewer bytes than the prefix.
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
        check_iovs(iovs, self.state.prefix)?;
        let is_signaled = flags.contains(Flags::COMPLETION);
        let receive = Receive { iovs: IovList::from_slice(iovs), context, is_signaled };
        let rx = &mut self.state.rx;
        match rx.unexpected.pop_front() {
            Some(unexpected) => self.take_unexpected(&receive, unexpected),
            None if rx.receives.len() >= self.rx_size => return Err(Error::Again),
            None => rx.receives.push_back(receive),
        }
        if self.state.rx.receives.len() > self.reserved {
            self.reserve_more();
        }
        Ok(())
    }

    /// Reserves receives on the device, so that posted ones are filled without a poll.
    #[cold]
    fn reserve_more(&mut self) {
        self.reserved += 32;
        self.port.reserve_receives(self.reserved);
    }

    /// Fails the receive with `context` with [`Error::Canceled`]. Returns whether there was one.
    pub fn cancel(&mut self, context: usize) -> bool {
        self.cancel_by_key(context as u64, |context| context as u64)
    }

    #[inline(never)]
    fn take_unexpected(&mut self, receive: &Receive, unexpected: Unexpected) {
        match unexpected {
            Unexpected::Message { sender, data, bytes } => {
                self.state.deliver(receive, sender, &mut 0, bytes[..].into(), data);
            }
            Unexpected::Write(entry) => self.state.deliver_write(receive, entry),
        }
        if self.is_paused && self.state.rx.unexpected.len() <= HIGH_WATER / 2 {
            self.set_paused(false);
        }
        self.wake_waiters();
    }

    #[inline]
    pub(super) fn pause_if_full(&mut self) {
        if self.state.rx.unexpected.len() >= HIGH_WATER && !self.is_paused && !self.state.is_lossy {
            self.set_paused(true);
        }
    }

    #[cold]
    fn set_paused(&mut self, is_paused: bool) {
        self.is_paused = is_paused;
        self.port.pause_receiving(is_paused);
    }
}
