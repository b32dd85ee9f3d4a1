//! Control work: the packets and RDMA reads that keep transfers going, and have no txe of their own.

use efa_core::{Error, Fault};
use efa_device::internal::Port;
use efa_device::{Outgoing, PostError, Qp, Writer};

use crate::base_ep::BaseEp;
use crate::engine::Engine;
use crate::peer::{Initiator, Liveness, PeerId};
use crate::pool::{Id, Pool};
use crate::proto::{handshake, local_copy, long_cts, long_read};
use crate::rx::Rxe;
use crate::tx::{AtomicBytes, Tx, Txe};
use crate::wire::notice::Notice;
use crate::wire::{AtomRsp, Body, Ids, PeerError, Push, Pushed, Receipt, Rtw, Throttle};
use crate::work_request::{Opcode, Owner, PacketPoster, PostResult, WorkRequest};

/// An entry in a peer's control queue.
#[derive(Debug)]
pub(crate) enum Control {
    Handshake,
    /// An empty RTW, which a peer that does not know this endpoint answers with a handshake.
    RequestHandshake,
    /// An empty RTW, whose CQE shows whether a silent peer is still there.
    Probe,
    /// An empty RTW that asks for a RECEIPT with this `send_id`.
    MsgIdQuery(u32),
    /// A THROTTLE with this epoch.
    Throttle(u32),
    Notice(Notice),
    /// A CTS for an incoming message or write.
    Cts(Id<Rxe>),
    /// A CTS for a local emulated read.
    ReadCts(Id<Txe>),
    Receipt(Receipt),
    /// The RDMA reads of an incoming long-read transfer.
    RdmaRead(Id<Rxe>),
    /// The copy of an incoming message from its sender's buffer.
    LocalCopy(Id<Rxe>),
    /// The copy that the receiver of a message has asked for.
    Push(Box<Push>),
    Pushed(Pushed),
    Eor(Ids),
    ReadNack(Ids),
    Fetched(Ids),
    Confirm(Ids),
    /// The old values for the peer's atomic with this `recv_id`.
    AtomRsp(u32, AtomicBytes),
    PeerError(PeerError, Initiator),
    /// A work request that met RNR, and is to be posted again.
    Repost(Id<WorkRequest>),
}

impl Control {
    /// Returns which end began the operation that this entry belongs to.
    pub(crate) fn initiator(&self, tx: &Tx) -> Option<Initiator> {
        match self {
            Self::ReadCts(_) | Self::Confirm(_) | Self::Push(_) | Self::Pushed(_) => {
                Some(Initiator::Local)
            }
            Self::Cts(_)
            | Self::Receipt(_)
            | Self::RdmaRead(_)
            | Self::LocalCopy(_)
            | Self::Eor(_)
            | Self::ReadNack(_)
            | Self::Fetched(_)
            | Self::AtomRsp(..) => Some(Initiator::Remote),
            Self::PeerError(_, initiator) => Some(*initiator),
            Self::Repost(wr) => tx.initiator_of(tx.wrs.get(*wr)?.owner),
            Self::Handshake
            | Self::RequestHandshake
            | Self::Probe
            | Self::MsgIdQuery(_)
            | Self::Throttle(_)
            | Self::Notice(_) => None,
        }
    }
}

