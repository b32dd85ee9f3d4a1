//! The caller's sends.

use efa_core::{Error, Flags, Iov, Iovs, Msg};
use efa_device::{Port, Qp, QpVisitor};

use super::{Engine, check_count};
use crate::Subprotocol;
use crate::lane::{Lane, Outlet, Piece};
use crate::peer::{Path, PeerId};
use crate::pool::Pool;
use crate::request::{Owner, Request};
use crate::txe::{Op, Report, Txe};
use crate::wire::Emit;

impl Engine {
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        msg: Msg,
        context: usize,
    ) -> Result<(), Error> {
        let result = match *iovs {
            [only] if self.send_at_once(port, only, msg, context).is_some() => Ok(()),
            // Rebuilt here, so that the usual send need not keep its arguments in memory.
            [only] => self.queue_send(port, &[only], &{ msg }, context),
            _ => self.queue_send(port, iovs, &{ msg }, context),
        };
        self.end_post(port, msg.flags, result)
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
            port.flush();
            self.tend_sleepers(port);
        }
        result
    }

    /// The usual send: one packet, to a peer with nothing queued, that asks for no receipt. It needs
    /// no txe. With `None` nothing has changed.
    #[inline(always)]
    fn send_at_once(&mut self, port: &mut Port, iov: Iov, msg: Msg, context: usize) -> Option<()> {
        let (len, is_inject) = (iov.size(), msg.flags.contains(Flags::INJECT));
        let id = self.peers.cached(msg.to).filter(|_| !is_inject || len <= self.inject_size)?;
        let peer = &mut self.peers[id];
        let (path, header) = peer.eager(&msg)?;
        let may_lend = !is_inject && len > self.settings.max_memcpy_size;
        let (report, requests) = (Report::of_send(&msg, context), &mut self.requests);
        let msg_id = Some(header.msg_id);
        let is_finished = Whole::post_on(port, path, || Whole {
            peer: id,
            path,
            header,
            iov,
            may_lend,
            report,
            msg_id,
            requests,
        })?;
        if is_finished {
            report.complete(None, &mut self.completions);
        }
        peer.next_send_id = header.msg_id.wrapping_add(1);
        self.traffic.sent.note(Subprotocol::Eager, len);
        Some(())
    }

    #[inline(never)]
    fn queue_send(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        msg: &Msg,
        context: usize,
    ) -> Result<(), Error> {
        self.queue(port, iovs, Op::Send(msg.tag), msg, Report::of_send(msg, context))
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
        let id = self.peers.resolve(msg.to)?;
        let txe = Txe::construct(id, iovs, op, msg, report);
        let is_inject = txe.is_inject;
        if is_inject && iovs.total() > self.inject_size {
            return Err(Error::TooLong { len: iovs.total(), limit: self.inject_size });
        }
        if self.peers[id].doubt.is_some() {
            self.ask_for_handshake(id);
            self.serve_now(port, id);
            return Err(self.again());
        }
        let must_wait = !self.peers[id].sends.is_empty() || self.peers[id].backoff.is_active();
        if !self.has_tx_room() || (is_inject && must_wait) {
            return Err(self.again());
        }
        let txe = self.txes.alloc(txe);
        self.is_watching = true;
        self.offer(txe);
        self.peers.wake(id).sends.push_back(txe);
        if !must_wait {
            self.serve_now(port, id);
        } else {
            self.report_long_rnr(id);
        }
        // An inject cannot wait, since its buffer is the caller's again on return.
        if is_inject && self.txes.get_mut(txe).is_some_and(|txe| txe.is_untouched()) {
            self.peers[id].sends.pop_back();
            self.txes.release(txe);
            return Err(self.again());
        }
        Ok(())
    }
}

/// A message or a write that is to go in one packet.
pub(super) struct Whole<'a, H> {
    pub(super) peer: PeerId,
    pub(super) path: &'a Path,
    pub(super) header: H,
    pub(super) iov: Iov,
    pub(super) may_lend: bool,
    pub(super) report: Report,
    pub(super) msg_id: Option<u32>,
    pub(super) requests: &'a mut Pool<Request>,
}

impl<H: Emit + Copy> Whole<'_, H> {
    /// Returns whether it is finished already. With `None` nothing has changed.
    ///
    /// Each branch makes its own, so that the one for shared memory stays in registers.
    #[inline(always)]
    pub(super) fn post_on(
        port: &mut Port,
        path: &Path,
        make: impl FnOnce() -> Self,
    ) -> Option<bool> {
        if let Some(qp) = port.local(&path.route) {
            let whole = make();
            let lane = Lane::bare(qp, whole.peer, whole.path)?;
            whole.post(lane).map(|()| true)
        } else {
            port.net(&path.route)?.accept(make()).map(|()| false)
        }
    }

    /// Out of line, so that the backends' code does not compete for registers, and twice, so that
    /// a short packet's has nothing about lending.
    #[inline(never)]
    fn post_settled<const MAY_LEND: bool>(self, qp: &mut impl Qp) -> Option<()> {
        let lane = Lane::settled(qp, self.peer, self.path)?;
        Self { may_lend: MAY_LEND, ..self }.post(lane)
    }

    #[inline(always)]
    fn post(self, mut lane: Lane<'_, impl Outlet>) -> Option<()> {
        let piece =
            Piece { iovs: &[self.iov], offset: 0, len: self.iov.size(), may_lend: self.may_lend };
        if piece.len > lane.room(&self.header) {
            return None;
        }
        lane.post(self.header, piece, Owner::Whole(self.report, self.msg_id), self.requests).ok()
    }
}

impl<H: Emit + Copy> QpVisitor for Whole<'_, H> {
    type Output = Option<()>;

    #[inline(always)]
    fn visit(self, qp: &mut impl Qp) -> Option<()> {
        if self.may_lend { self.post_settled::<true>(qp) } else { self.post_settled::<false>(qp) }
    }
}
