//! Peers' writes, reads and atomics on this endpoint's memory.
//!
//! One that is refused changes nothing. Its initiator gets an error in place of the answer that it
//! waits for; if it waits for none, or cannot be told, this endpoint gets an event.

use efa_core::internal::MrGuard;
use efa_core::{Access, Atomic, CqEntry, Fault, FiAddr, Flags, Msg, RmaIov};
use efa_device::{Reader, Writer};

use super::Engine;
use super::arrive::Bad;
use crate::fetch::Fetch;
use crate::inflow::Inflow;
use crate::peer::{BadNews, Control, Initiator, PeerId};
use crate::pool::{Id, POOL_LIMIT};
use crate::rxe::{Dest, Rxe};
use crate::txe::{Bytes, Op, Report, Stage, Txe};
use crate::wire::{self, AtomicKind, Features, Receipt, Rta, Rtr, Rtw, WriteTransfer};
use crate::{Notice, Subprotocol};

impl Engine {
    /// Carries out a write that is all in one packet.
    #[inline(always)]
    pub(super) fn store(&self, target: &[RmaIov], payload: Reader<'_>) -> Result<(), Fault> {
        // Only a rail takes notices, which look like empty writes.
        let is_notice = || target.iter().any(|&range| Notice::from_write(range, 0).is_some());
        if RmaIov::total(target) != payload.len() as u64 || (payload.is_empty() && is_notice()) {
            return Err(Fault::BAD_REMOTE_KEY);
        }
        MrGuard::new(self.av().domain(), target, Access::REMOTE_WRITE)?.copy_in(0, payload)
    }

    #[inline(always)]
    pub(super) fn note_written(
        &mut self,
        how: Subprotocol,
        peer: Option<PeerId>,
        len: usize,
        data: Option<u64>,
    ) {
        self.traffic.received.note(how, len);
        if let Some(entry) = self.note_access(Flags::RMA | Flags::REMOTE_WRITE, peer, len, data)
            && !self.is_given_up(peer, entry.data)
        {
            self.completions.finish_write(entry);
        }
    }

    /// Counts an access, or if it brought data, returns its completion.
    #[inline(always)]
    fn note_access(
        &mut self,
        flags: Flags,
        peer: Option<PeerId>,
        len: usize,
        data: Option<u64>,
    ) -> Option<CqEntry> {
        let Some(data) = data else {
            self.completions.count(flags, true);
            return None;
        };
        let source = peer.map_or(FiAddr::UNKNOWN, |peer| self.peers.sender(peer));
        Some(CqEntry { len, data, source, ..CqEntry::new(0, flags | Flags::REMOTE_CQ_DATA) })
    }

    /// `awaited` is the peer's name for its operation, if it waits for an answer.
    #[cold]
    pub(super) fn refuse(&mut self, peer: PeerId, kind: Flags, awaited: Option<u32>, fault: Fault) {
        self.completions.count(kind, false);
        let error = self.refusal(peer, fault);
        match awaited {
            Some(op_id) => {
                let (ref_kind, needs) = (wire::PeerError::OPERATION, Features::RMA_ERROR);
                self.tell(
                    peer,
                    BadNews { op_id, ref_kind, needs, initiator: Initiator::Remote, error },
                );
            }
            None => self.completions.report_async_error(error),
        }
    }

    pub(super) fn refusal(&self, peer: PeerId, fault: Fault) -> efa_core::Error {
        let why = match fault {
            Fault::UNSUPPORTED => {
                "refused a peer's atomic, whose operation, type or length is wrong"
            }
            Fault::COPY_FAILED => "failed to copy a peer's access to an accelerator's memory",
            _ => {
                "refused a peer's access to a range that is not registered under its key for that access"
            }
        };
        self.peer_error(peer, fault, Some(why))
    }

    pub(super) fn acknowledge(&mut self, peer: PeerId, send_id: Option<u32>) {
        if let Some(send_id) = send_id {
            self.peers
                .wake(peer)
                .control
                .push_back(Control::Receipt(Receipt { send_id, msg_id: 0 }));
        }
    }

    pub(super) fn on_rtw(
        &mut self,
        peer: PeerId,
        rtw: &Rtw,
        payload: Reader<'_>,
    ) -> Result<(), Bad> {
        let (send_id, wants_receipt, source) = match rtw.transfer {
            // It only asks for the handshake, or for a sign of life.
            WriteTransfer::Eager { receipt } if rtw.target.is_empty() => {
                self.acknowledge(peer, receipt);
                return Ok(());
            }
            _ if self.take_notice(peer, rtw) => return Ok(()),
            WriteTransfer::Eager { receipt } => {
                match self.store(&rtw.target, payload) {
                    Ok(()) => self.finish_write(peer, payload.len(), rtw.cq_data, receipt),
                    Err(fault) => self.refuse(peer, Flags::REMOTE_WRITE, receipt, fault),
                }
                return Ok(());
            }
            WriteTransfer::LongCts { send_id, receipt, .. } => (send_id, receipt, None),
            WriteTransfer::LongRead { send_id, source, confirms, .. } => {
                (send_id, false, Some((source, confirms)))
            }
        };
        let is_allowed =
            MrGuard::new(self.av().domain(), &rtw.target, Access::REMOTE_WRITE).is_ok();
        let Some(len) = rtw.target.size().filter(|_| is_allowed) else {
            self.refuse(peer, Flags::REMOTE_WRITE, Some(send_id), Fault::BAD_REMOTE_KEY);
            return Ok(());
        };
        let short = Bad::Fatal("the peer offered less than its write");
        let fetch = source.map(|(source, confirms)| Fetch::new(source, 0, len, confirms));
        let fetch = fetch.map(|fetch| fetch.ok_or(short)).transpose()?;
        let payload = if fetch.is_some() { Reader::default() } else { payload };
        let rxe = Rxe::construct(peer, Inflow::new(len, payload.len(), send_id), rtw.cq_data);
        let (dest, fetch) = (Dest::Window(rtw.target), fetch.map(Box::new));
        self.check_rxe_room()?;
        let id = self.rxes.alloc(Rxe { dest, fetch, wants_receipt, ..rxe });
        self.absorb(id, 0, payload)
    }

