//! The caller's atomics, and the short way through for a peer's usual one.

use efa_core::internal::{Iovs, MrGuard};
use efa_core::{Atomic, Error, Flags, Iov, Msg};
use efa_device::internal::Port;
use efa_device::{Origin, Reader, Writer};

use super::rma::remote;
use super::{Engine, check_count};
use crate::lane::Lane;
use crate::peer::Control;
use crate::request::Owner;
use crate::txe::{Bytes, Op, Report, Stage, Txe};
use crate::wire::{AtomicKind, PlainAtomic};
use crate::{AtomicIovs, Subprotocol};

impl Engine {
    pub(crate) fn atomic(
        &mut self,
        port: &mut Port,
        iovs: &AtomicIovs<'_>,
        msg: Msg,
        context: usize,
    ) -> Result<(), Error> {
        let kind = Flags::ATOMIC | if iovs.results.is_some() { Flags::READ } else { Flags::WRITE };
        let report = Report::new(kind, &msg, context);
        let result = match self.atomic_at_once(port, iovs, &msg, report) {
            Some(()) => Ok(()),
            None => self.queue_atomic(port, iovs, &msg, report),
        };
        self.end_post(port, msg.flags, result)
    }

    /// The usual atomic: on one element, to a peer with nothing queued. Its packet goes first, so
    /// that making its txe takes no time from the round trip. With `None` nothing has changed.
    #[inline(always)]
    fn atomic_at_once(
        &mut self,
        port: &mut Port,
        iovs: &AtomicIovs<'_>,
        msg: &Msg,
        report: Report,
    ) -> Option<()> {
        let AtomicIovs { atomic, operands: &[operand], compares, results, target: &[target] } =
            *iovs
        else {
            return None;
        };
        let size = atomic.datatype.size();
        let is_element = |iovs: &[Iov], is_taken| match iovs {
            [only] => is_taken && only.size() == size,
            other => !is_taken && other.is_empty(),
        };
        let is_usual = atomic.op.has_operand()
            && (operand.size(), target.len) == (size, size as u64)
            && is_element(compares, atomic.op.has_compare())
            && results.map_or(!atomic.op.must_fetch(), |results| is_element(results, true))
            && msg.data.is_none()
            && self.has_tx_room();
        let id = self.peers.cached(msg.to).filter(|_| is_usual)?;
        let (peer, txe) = (&mut self.peers[id], self.txes.next_id());
        let awaits_answer = results.is_some() || msg.flags.contains(Flags::DELIVERY_COMPLETE);
        let kind =
            AtomicKind::of(atomic.op, results.is_some(), awaits_answer.then_some(txe.to_wire()));
        let msg_id = peer.next_send_id;
        let header = PlainAtomic {
            msg_id,
            target,
            datatype: atomic.datatype as u32,
            op: atomic.op as u32,
            kind,
        };
        let owner =
            if awaits_answer { Owner::Txe(txe) } else { Owner::Whole(report, Some(msg_id)) };
        let mut lane = Lane::any(port, id, peer.free_path()?);
        lane.post(header, [&[operand][..], compares], owner, &mut self.requests).ok()?;
        let is_pending = lane.is_pending;
        peer.next_send_id = msg_id.wrapping_add(1);
        self.traffic.sent.note(Subprotocol::Atomic, size);
        if awaits_answer {
            let op = Op::Atomic { atomic, fetches: results.is_some(), request: None };
            let new = Txe::construct(id, results.unwrap_or_default(), op, msg, report);
            self.txes.alloc(Txe { stage: Stage::Sent, msg_id, requests: is_pending.into(), ..new });
            self.is_watching |= is_pending;
        } else if !is_pending {
            report.complete(None, &mut self.completions);
        }
        Some(())
    }

