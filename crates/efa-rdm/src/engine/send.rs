//! The caller's sends.

use efa_core::{Error, Flags, Iov, Iovs};
use efa_device::Port;

use super::{Engine, check_count};
use crate::lane::{Lane, Outlet, Piece};
use crate::msg::Msg;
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
        if let [only] = *iovs
            && self.send_at_once::<true>(port, only, &msg, context).is_some()
        {
            // It may be the end of a batch that began on the network.
            if !msg.flags.contains(Flags::MORE) {
                port.flush();
            }
            return Ok(());
        }
        self.send_far(port, iovs, msg, context)
    }

    /// Apart from `send`, so that the two devices' code does not compete for registers.
    #[inline(never)]
    fn send_far(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        msg: Msg,
        context: usize,
    ) -> Result<(), Error> {
        let result = match *iovs {
            [only] if self.send_at_once::<false>(port, only, &msg, context).is_some() => Ok(()),
            _ => self.queue_send(port, iovs, &msg, context),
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
    fn send_at_once<const LOCAL: bool>(
        &mut self,
        port: &mut Port,
        iov: Iov,
        msg: &Msg,
        context: usize,
    ) -> Option<()> {
        let (len, is_inject) = (iov.size(), msg.flags.contains(Flags::INJECT));
        let id = self.peers.cached(msg.to).filter(|_| !is_inject || len <= self.inject_size)?;
        let peer = &mut self.peers[id];
        let (path, rtm) = peer.eager(msg)?;
        let may_lend = !is_inject && len > self.settings.max_memcpy_size;
        let piece = Piece { iovs: &[iov], offset: 0, len, may_lend };
        let report = Report::new(msg, context);
        if LOCAL {
            post_whole(Lane::local(port, id, path)?, &rtm, piece, report, &mut self.requests)?;
            report.complete(None, &mut self.completions);
        } else {
            post_whole(Lane::settled(port, id, path)?, &rtm, piece, report, &mut self.requests)?;
        }
        peer.next_send_id = rtm.msg_id.wrapping_add(1);
        Some(())
    }

    /// Every other send waits its turn on the peer, which may be at once.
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

#[inline(always)]
fn post_whole(
    mut lane: Lane<'_, impl Outlet>,
    rtm: &PlainEager,
    piece: Piece<'_>,
    report: Report,
    requests: &mut Pool<Request>,
) -> Option<()> {
    if piece.len > lane.room(rtm) {
        return None;
    }
    lane.post(rtm, piece, Owner::Eager(report), requests).ok()
}
