//! The sending side of a long-read transfer.

use efa_core::internal::{Iovs, Pinned};
use efa_core::{Access, Domain, Fault, Iov, RmaIov};
use efa_device::internal::Port;

use crate::base_ep::BaseEp;
use crate::hmem;
use crate::peer::{Initiator, PeerId};
use crate::pool::Id;
use crate::proto::{PacketError, PacketResult, local_copy};
use crate::scheduler::control;
use crate::scheduler::control::Control;
use crate::tx::{Stage, Tx};
use crate::wire::{Body, Ids, PeerError, RmaIovs};
use crate::work_request::{Owner, PostResult};

/// A sender's buffer, registered for its peer to read.
#[derive(Debug)]
pub(crate) struct ReadSource {
    pub(crate) iovs: RmaIovs,
    /// How many of the first bytes are sent in packets rather than read.
    pub(crate) runt: usize,
    /// A key outlives the send, so the receiver must ask for a CONFIRM after its reads.
    pub(crate) confirms: bool,
    _registrations: Vec<Pinned>,
}

impl ReadSource {
    /// Registers `iovs`. Unless the receiver `may_confirm`, host memory gets new keys that end with
    /// the send. Accelerator memory keeps the caller's, since registering it calls its runtime.
    pub(crate) fn new(
        domain: &Domain,
        iovs: &[Iov],
        runt: usize,
        may_confirm: bool,
    ) -> Option<Self> {
        let register = |iov| match may_confirm || hmem::is_on_accelerator(&iov) {
            true => Pinned::construct(domain, iov, Access::SEND),
            false => Pinned::construct_with_own_key(domain, iov, Access::SEND),
        };
        let regions: Result<Vec<_>, _> = iovs.parts(0, usize::MAX).map(register).collect();
        let regions =
            regions.inspect_err(|error| tracing::debug!("sending by copy: {error}")).ok()?;
        let rma_iov = |it: &Pinned| RmaIov {
            addr: it.iov().addr() as u64,
            len: it.iov().size() as u64,
            key: it.key(),
        };
        let iovs = RmaIovs::new(regions.iter().map(rma_iov))?;
        Some(Self {
            iovs,
            runt,
            confirms: may_confirm && !regions.iter().all(Pinned::is_own),
            _registrations: regions,
        })
    }
}

pub(crate) fn on_eor(tx: &mut Tx, ep: &mut BaseEp, peer: PeerId, ids: &Ids) -> PacketResult {
    let txe = tx.find(peer, ids.send_id)?;
    if !std::mem::take(&mut txe.awaits_eor) && !local_copy::on_eor(txe) {
        return Err(PacketError::Stale("it is an EOR for a send that awaits none"));
    }
    txe.awaits_response = false;
    tx.try_complete(ep, Id::from_wire(ids.send_id));
    Ok(())
}

pub(crate) fn on_read_nack(tx: &mut Tx, ep: &mut BaseEp, peer: PeerId, ids: &Ids) -> PacketResult {
    let txe = tx.find(peer, ids.send_id)?;
    if !txe.awaits_eor || txe.stage != Stage::Sent {
        return Err(PacketError::Fatal("the peer sent a READ_NACK out of turn"));
    }
    (txe.awaits_eor, txe.read_source, txe.stage) = (false, None, Stage::Nacked);
    ep.peers.schedule(peer).data_queue.push_back(Id::from_wire(ids.send_id));
    Ok(())
}

/// Answers FETCHED with CONFIRM, or with PEER_ERROR if the buffer has been returned to the caller.
pub(crate) fn on_fetched(tx: &mut Tx, ep: &mut BaseEp, peer: PeerId, ids: &Ids) -> PacketResult {
    let Some(txe) = tx.find(peer, ids.send_id).ok().filter(|txe| txe.awaits_eor) else {
        let error = PeerError {
            op_id: ids.recv_id,
            ref_kind: PeerError::OPERATION,
            prov_errno: Fault::ABORTED.0,
        };
        ep.peers.queue_control(peer, Control::PeerError(error, Initiator::Local));
        return Err(PacketError::Stale("it has read a buffer that was given back"));
    };
    (txe.awaits_eor, txe.awaits_response, txe.owes_confirm) = (false, false, true);
    ep.peers.queue_control(peer, Control::Confirm(*ids));
    Ok(())
}

/// Posts a CONFIRM as a work request of its txe, so that a sender may stop polling once that completes.
pub(crate) fn post_confirm(
    tx: &mut Tx,
    ep: &mut BaseEp,
    port: &mut Port,
    peer: PeerId,
    ids: Ids,
) -> PostResult {
    let id = Id::from_wire(ids.send_id);
    if tx.find(peer, ids.send_id).is_ok_and(|txe| txe.owes_confirm) {
        control::post_header(&mut tx.wrs, ep, port, peer, Body::Confirm(ids), Owner::Txe(id))?;
        let gets_cqe = ep.peers[peer].path.as_ref().is_some_and(|it| !it.caps.finished_once_posted);
        if let Some(txe) = tx.txes.get_mut(id) {
            (txe.owes_confirm, txe.posted_wrs) = (false, txe.posted_wrs + u32::from(gets_cqe));
        }
        tx.try_complete(ep, id);
    }
    Ok(())
}
