//! Messages and writes that their receiver fetches with RDMA read, and their way back to long-CTS.

use efa_core::{Fault, MemoryKind, PeerError};
use efa_device::PostError;
use efa_device::internal::Port;

use super::Engine;
use super::arrive::Bad;

use crate::fetch::{Offer, Step, landing};
use crate::peer::{Control, PeerId};
use crate::pool::Id;
use crate::rdma::{Local, Transfer};
use crate::request::Owner;
use crate::rxe::{Dest, Rxe};
use crate::txe::{Op, Stage, Txe};
use crate::wire::{Features, Ids};

impl Engine {
    /// Opens a new operation's buffer to its peer, if it is long enough and both adapters can read.
    pub(super) fn offer(&mut self, id: Id<Txe>) {
        let Some(txe) = self.txes.get_mut(id) else { return };
        let peer = &self.peers[txe.peer];
        let Some(path) = peer.path.as_ref().filter(|path| path.caps.rdma_read) else { return };
        let (least, runt) = match txe.op {
            // Each packet would cost a call to the accelerator's driver, at both ends.
            Op::Send(_) if txe.iovs.iter().any(|iov| iov.desc().kind() != MemoryKind::Host) => {
                (0, 0)
            }
            // If the runt were all of it there would be no EOR to stand in for a receipt.
            Op::Send(_) if !txe.awaits_answer && peer.has(Features::RUNT) => {
                (self.settings.min_read_size, self.settings.runt_size.min(txe.len))
            }
            Op::Send(_) => (self.settings.min_read_size, 0),
            // Those that RDMA write cannot do. Data goes with it only if one request is all.
            Op::Write(to)
                if peer.rdma.immediate(txe.cq_data).is_none()
                    || (txe.cq_data.is_some() && txe.iovs.len().max(to.len()) > 1) =>
            {
                (self.settings.min_read_write_size, 0)
            }
            _ => return,
        };
        if txe.len >= least.max(path.caps.packet_size) && peer.rdma.read {
            let may_confirm = self.settings.confirm_reads && peer.takes(Features::CONFIRM);
            txe.offer =
                Offer::new(self.peers.av().domain(), &txe.iovs, runt, may_confirm).map(Box::new);
        }
    }

    pub(super) fn on_eor(&mut self, peer: PeerId, ids: &Ids) -> Result<(), Bad> {
        let txe = self.peers_txe(peer, ids.send_id)?;
        if !std::mem::take(&mut txe.awaits_eor) {
            return Err(Bad::Stray("it is an EOR for a send that awaits none"));
        }
        txe.awaits_answer = false;
        self.settle_txe(Id::from_wire(ids.send_id));
        Ok(())
    }

    pub(super) fn on_read_nack(&mut self, peer: PeerId, ids: &Ids) -> Result<(), Bad> {
        let txe = self.peers_txe(peer, ids.send_id)?;
        if !txe.awaits_eor || txe.stage != Stage::Sent {
            return Err(Bad::Fatal("the peer sent a READ_NACK out of turn"));
        }
        (txe.awaits_eor, txe.offer, txe.stage) = (false, None, Stage::Nacked);
        self.peers.wake(peer).streams.push_back(Id::from_wire(ids.send_id));
        Ok(())
    }