pub(super) fn post(
    engine: &mut Engine,
    port: &mut Port,
    peer: PeerId,
    control: &Control,
) -> PostResult {
    let Engine { ep, tx, rx, .. } = engine;
    let (body, owner) = match *control {
        Control::Handshake => (handshake::packet(ep, None), Owner::Handshake),
        Control::RequestHandshake => (Body::Rtw(Rtw::empty(None)), Owner::Query),
        Control::Probe => (Body::Rtw(Rtw::empty(None)), Owner::Probe),
        Control::MsgIdQuery(send_id) => (Body::Rtw(Rtw::empty(Some(send_id))), Owner::Query),
        Control::Throttle(epoch) => (Body::Throttle(Throttle { epoch }), Owner::Query),
        Control::Notice(notice) => (Body::Rtw(notice.to_rtw()), Owner::Query),
        Control::Receipt(receipt) => (Body::Receipt(receipt), Owner::Response),
        Control::Eor(ids) => (Body::Eor(ids), Owner::Response),
        Control::PeerError(error, Initiator::Local) => (Body::PeerError(error), Owner::Abort),
        Control::PeerError(error, Initiator::Remote) => (Body::PeerError(error), Owner::Response),
        Control::ReadNack(ids) => (Body::ReadNack(ids), Owner::Rxe(Id::from_wire(ids.recv_id))),
        Control::Fetched(ids) => (Body::Fetched(ids), Owner::Rxe(Id::from_wire(ids.recv_id))),
        Control::Confirm(ids) => return long_read::post_confirm(tx, ep, port, peer, ids),
        Control::Cts(rxe) => return long_cts::post_cts(tx, rx, ep, port, peer, rxe.to_wire()),
        Control::ReadCts(txe) => return long_cts::post_cts(tx, rx, ep, port, peer, txe.to_wire()),
        Control::RdmaRead(rxe) => return long_read::post_reads(&mut tx.wrs, rx, ep, port, rxe),
        Control::LocalCopy(rxe) => return local_copy::start(tx, rx, ep, port, rxe),
        Control::Push(ref push) => {
            local_copy::push(tx, ep, port, peer, push);
            return Ok(());
        }
        Control::Pushed(pushed) => (Body::Pushed(pushed), Owner::Query),
        Control::Repost(wr) => return repost(tx, ep, port, peer, wr),
        Control::AtomRsp(recv_id, ref old) => {
            let Some(path) = &ep.peers[peer].path else { return Ok(()) };
            let header = AtomRsp { recv_id, seg_length: old.len() as u64 };
            PacketPoster::new(port, peer, path).post(
                header,
                &old[..],
                Owner::Response,
                &mut tx.wrs,
            )?;
            ep.peers[peer].response_bytes -= old.len();
            return Ok(());
        }
    };
    post_header(&mut tx.wrs, ep, port, peer, body, owner)
}

/// Posts a packet that has no payload.
pub(crate) fn post_header(
    wrs: &mut Pool<WorkRequest>,
    ep: &BaseEp,
    port: &mut Port,
    peer: PeerId,
    body: Body,
    owner: Owner,
) -> PostResult {
    let Some(path) = &ep.peers[peer].path else { return Ok(()) };
    PacketPoster::new(port, peer, path).post(body, &[][..], owner, wrs)
}

fn repost(
    tx: &mut Tx,
    ep: &mut BaseEp,
    port: &mut Port,
    peer: PeerId,
    id: Id<WorkRequest>,
) -> PostResult {
    let (Some(path), Some(wr)) = (&ep.peers[peer].path, tx.wrs.get_mut(id)) else { return Ok(()) };
    let Some(bytes) = tx.rnr_pkes.front(&wr.rnr_copy) else { return Ok(()) };
    let path = if matches!(wr.opcode, Opcode::Send { .. }) { path } else { path.for_rdma() };
    let (route, len, token) = (&path.route, bytes.len(), id.to_wire().into());
    // Only a network device reports RNR.
    let qp = port.net(route).ok_or(PostError::Failed(Fault::BAD_ROUTE))?;
    let fill = |mut to: Writer<'_>| to.put_all(bytes);
    match wr.opcode {
        Opcode::Send { tail } => qp.send(route, Outgoing::new(len).tail(tail).token(token), fill),
        Opcode::Write { local: Some(local), to, immediate } => {
            qp.write(route, local, to, immediate, token)
        }
        Opcode::Write { local: None, to, immediate } => {
            qp.write_copy(route, len, to, immediate, token, fill)
        }
        Opcode::Read => Err(PostError::Failed(Fault::RNR)),
    }?;
    ep.traffic.retransmissions += 1;
    tx.rnr_pkes.release(std::mem::take(&mut wr.rnr_copy), |_, _| {});
    Ok(())
}

/// Removes the entries that `select` picks from a peer's control queue, and fails their operations.
pub(crate) fn drop_queued(
    engine: &mut Engine,
    peer: PeerId,
    select: impl Fn(&Control, &Tx) -> bool,
    error: &Error,
) {
    let queue = std::mem::take(&mut engine.ep.peers[peer].control_queue);
    let (dropped, kept) = queue.into_iter().partition(|control| select(control, &engine.tx));
    engine.ep.peers[peer].control_queue = kept;
    for control in dropped {
        let Engine { ep, tx, rx, .. } = engine;
        match control {
            Control::Cts(rxe) | Control::RdmaRead(rxe) | Control::LocalCopy(rxe) => {
                rx.fail(ep, rxe, error)
            }
            Control::ReadNack(ids) | Control::Fetched(ids) => {
                rx.fail(ep, Id::from_wire(ids.recv_id), error)
            }
            Control::Confirm(ids) => tx.fail(ep, Id::from_wire(ids.send_id), error),
            Control::Repost(wr) => engine.complete_wr(wr, Some(error.clone())),
            Control::AtomRsp(_, old) => ep.peers[peer].response_bytes -= old.len(),
            Control::Probe => ep.peers[peer].liveness = Liveness::Silent,
            _ => {}
        }
    }
}
