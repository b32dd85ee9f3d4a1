//! The caller's sends.

use efa_core::{Error, Flags, Iov, Iovs};
use efa_device::{Outgoing, Port, Qp};

use super::segment::Piece;
use super::{Engine, check_count};
use crate::msg::Msg;
use crate::peer::PeerId;
use crate::request::Owner;
use crate::txe::{Report, Stage, Txe};
use crate::wire::{self, Emit, Sender};

impl Engine {
    #[inline(always)]
    pub(crate) fn send(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        msg: Msg,
        context: usize,
    ) -> Result<(), Error> {
        let is_sent = match iovs {
            [_] if msg.flags.contains(Flags::INJECT) && iovs.total() > self.inject_size => false,
            [_] => self.peers.cached(msg.to).is_some_and(
                #[inline(always)]
                |peer| self.send_in_place(port, peer, iovs, &msg, context),
            ),
            _ => false,
        };
        if is_sent { Ok(()) } else { self.send_any(port, iovs, msg, context) }
    }

    /// A single packet to a peer on this host, which is finished once it is written.
    #[inline(always)]
    fn send_in_place(
        &mut self,
        port: &mut Port,
        id: PeerId,
        iovs: &[Iov],
        msg: &Msg,
        context: usize,
    ) -> bool {
        let peer = &mut self.peers[id];
        let Some((path, rtm)) = peer.eager(msg) else { return false };
        let Some(qp) = port.local(&path.route) else { return false };
        // These are constants, so the header's layout is too.
        let (caps, sender) = (*qp.caps(), Sender::default());
        let (header_len, len) = (wire::size(&rtm, &sender), iovs.total());
        if !(caps.finished_once_posted && caps.names_sender) || len > caps.packet_size - header_len
        {
            return false;
        }
        let packet = Outgoing { len: header_len + len, header_len, ..Outgoing::default() };
        let posted = qp.send(
            &path.route,
            packet,
            #[inline(always)]
            |mut packet| {
                rtm.emit(&sender, &mut packet);
                iovs.copy_out(0, len, &mut packet);
            },
        );
        if posted.is_ok() {
            peer.next_send_id = rtm.msg_id.wrapping_add(1);
            Report::new(msg, context).complete(None, &mut self.completions);
        }
        posted.is_ok()
    }

    #[inline(never)]
    fn send_any(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        msg: Msg,
        context: usize,
    ) -> Result<(), Error> {
        check_count(iovs)?;
        let len = iovs.total();
        if msg.flags.contains(Flags::INJECT) && len > self.inject_size {
            return Err(Error::TooLong { len, limit: self.inject_size });
        }
        let peer = self.peers.resolve(msg.to)?;
        if !self.send_at_once(port, peer, iovs, &msg, context) {
            self.send_with_txe(port, peer, iovs, msg, context)?;
        }
        if !msg.flags.contains(Flags::MORE) {
            port.flush();
        }
        Ok(())
    }

    /// A single packet on any device, which needs no txe.
    #[inline(always)]
    fn send_at_once(
        &mut self,
        port: &mut Port,
        id: PeerId,
        iovs: &[Iov],
        msg: &Msg,
        context: usize,
    ) -> bool {
        let peer = &mut self.peers[id];
        let Some((path, rtm)) = peer.eager(msg) else { return false };
        let len = iovs.total();
        if len > path.caps.packet_size - wire::size(&rtm, &path.sender) {
            return false;
        }
        let report = Report::new(msg, context);
        let copy_limit = self.settings.max_memcpy_size;
        let piece = Piece::new(iovs, 0, len, msg.flags.contains(Flags::INJECT), copy_limit);
        let Ok(is_pending) =
            piece.post(port, path, &mut self.requests, &rtm, id, Owner::Eager(report))
        else {
            return false;
        };
        peer.next_send_id = rtm.msg_id.wrapping_add(1);
        if !is_pending {
            report.complete(None, &mut self.completions);
        }
        true
    }

    /// Every other send waits its turn on the peer, which may be at once.
    #[inline(never)]
    fn send_with_txe(
        &mut self,
        port: &mut Port,
        id: PeerId,
        iovs: &[Iov],
        msg: Msg,
        context: usize,
    ) -> Result<(), Error> {
        let is_inject = msg.flags.contains(Flags::INJECT);
        let peer = &self.peers[id];
        let must_wait = !peer.sends.is_empty() || peer.backoff.is_active();
        if self.txes.len() >= self.settings.tx_size || (is_inject && must_wait) {
            port.flush();
            return Err(Error::Again);
        }
        let txe = self.txes.alloc(Txe::construct(id, iovs, &msg, context));
        self.offer(txe);
        self.peers.wake(id).sends.push_back(txe);
        if !must_wait {
            self.serve_now(port, id);
        }
        // An inject cannot wait, since its buffer is the caller's again on return.
        if is_inject && self.txes.get_mut(txe).is_some_and(|txe| txe.stage == Stage::New) {
            self.peers[id].sends.pop_back();
            self.txes.release(txe);
            port.flush();
            return Err(Error::Again);
        }
        Ok(())
    }
}