    /// Moves a matched read-based message on. Returns whether its reads are over, either way.
    pub(super) fn advance_fetch(&mut self, id: Id<Rxe>) -> bool {
        let Some(rxe) = self.rxes.get_mut(id) else { return false };
        let (is_write, flow) = (rxe.is_write(), &mut rxe.flow);
        let Some(fetch) = &mut rxe.fetch else { return true };
        let ids = Ids { send_id: flow.send_id, recv_id: id.to_wire() };
        if fetch.step == Step::Idle && rxe.error.is_none() {
            match &rxe.dest {
                Dest::Unmatched => return true,
                Dest::Recv(recv) => fetch.aim(self.peers.av().domain(), &recv.iovs, flow.len),
                Dest::Window(_) | Dest::Closed => fetch.step = Step::Posting,
            }
            self.peers.wake(rxe.peer).control.push_back(Control::Read(id));
        }
        match fetch.step {
            _ if fetch.reads > 0 => return false,
            _ if rxe.error.is_some() => {}
            // EOR does not wait for the runt, whose packets need no source buffer of ours.
            Step::Posted => {
                (flow.received, flow.granted) = (flow.received + flow.len - flow.granted, flow.len);
                if fetch.confirms {
                    fetch.step = Step::Confirming;
                    self.peers.wake(rxe.peer).control.push_back(Control::Fetched(ids));
                    return false;
                }
                self.peers.wake(rxe.peer).control.push_back(Control::Eor(ids));
            }
            Step::PostFailed if flow.received < flow.granted => return false,
            Step::PostFailed if self.peers[rxe.peer].has(Features::READ_NACK) => {
                fetch.step = Step::Nacked;
                self.peers.wake(rxe.peer).control.push_back(Control::ReadNack(ids));
                // A write comes again as a new request.
                if is_write {
                    self.rxes.release(id);
                }
                return false;
            }
            // An old peer cannot be told. EOR at least lets its send end.
            Step::PostFailed => {
                self.peers.wake(rxe.peer).control.push_back(Control::Eor(ids));
                let unread = "the message cannot be read (is `ulimit -l` reached?), and its sender takes no READ_NACK";
                let (fault, detail) =
                    fetch.fault.map_or((Fault::BAD_LOCAL_KEY, Some(unread)), |fault| (fault, None));
                let peer = self.peers[rxe.peer].addr;
                let error = rxe.error.insert(PeerError::new(self.addr, peer, fault, detail).into());
                if is_write {
                    self.completions.report_async_error(error.clone());
                }
            }
            Step::Idle | Step::Posting | Step::Confirming | Step::Nacked => return false,
        }
        rxe.fetch = None;
        true
    }

    /// Posts all the reads of a message that the device has room for.
    pub(super) fn post_reads(
        &mut self,
        port: &mut Port,
        peer: PeerId,
        id: Id<Rxe>,
    ) -> Result<(), PostError> {
        let rxe = self.rxes.get_mut(id).filter(|rxe| rxe.error.is_none());
        let (Some(path), Some(Rxe { fetch: Some(fetch), dest, flow, .. })) =
            (&self.peers[peer].path, rxe)
        else {
            return Ok(());
        };
        let (route, can_read) = (&path.route, self.features.contains(Features::RDMA_READ));
        let most = path.caps.max_rdma_size.min(self.settings.read_segment_size);
        while fetch.step == Step::Posting {
            let Some(qp) = port.net(route).filter(|_| can_read && path.caps.rdma_read) else {
                fetch.step = Step::PostFailed;
                break;
            };
            let Some((offset, len, remote)) = fetch.next_source(flow.len, most) else {
                fetch.step = Step::Posted;
                break;
            };
            // What a receive has no room for is not read. A write's region may have closed.
            let (sge, otherwise) = match &*dest {
                Dest::Window(target) => {
                    (landing(self.peers.av().domain(), target, offset, len), Step::PostFailed)
                }
                Dest::Recv(_) => (fetch.destination(offset, len), Step::Posted),
                Dest::Unmatched | Dest::Closed => (None, Step::PostFailed),
            };
            let Some(sge) = sge else {
                fetch.step = otherwise;
                break;
            };
            let (local, owner, requests) =
                (Local::ReadInto(sge), Owner::Read(id), &mut self.requests);
            qp.accept(Transfer { peer, route, local, remote, owner, requests })?;
            fetch.note_posted(sge);
        }
        self.settle_rxe(id);
        Ok(())
    }

    /// After a failed read the message is asked for in packets. If the peer has gone, that fails.
    pub(super) fn on_read_done(&mut self, id: Id<Rxe>, result: Result<(), Fault>) {
        if let Some(fetch) = self.rxes.get_mut(id).and_then(|rxe| rxe.fetch.as_mut()) {
            fetch.reads -= 1;
            if let Err(fault) = result {
                tracing::debug!("receiving by copy, since a read failed: {fault}");
                (fetch.step, fetch.fault) = (Step::PostFailed, Some(fault));
            }
            self.settle_rxe(id);
        }
    }
}