    #[inline(never)]
    fn queue_atomic(
        &mut self,
        port: &mut Port,
        iovs: &AtomicIovs<'_>,
        msg: &Msg,
        report: Report,
    ) -> Result<(), Error> {
        let op = self.atomic_op(iovs)?;
        self.queue(port, iovs.results.unwrap_or_default(), op, msg, report)
    }

    /// Checks an atomic and copies its operands, so that it may wait even if it is an inject.
    fn atomic_op(&self, iovs: &AtomicIovs<'_>) -> Result<Op, Error> {
        let AtomicIovs { atomic, operands, compares, results, target } = *iovs;
        let operands = if atomic.op.has_operand() { operands } else { &[] };
        let len = results.unwrap_or(operands).total();
        let has = |iovs: &[Iov], is_taken| iovs.total() == if is_taken { len } else { 0 };
        check_count(operands).and(check_count(compares))?;
        if atomic.op.must_fetch() && results.is_none() {
            return Err(Error::Unsupported(format!("{:?} must fetch", atomic.op).into()));
        } else if !has(operands, atomic.op.has_operand()) || !has(compares, atomic.op.has_compare())
        {
            return Err(Error::invalid(
                "an atomic needs as many operands, values to compare if it swaps, and results",
            ));
        } else if target.iter().any(|iov| iov.len % atomic.datatype.size() as u64 != 0) {
            return Err(Error::invalid("each range of an atomic's target must be whole elements"));
        }
        let size = len.saturating_add(compares.total());
        let limit = crate::atomic_size(&self.av().domain().device().attr().caps);
        if size > limit {
            return Err(Error::TooLong { len: size, limit });
        }
        let mut bytes = Bytes::from_elem(0, operands.total() + compares.total());
        let mut to = Writer::from(&mut bytes[..]);
        for iovs in [operands, compares] {
            iovs.copy_out(0, len, &mut to).or(Err(Error::Copy))?;
        }
        let request = Some((remote(target, len)?, bytes));
        Ok(Op::Atomic { atomic, fetches: results.is_some(), request })
    }

    /// A peer's usual atomic: on one element, next in order, allowed, and with no receipt. With
    /// `None` nothing has changed.
    #[inline(always)]
    pub(super) fn apply_at_once(
        &mut self,
        from: &Origin<'_>,
        mut packet: Reader<'_>,
    ) -> Option<()> {
        let (PlainAtomic { msg_id, target, datatype, op, kind }, connid) =
            PlainAtomic::parse(&mut packet)?;
        let (id, peer) = self.peers.expecting(from, connid, msg_id)?;
        let atomic = Atomic::from_numbers(op, datatype).ok()?;
        let (size, mut old) = (atomic.datatype.size(), [0; 16]);
        // A long queue of answers counts against the backlog's limit.
        let is_usual = target.len == size as u64 && peer.control.len() < 64;
        let recv_id = match kind {
            _ if !is_usual => return None,
            AtomicKind::Write(receipt) => receipt.is_none().then_some(None)?,
            AtomicKind::Fetch(id) | AtomicKind::Compare(id) => Some(id),
        };
        let (operand, mut to) = (packet.take_at_most(size), Writer::from(&mut old[..]));
        let granted = MrGuard::new(self.av().domain(), &[target], atomic.access());
        let applied = granted.ok()?.apply(atomic, operand, packet, Some(&mut to));
        let kind = if recv_id.is_some() { Flags::REMOTE_READ } else { Flags::REMOTE_WRITE };
        self.peers[id].next_recv_id = msg_id.wrapping_add(1);
        self.traffic.received.note(Subprotocol::Atomic, size);
        // A copy that fails may have landed, so there is no second try.
        if let Err(fault) = applied {
            self.refuse(id, kind, recv_id, fault);
            return Some(());
        }
        if let Some(recv_id) = recv_id {
            let peer = self.peers.wake(id);
            peer.owed += size;
            peer.control.push_back(Control::AtomRsp(recv_id, Bytes::from_buf_and_len(old, size)));
        }
        self.completions.count(kind, true);
        Some(())
    }
}
