//! The caller's sends.

use std::hint::cold_path;

use efa_core::internal::{Iovs, on_unwind};
use efa_core::{Error, Flags, Iov, Msg};
use efa_device::internal::Port;

use super::{Engine, check_count};
use crate::Subprotocol;
use crate::pool::Id;
use crate::txe::{Op, Report, Txe};
use crate::whole::Whole;

impl Engine {
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        msg: Msg,
        context: usize,
    ) -> Result<(), Error> {
        let &[only] = iovs else { return self.send_any(port, iovs, &{ msg }, context) };
        if self.send_at_once::<true>(port, only, msg, context).is_none() {
            // The hint keeps the usual send's values in registers. So does rebuilding the arguments.
            cold_path();
            return self.send_any(port, &[only], &{ msg }, context);
        }
        self.end_short_post(port, msg.flags);
        Ok(())
    }

    /// The short way of [`send`](Self::send), with no context.
    #[inline(always)]
    pub(crate) fn send_short(&mut self, port: &mut Port, iov: Iov, msg: Msg) -> Option<()> {
        self.send_at_once::<true>(port, iov, msg, 0)?;
        self.end_short_post(port, msg.flags);
        Some(())
    }

    /// [`end_post`](Self::end_post) after a short way, which has rung its own queue pair's doorbell.
    #[inline(always)]
    pub(super) fn end_short_post(&mut self, port: &mut Port, flags: Flags) {
        if flags.contains(Flags::MORE) {
            self.may_hold_batch = true;
        } else if self.may_hold_batch || self.completions.has_waiters() {
            cold_path();
            self.flush(port);
        }
    }

    #[inline(never)]
    pub(crate) fn flush(&mut self, port: &mut Port) {
        self.may_hold_batch = false;
        port.flush();
        self.wake_waiters(port);
    }

    /// Rings the doorbell, unless more is to come. A failure ends a batch, as `fi_msg(3)` asks.
    #[inline(always)]
    pub(super) fn end_post(
        &mut self,
        port: &mut Port,
        flags: Flags,
        result: Result<(), Error>,
    ) -> Result<(), Error> {
        if result.is_err() || !flags.contains(Flags::MORE) {
            self.flush(port);
        } else {
            self.may_hold_batch = true;
        }
        result
    }

    /// The usual send: one packet, to a peer with nothing queued, that asks for no receipt. It needs
    /// no txe. With `None` nothing has changed.
    #[inline(always)]
    fn send_at_once<const IS_SHORT: bool>(
        &mut self,
        port: &mut Port,
        iov: Iov,
        msg: Msg,
        context: usize,
    ) -> Option<()> {
        let may_lend = self.may_lend::<IS_SHORT>(iov, msg.flags)?;
        let id = self.peers.cached(msg.to)?;
        let peer = &mut self.peers[id];
        let (path, header) = peer.eager(&msg)?;
        let (report, msg_id) = (Report::of_send(&msg, context), Some(header.msg_id));
        let whole = Whole { peer: id, path, header, iov, may_lend, report, msg_id };
        whole.post::<IS_SHORT>(port, msg.flags, &mut self.requests, &mut self.completions)?;
        peer.next_send_id = header.msg_id.wrapping_add(1);
        self.traffic.sent.note(Subprotocol::Eager, iov.size());
        Some(())
    }

    /// Whether the device should fetch a packet's payload. `None` if that is too long for an
    /// inject, or for the short way.
    #[inline(always)]
    pub(super) fn may_lend<const IS_SHORT: bool>(&self, iov: Iov, flags: Flags) -> Option<bool> {
        if IS_SHORT {
            (iov.size() <= self.short_size && !iov.desc().may_be_on_gpu()).then_some(false)
        } else if flags.contains(Flags::INJECT) {
            (iov.size() <= self.inject_size).then_some(false)
        } else {
            Some(iov.size() > self.settings.max_memcpy_size)
        }
    }

    #[inline(never)]
    fn send_any(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        msg: &Msg,
        context: usize,
    ) -> Result<(), Error> {
        let result = match *iovs {
            [only] if self.send_at_once::<false>(port, only, *msg, context).is_some() => Ok(()),
            _ => self.queue(port, iovs, Op::Send(msg.tag), msg, Report::of_send(msg, context)),
        };
        self.end_post(port, msg.flags, result)
    }

    /// Gives any operation a txe, and starts it if nothing is ahead of it.
    #[inline]
    pub(super) fn queue(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        op: Op,
        msg: &Msg,
        report: Report,
    ) -> Result<(), Error> {
        check_count(iovs)?;
        let is_inject = op.is_inject(msg);
        if is_inject && iovs.total() > self.inject_size {
            return Err(Error::TooLong { len: iovs.total(), limit: self.inject_size });
        }
        if self.try_local_rma(port, iovs, &op, msg, report)? {
            return Ok(());
        }
        let id = self.peers.resolve(msg.to)?;
        let (mut txe, peer) = (Txe::construct(id, iovs, op, msg, report), &self.peers[id]);
        // Refusing it would leave the caller retrying for ever if the peer never answers.
        if is_inject && !peer.takes_operations() {
            txe.copy_payload()?;
        }
        let must_wait = !peer.sends.is_empty() || peer.backoff.is_active();
        if !self.has_tx_room() || (txe.is_inject && must_wait) {
            return Err(self.again());
        }
        let is_inject = txe.is_inject;
        let txe = on_unwind(self, |engine| engine.enqueue(port, txe), Self::void_waiting_injects);
        // An inject cannot wait, since its buffer is the caller's again on return.
        if is_inject && self.txes.get_mut(txe).is_some_and(|txe| txe.is_untouched()) {
            self.peers[id].sends.pop_back();
            self.txes.release(txe);
            return Err(self.again());
        }
        Ok(())
    }

    /// A panic has ended the call that lent their bytes.
    #[cold]
    fn void_waiting_injects(&mut self) {
        for txe in self.txes.values_mut().filter(|txe| txe.is_inject && txe.is_untouched()) {
            txe.error = Some(Error::invalid("a panic has interrupted this inject"));
        }
    }

    /// Queues a new txe on its peer, and starts it if nothing is ahead of it.
    #[inline]
    pub(super) fn enqueue(&mut self, port: &mut Port, txe: Txe) -> Id<Txe> {
        let (id, txe) = (txe.peer, self.txes.alloc(txe));
        let must_wait = !self.peers[id].sends.is_empty() || self.peers[id].backoff.is_active();
        self.is_watching = true;
        self.offer(txe);
        self.peers.wake(id).sends.push_back(txe);
        self.resync_again(id);
        if !must_wait {
            self.serve_now(port, id);
        } else {
            self.report_long_rnr(id);
        }
        txe
    }
}
