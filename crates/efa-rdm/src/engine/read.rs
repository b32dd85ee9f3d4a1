//! Messages that the receiver fetches: long-read, runting read, and their way back to long-CTS.

use efa_core::{Fault, PeerError};
use efa_device::{Port, Refusal};

use super::Engine;
use super::arrive::Bad;
use crate::fetch::{Offer, Step};
use crate::peer::{Control, PeerId};
use crate::pool::Id;
use crate::request::{Owner, Request};
use crate::rxe::Rxe;
use crate::txe::{Stage, Txe};
use crate::wire::{Features, Ids};

impl Engine {
    /// What we tell peers that we can do.
    pub(super) fn features(&self) -> Features {
        let always = Features::DELIVERY_COMPLETE
            | Features::CONNID_HEADER
            | Features::RUNT
            | Features::READ_NACK;
        if self.can_read { always | Features::RDMA_READ } else { always }
    }

    /// Opens a new send's buffer to its peer, if it is long enough and both adapters can read.
    pub(super) fn offer(&mut self, id: Id<Txe>) {
        let Some(txe) = self.txes.get_mut(id) else { return };
        let peer = &self.peers[txe.peer];
        let Some(path) = peer.path.as_ref().filter(|path| path.caps.rdma_read) else { return };
        if txe.len >= self.settings.min_read_size.max(path.caps.packet_size) && peer.reads_from_us {
            // If the runt were all of it there would be no EOR to stand in for a receipt.
            let runts = !txe.awaits_receipt && peer.has(Features::RUNT);
            let runt = if runts { self.settings.runt_size.min(txe.len) } else { 0 };
            txe.offer = Offer::new(self.peers.av().domain(), &txe.iovs, runt).map(Box::new);
        }
    }

    pub(super) fn on_eor(&mut self, peer: PeerId, ids: &Ids) -> Result<(), Bad> {
        let txe = self.peers_txe(peer, ids.send_id)?;
        if !std::mem::take(&mut txe.awaits_eor) {
            return Err(Bad::Stray("it is an EOR for a send that awaits none"));
        }
        txe.awaits_receipt = false;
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
        let (Some(fetch), Some(recv)) = (&mut rxe.fetch, &rxe.recv) else { return true };
        let ids = Ids { send_id: rxe.send_id, recv_id: id.to_wire() };
        if fetch.step == Step::Idle && rxe.error.is_none() {
            fetch.aim(self.peers.av().domain(), &recv.iovs, rxe.len);
            self.peers.wake(rxe.peer).control.push_back(Control::Read(id));
        }
        match fetch.step {
            _ if fetch.reads > 0 => return false,
            _ if rxe.error.is_some() => {}
            // EOR does not wait for the runt, whose packets need no source buffer of ours.
            Step::Posted => {
                (rxe.received, rxe.granted) = (rxe.received + rxe.len - rxe.granted, rxe.len);
                self.peers.wake(rxe.peer).control.push_back(Control::Eor(ids));
            }
            Step::Refused if rxe.received < rxe.granted => return false,
            Step::Refused if self.peers[rxe.peer].has(Features::READ_NACK) => {
                fetch.step = Step::Nacked;
                self.peers.wake(rxe.peer).control.push_back(Control::ReadNack(ids));
                return false;
            }
            // An old peer cannot be told. EOR at least lets its send end.
            Step::Refused => {
                self.peers.wake(rxe.peer).control.push_back(Control::Eor(ids));
                let unread = "the message cannot be read (is `ulimit -l` reached?), and its sender takes no READ_NACK";
                let (fault, detail) =
                    fetch.fault.map_or((Fault::BAD_LOCAL_KEY, Some(unread)), |fault| (fault, None));
                let peer = self.peers[rxe.peer].addr;
                rxe.error = Some(PeerError { local: self.addr, peer, fault, detail }.into());
            }
            Step::Idle | Step::Posting | Step::Nacked => return false,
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
    ) -> Result<(), Refusal> {
        let fetch = self
            .rxes
            .get_mut(id)
            .filter(|rxe| rxe.error.is_none())
            .and_then(|rxe| rxe.fetch.as_mut());
        let (Some(path), Some(fetch)) = (&self.peers[peer].path, fetch) else { return Ok(()) };
        while fetch.step == Step::Posting {
            if !(self.can_read && path.caps.rdma_read) {
                fetch.step = Step::Refused;
            } else if let Some((local, remote)) = fetch.next_read(path.caps.max_rdma_size) {
                port.read(&path.route, local, remote, self.requests.next_id().to_wire().into())?;
                self.requests.alloc(Request::construct(peer, Owner::Read(id), None));
                fetch.note_posted(local);
            } else {
                fetch.step = Step::Posted;
            }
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
                (fetch.step, fetch.fault) = (Step::Refused, Some(fault));
            }
            self.settle_rxe(id);
        }
    }
}
