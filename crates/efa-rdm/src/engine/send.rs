//! The caller's sends.

use efa_core::{Error, Flags, Iov, Iovs};
use efa_device::{Port, Qp, QpVisitor};

use super::{Engine, check_count};
use crate::lane::{Lane, Outlet, Piece};
use crate::msg::Msg;
use crate::peer::{Path, PeerId};
use crate::pool::Pool;
use crate::request::{Owner, Request};
use crate::txe::{Report, Stage, Txe};
use crate::wire::PlainEager;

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
        // A failure ends a batch, as `fi_msg(3)` asks.
        if result.is_err() || !msg.flags.contains(Flags::MORE) {
            port.flush();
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
        let report = Report::new(&msg, context);
        let whole = |requests| Whole { peer: id, path, header, iov, may_lend, report, requests };
        if let Some(qp) = port.local(&path.route) {
            whole(&mut self.requests).post(Lane::bare(qp, id, path)?)?;
            report.complete(None, &mut self.completions);
        } else {
            port.net(&path.route)?.accept(whole(&mut self.requests))?;
        }
        peer.next_send_id = header.msg_id.wrapping_add(1);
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
        check_count(iovs)?;
        let is_inject = msg.flags.contains(Flags::INJECT);
        if is_inject && iovs.total() > self.inject_size {
            return Err(Error::TooLong { len: iovs.total(), limit: self.inject_size });
        }
        let id = self.peers.resolve(msg.to)?;
        let must_wait = !self.peers[id].sends.is_empty() || self.peers[id].backoff.is_active();
        if self.txes.len() >= self.settings.tx_size || (is_inject && must_wait) {
            return Err(Error::Again);
        }
        let txe = self.txes.alloc(Txe::construct(id, iovs, msg, context));
        self.offer(txe);
        self.peers.wake(id).sends.push_back(txe);
        if !must_wait {
            self.serve_now(port, id);
        }
        // An inject cannot wait, since its buffer is the caller's again on return.
        if is_inject && self.txes.get_mut(txe).is_some_and(|txe| txe.stage == Stage::New) {
            self.peers[id].sends.pop_back();
            self.txes.release(txe);
            return Err(Error::Again);
        }
        Ok(())
    }
}

/// A message that is to go in one packet.
struct Whole<'a> {
    peer: PeerId,
    path: &'a Path,
    header: PlainEager,
    iov: Iov,
    may_lend: bool,
    report: Report,
    requests: &'a mut Pool<Request>,
}

impl Whole<'_> {
    #[inline(always)]
    fn post(self, mut lane: Lane<'_, impl Outlet>) -> Option<()> {
        let piece =
            Piece { iovs: &[self.iov], offset: 0, len: self.iov.size(), may_lend: self.may_lend };
        if piece.len > lane.room(&self.header) {
            return None;
        }
        lane.post(self.header, piece, Owner::Eager(self.report), self.requests).ok()
    }
}

impl QpVisitor for Whole<'_> {
    type Output = Option<()>;

    /// Out of line, so that the backends' code does not compete for registers.
    #[inline(never)]
    fn visit(self, qp: &mut impl Qp) -> Option<()> {
        let lane = Lane::settled(qp, self.peer, self.path)?;
        self.post(lane)
    }
}
