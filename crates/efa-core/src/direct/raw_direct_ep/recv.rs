//! Posting and cancelling receives on a direct endpoint.

use efa_device::internal::Request;
use efa_device::{CntrOps, Sge};
use smallvec::SmallVec;

use super::RawDirectEp;
use super::send::{check_iovs, unsupported};
use crate::direct::qp_state::overrun_error;
use crate::direct::rx::{HIGH_WATER, Receive, Unexpected};
use crate::internal::Iovs;
use crate::internal::{IovList, RawEndpoint};
use crate::{Error, Flags, IOV_LIMIT, Iov, Match};

impl RawDirectEp {
    /// Posts a receive for one message from any peer. `flags` may have `COMPLETION` and `MORE`.
    ///
    /// On a [zero-copy](crate::DirectAttr::is_zero_copy) endpoint, the adapter writes the message to
    /// `iovs` if each has a descriptor and there are at most three. Otherwise a poll copies it there.
    ///
    /// # Errors
    /// [`Error::Again`], a tag, `MULTI_RECV`, over four ranges, or fewer bytes than the prefix.
    /// [`Error::Unsupported`] if the copy is to accelerator memory, and the attributes rule that out;
    /// or if other endpoints' receives fill a shared completion queue, so that not even one fits.
    #[inline(always)]
    pub fn recv(
        &mut self,
        iovs: &[Iov],
        wanted: Match,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        let is_plain = wanted.tag.is_none() && !flags.contains(Flags::MULTI_RECV);
        match *iovs {
            [iov] if is_plain && self.try_recv(iov, context, flags).is_some() => Ok(()),
            // The copy keeps the fast path's range out of memory.
            [iov] => self.recv_any(&[iov], is_plain, context, flags),
            _ => self.recv_any(iovs, is_plain, context, flags),
        }
    }

    #[inline(never)]
    fn recv_any(
        &mut self,
        iovs: &[Iov],
        is_plain: bool,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        if !is_plain {
            return Err(unsupported("a direct endpoint has no tags and no multi-receive"));
        }
        check_iovs(iovs, self.state.prefix)?;
        let is_signaled = flags.contains(Flags::COMPLETION);
        let receive = Receive { iovs: IovList::from_slice(iovs), context, is_signaled };
        if iovs.may_be_on_gpu() && !(self.port.takes_receives() && self.sges(&receive).is_some()) {
            self.check_copy(iovs, false)?;
        }
        if let Some(unexpected) = self.state.rx.unexpected.pop_front() {
            self.take_unexpected(&receive, unexpected);
            return Ok(());
        }
        if self.port.takes_receives() {
            let posted = self.post_or_queue(receive);
            if !flags.contains(Flags::MORE) || posted.is_err() {
                self.port.flush();
            }
            return posted;
        }
        if self.state.rx.receives.len() >= self.rx_size {
            return Err(Error::Again);
        }
        self.state.rx.receives.push_back(receive);
        if self.state.rx.receives.len() > self.reserved {
            self.reserve_more();
        }
        Ok(())
    }

    /// Posts `receive` to the adapter, or else keeps it until a poll has made room.
    fn post_or_queue(&mut self, receive: Receive) -> Result<(), Error> {
        if self.undivided.contains(CntrOps::RECV) && self.sges(&receive).is_none() {
            return Err(Error::invalid(
                "with a hardware counter or in-order 128 bytes, a receive takes at most three \
                 buffers, each with a descriptor",
            ));
        }
        if self.state.rx.backlog.is_empty() && self.post_receive(&receive)? {
            return Ok(());
        }
        let posted = self.port.recv_capacity().ok_or_else(|| {
            unsupported(
                "posted receives fill the adapter's completion queue, and this endpoint has none of \
                 them: open a larger queue, or bind fewer endpoints to it",
            )
        })?;
        // With none on the adapter, no completion would tell the caller to poll.
        if posted == 0 || posted + self.state.rx.backlog.len() >= self.rx_size {
            return Err(Error::Again);
        }
        self.state.rx.backlog.push_back(receive);
        Ok(())
    }

    /// Posts the receives that found the adapter's queue full, as far as it now has room.
    pub(super) fn post_backlog(&mut self) {
        while let Some(receive) = self.state.rx.backlog.pop_front() {
            match self.post_receive(&receive) {
                Ok(true) => {}
                Ok(false) => return self.state.rx.backlog.push_front(receive),
                Err(error) => self.state.completions.finish_rx(receive.entry().failed(error), true),
            }
        }
    }

    /// Returns `false` if the adapter's queue is full. It rings no doorbell.
    fn post_receive(&mut self, receive: &Receive) -> Result<bool, Error> {
        if let Some(unexpected) = self.state.rx.unexpected.pop_front() {
            self.take_unexpected(receive, unexpected);
            return Ok(true);
        }
        if self.state.is_overrun {
            return Err(overrun_error());
        }
        // The next message may land in a spare, so that is used first.
        if self.state.rx.staged == self.state.rx.receives.len() {
            if let Some(sges) = self.sges(receive) {
                let detail = receive.iovs.first().map_or(0, |iov| iov.addr() as u64);
                let request = Request {
                    context: receive.context,
                    detail,
                    report: receive.is_signaled.into(),
                };
                return Ok(self.port.try_recv(&sges, request, true));
            }
            if !self.port.recv_staged()? {
                return Ok(false);
            }
            self.state.rx.staged += 1;
        }
        self.state.rx.receives.push_back(receive.clone());
        Ok(true)
    }

    /// Returns the buffers of `receive` that are not empty, if one WQE can name them all.
    fn sges(&self, receive: &Receive) -> Option<SmallVec<[Sge; IOV_LIMIT]>> {
        let sges = receive.iovs.iter().filter(|iov| iov.size() > 0).map(Iov::sge);
        sges.collect::<Option<SmallVec<_>>>().filter(|sges| sges.len() <= self.port.recv_sges())
    }

    /// Reserves receives on the device, so that posted ones are filled without a poll.
    #[cold]
    fn reserve_more(&mut self) {
        self.reserved += 32;
        self.port.reserve_receives(self.reserved);
    }

    /// Fails the receive with `context` with [`Error::Canceled`]. Returns whether it did.
    ///
    /// An adapter cannot give back a posted buffer. So while it holds any of the caller's, only a
    /// receive that waits for room on the adapter can be cancelled. The same holds at all times if
    /// CUDA calls are not permitted. Closing ends the others.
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
