//! The short ways through for the usual packets, most usual first.
//!
//! Each either handles its packet or returns `None` with nothing changed, so none of them needs to
//! know about errors, and the general way in `arrive` stays the one definition of the protocol.

use efa_core::internal::Iovs;
use efa_core::{Error, Flags};
use efa_device::{Origin, Reader};

use super::Engine;
use crate::Subprotocol;
use crate::matcher::Label;
use crate::msg::{Envelope, kind_flag};
use crate::recv::{Parked, Recv};
use crate::wire::{AtomRsp, PlainEager, PlainWrite};

impl Engine {
    /// A whole message for the oldest receive. Each usual layout has its own copy of the code.
    #[inline(always)]
    pub(super) fn receive_next(&mut self, from: &Origin<'_>, mut packet: Reader<'_>) -> Option<()> {
        let base =
            |is_tagged, has_data| PlainEager::base(is_tagged, has_data, from.connid.is_none());
        match packet.u32()? {
            word if word == base(true, false) => self.store_next(from, base(true, false), packet),
            word if word == base(true, true) => self.store_next(from, base(true, true), packet),
            word if word == base(false, false) => self.store_next(from, base(false, false), packet),
            _ => None,
        }
    }

    #[inline(always)]
    fn store_next(&mut self, from: &Origin<'_>, base: u32, mut packet: Reader<'_>) -> Option<()> {
        let (PlainEager { msg_id, tag, cq_data }, connid) =
            PlainEager::parse_after(base, &mut packet)?;
        let (id, peer) = self.peers.expecting(from, connid, msg_id)?;
        // Another thread may be watching a counter, which must not move before the copy below.
        (!self.completions.counts(Flags::RECV | kind_flag(tag))).then_some(())?;
        // Removals were noticed just before this poll.
        let (source, len) = (Some(peer.fi_addr.known()?), packet.len());
        let label = Label { tag: tag.unwrap_or(0), source: id.0 };
        let takes_it = |recv: &Recv<Parked>| {
            recv.single()
                .filter(|it| it.iovs[0].size() >= len && !it.iovs[0].desc().may_be_on_gpu())
        };
        let recv = self.matchers[usize::from(tag.is_some())].take_next_if(label, takes_it)?;
        peer.next_recv_id = msg_id.wrapping_add(1);
        self.traffic.received.note(Subprotocol::Eager, len);
        let message = Envelope { len, tag, data: cq_data, source };
        recv.complete(message, Flags::empty(), &mut self.completions);
        // Last, so that nothing must be kept across `memcpy`. With host memory it cannot fail.
        _ = recv.iovs.copy_in(0, packet);
        Some(())
    }

    /// A whole message, next in order, from a known peer, for any posted receive.
    #[inline(always)]
    fn receive_at_once(&mut self, from: &Origin<'_>, mut packet: Reader<'_>) -> Option<()> {
        let (PlainEager { msg_id, tag, cq_data }, connid) = PlainEager::parse(&mut packet)?;
        let (id, peer) = self.peers.expecting(from, connid, msg_id)?;
        let label = Label { tag: tag.unwrap_or(0), source: id.0 };
        let recv = self.matchers[usize::from(tag.is_some())].take_posted_if(label, Recv::single)?;
        peer.next_recv_id = msg_id.wrapping_add(1);
        self.traffic.received.note(Subprotocol::Eager, packet.len());
        if recv.iovs.copy_in(0, packet).is_err() {
            self.fail_unstored(recv.context, tag);
            return Some(());
        }
        let source = self.peers.fi_addr(id).known();
        recv.complete(
            Envelope { len: packet.len(), tag, data: cq_data, source },
            Flags::empty(),
            &mut self.completions,
        );
        Some(())
    }

    #[cold]
    #[inline(never)]
    fn fail_unstored(&mut self, context: usize, tag: Option<u64>) {
        let entry = Envelope { len: 0, tag, data: None, source: None }.entry(context);
        self.completions.finish_rx(entry.failed(Error::Copy), true);
    }

    /// A whole write, from a known peer, that is allowed.
    #[inline(always)]
    fn store_at_once(&mut self, from: &Origin<'_>, mut packet: Reader<'_>) -> Option<()> {
        let (PlainWrite { target, cq_data }, connid) = PlainWrite::parse(&mut packet)?;
        let id = self.peers.recall(from, connid)?;
        self.store(&[target], packet).ok()?;
        self.note_written(Subprotocol::EmulatedWrite, Some(id), packet.len(), cq_data);
        Some(())
    }

    #[inline(never)]
    pub(super) fn receive(&mut self, from: Origin<'_>, packet: Reader<'_>) {
        if self.store_at_once(&from, packet).is_none()
            && self.receive_at_once(&from, packet).is_none()
        {
            self.receive_atomic(from, packet);
        }
    }

    /// An atomic's round trip is all latency, so both its packets have a short way too.
    #[inline(never)]
    fn receive_atomic(&mut self, from: Origin<'_>, packet: Reader<'_>) {
        if self
            .apply_at_once(&from, packet)
            .or_else(|| self.fetched_at_once(&from, packet))
            .is_none()
        {
            self.receive_any(from, packet);
        }
    }

    /// An answer that is refused changes nothing, and is refused again, with its reason.
    #[inline(always)]
    fn fetched_at_once(&mut self, from: &Origin<'_>, mut packet: Reader<'_>) -> Option<()> {
        let (answer, connid) = AtomRsp::parse_alone(&mut packet)?;
        let id = self.peers.recall(from, connid)?;
        self.on_atom_rsp(id, &answer, packet).ok()
    }
}
