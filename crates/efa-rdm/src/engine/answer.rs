//! Peers' answers to the caller's operations.

use efa_core::Error;
use efa_core::internal::Iovs;
use efa_device::Reader;

use super::Engine;
use super::arrive::{Bad, segment};
use crate::peer::{Control, Numbering, PeerId};
use crate::pool::Id;
use crate::txe::{Op, Stage, Txe};
use crate::wire::{AtomRsp, Cts, ReadRsp, Receipt};

impl Engine {
    /// The operation that a peer's packet names.
    pub(super) fn peers_txe(&mut self, peer: PeerId, id: u32) -> Result<&mut Txe, Bad> {
        let txe = self.txes.get_mut(Id::from_wire(id));
        txe.filter(|txe| txe.peer == peer && txe.error.is_none())
            .ok_or(Bad::Stray("it names no operation"))
    }

    /// The same, if all that is left of it is the peer's answer.
    fn awaiting(&mut self, peer: PeerId, id: u32) -> Result<&mut Txe, Bad> {
        Some(self.peers_txe(peer, id)?)
            .filter(|txe| txe.stage == Stage::Sent && txe.awaits_answer && !txe.awaits_eor)
            .ok_or(Bad::Stray("it answers an operation that awaits no answer"))
    }

    pub(super) fn on_cts(&mut self, id: PeerId, cts: &Cts) -> Result<(), Bad> {
        let txe = self.peers_txe(id, cts.send_id)?;
        if txe.stage != Stage::AwaitingCts || cts.recv_length == 0 {
            return Err(Bad::Fatal("the peer sent a CTS that is empty or out of turn"));
        }
        let until = txe.sent + cts.recv_length.min((txe.len - txe.sent) as u64) as usize;
        (txe.stage, txe.recv_id) = (Stage::Granted { until }, Some(cts.recv_id));
        self.peers.wake(id).streams.push_back(Id::from_wire(cts.send_id));
        Ok(())
    }

    pub(super) fn on_receipt(&mut self, id: PeerId, receipt: &Receipt) -> Result<(), Bad> {
        if Numbering::is_query_id(receipt.send_id) {
            self.on_query_answer(id, receipt.send_id);
            return Ok(());
        }
        let txe = self.awaiting(id, receipt.send_id)?;
        if txe.op.fetches() {
            return Err(Bad::Fatal("the peer sent a receipt in place of data"));
        }
        txe.awaits_answer = false;
        self.settle_txe(Id::from_wire(receipt.send_id));
        Ok(())
    }

    pub(super) fn on_read_rsp(
        &mut self,
        id: PeerId,
        answer: &ReadRsp,
        rest: Reader<'_>,
    ) -> Result<(), Bad> {
        if let Op::Read(_, flow) = &mut self.awaiting(id, answer.recv_id)?.op {
            flow.send_id = answer.send_id;
        }
        self.on_read_data(id, answer.recv_id, 0, segment(rest, answer.seg_length)?)
    }

    /// Stores a segment of an emulated read. Only its first has the id that a CTS needs, so a
    /// grant that is all here has brought that.
    pub(super) fn on_read_data(
        &mut self,
        id: PeerId,
        recv_id: u32,
        offset: u64,
        payload: Reader<'_>,
    ) -> Result<(), Bad> {
        let txe = self.awaiting(id, recv_id)?;
        let Op::Read(_, flow) = &mut txe.op else { return Err(Bad::Stray("it names no read")) };
        let offset = flow.accept(offset, payload.len());
        let offset = offset.ok_or(Bad::Fatal("the peer sent bytes outside a read or its grant"))?;
        txe.is_spoiled = txe.is_spoiled || txe.iovs.copy_in(offset, payload).is_err();
        if flow.is_whole() {
            if txe.is_spoiled {
                txe.error = Some(Error::Copy);
            }
            txe.awaits_answer = false;
            self.settle_txe(Id::from_wire(recv_id));
        } else if flow.starts_asking() {
            self.peers.wake(id).control.push_back(Control::ReadCts(Id::from_wire(recv_id)));
        }
        Ok(())
    }

    pub(super) fn on_atom_rsp(
        &mut self,
        id: PeerId,
        answer: &AtomRsp,
        rest: Reader<'_>,
    ) -> Result<(), Bad> {
        let txe = self.awaiting(id, answer.recv_id)?;
        let old = segment(rest, answer.seg_length)?;
        if !matches!(txe.op, Op::Atomic { fetches: true, .. }) || old.len() != txe.len {
            return Err(Bad::Fatal("the peer sent old values that no atomic asked for"));
        }
        if txe.iovs.copy_in(0, old).is_err() {
            txe.error = Some(Error::Copy);
        }
        txe.awaits_answer = false;
        self.settle_txe(Id::from_wire(answer.recv_id));
        Ok(())
    }
}