    fn finish_write(&mut self, peer: PeerId, len: usize, data: Option<u64>, receipt: Option<u32>) {
        self.acknowledge(peer, receipt);
        self.note_written(Subprotocol::EmulatedWrite, Some(peer), len, data);
    }

    /// Ends a write of several packets, or asks for more of it.
    ///
    /// One whose region has closed, or failed a copy, ends only once its grant is all here, so that
    /// the error takes the place of a CTS or a receipt, and no packet is left that names either entry.
    pub(super) fn settle_write(&mut self, id: Id<Rxe>) {
        let Some(rxe) = self.rxes.get_mut(id) else { return };
        let fault = match rxe.dest {
            Dest::Closed => Some(Fault::BAD_REMOTE_KEY),
            _ => rxe.is_spoiled.then_some(Fault::COPY_FAILED),
        };
        if rxe.error.is_none() && !rxe.flow.is_whole() {
            if !rxe.flow.starts_asking() {
                return;
            } else if fault.is_none() {
                return self.peers.wake(rxe.peer).control.push_back(Control::Cts(id));
            }
        }
        let Some(Rxe { peer, flow, wants_receipt, cq_data, error, .. }) = self.rxes.release(id)
        else {
            return;
        };
        let awaited = (wants_receipt || !flow.is_whole()).then_some(flow.send_id);
        match (error, fault) {
            (Some(_), _) => self.completions.count(Flags::REMOTE_WRITE, false),
            (None, Some(fault)) => self.refuse(peer, Flags::REMOTE_WRITE, awaited, fault),
            (None, None) => self.finish_write(peer, flow.len, cq_data, awaited),
        }
    }

    /// The keys are checked as each packet of the answer is made.
    pub(super) fn on_rtr(&mut self, peer: PeerId, rtr: &Rtr) -> Result<(), Bad> {
        if self.responses >= POOL_LIMIT / 2 {
            return Err(Bad::Fatal("2,097,152 reads are waiting for answers, which is the limit"));
        }
        let len = rtr.source.size().unwrap_or(usize::MAX);
        let until = if rtr.is_long { len.min(rtr.recv_length.max(1) as usize) } else { len };
        let msg = Msg::to(FiAddr::UNKNOWN);
        let txe = Txe::construct(peer, &[], Op::Response(rtr.source), &msg, Report::NONE);
        let (stage, recv_id) = (Stage::Granted { until }, Some(rtr.recv_id));
        let id = self.txes.alloc(Txe { len, stage, recv_id, ..txe });
        self.responses += 1;
        self.traffic.received.note(Subprotocol::EmulatedRead, len);
        self.peers.wake(peer).streams.push_back(id);
        Ok(())
    }

    pub(super) fn on_rta(
        &mut self,
        peer: PeerId,
        rta: &Rta,
        payload: Reader<'_>,
    ) -> Result<(), Bad> {
        self.take_turn(peer, rta.msg_id)?;
        let (kind, awaited) = match rta.kind {
            AtomicKind::Write(receipt) => (Flags::REMOTE_WRITE, receipt),
            AtomicKind::Fetch(id) | AtomicKind::Compare(id) => (Flags::REMOTE_READ, Some(id)),
        };
        let mut old = Bytes::new();
        match (self.apply(rta, payload, &mut old), rta.kind) {
            (Err(fault), _) => {
                self.refuse(peer, kind, awaited, fault);
                return Ok(());
            }
            (Ok(()), AtomicKind::Write(receipt)) => self.acknowledge(peer, receipt),
            (Ok(()), AtomicKind::Fetch(id) | AtomicKind::Compare(id)) => {
                self.peers[peer].owed += old.len();
                self.peers.wake(peer).control.push_back(Control::AtomRsp(id, old));
            }
        }
        let len = RmaIov::total(&rta.target) as usize;
        self.traffic.received.note(Subprotocol::Atomic, len);
        if let Some(entry) = self.note_access(Flags::ATOMIC | kind, Some(peer), len, rta.cq_data) {
            self.completions.finish_rx(entry, true);
        }
        Ok(())
    }

    fn apply(&self, rta: &Rta, mut payload: Reader<'_>, old: &mut Bytes) -> Result<(), Fault> {
        /// What an answer has before the old values.
        const ATOMRSP_HEADER: usize = 24;
        let atomic = Atomic::from_numbers(rta.op, rta.datatype).or(Err(Fault::UNSUPPORTED))?;
        let (domain, fetches) = (self.av().domain(), !matches!(rta.kind, AtomicKind::Write(_)));
        let most = crate::limits::packet_size(&domain.device().attr().caps) - ATOMRSP_HEADER;
        let len = rta.target.size().filter(|&len| len <= most).ok_or(Fault::UNSUPPORTED)?;
        let granted = MrGuard::new(domain, &rta.target, atomic.access())?;
        old.resize(if fetches { len } else { 0 }, 0);
        let (operands, mut old) = (payload.take_at_most(len), Writer::from(&mut old[..]));
        granted.apply(atomic, operands, payload, fetches.then_some(&mut old))
    }
}
