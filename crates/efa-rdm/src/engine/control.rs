//! Posts the packets that keep the protocol going.

use efa_core::Fault;
use efa_device::internal::Port;
use efa_device::{Outgoing, PostError, Qp};

use super::Engine;
use crate::inflow::Inflow;
use crate::lane::Lane;
use crate::peer::{Control, Initiator, PeerId};
use crate::pool::Id;
use crate::request::{Owner, Request, Work};
use crate::txe::Op;
use crate::wire::{AtomRsp, Body, Cts, Rtw, Throttle, WriteTransfer};

impl Engine {
    pub(super) fn post_control(
        &mut self,
        port: &mut Port,
        id: PeerId,
        control: &Control,
    ) -> Result<(), PostError> {
        let (body, owner) = match *control {
            Control::Handshake => (Body::Handshake(self.handshake()), Owner::Handshake),
            Control::AskForHandshake => (Body::Rtw(Rtw::probe()), Owner::Question),
            Control::Probe => (Body::Rtw(Rtw::probe()), Owner::Probe),
            Control::Query(send_id) => {
                let transfer = WriteTransfer::Eager { receipt: Some(send_id) };
                (Body::Rtw(Rtw { transfer, ..Rtw::probe() }), Owner::Question)
            }
            Control::Throttle(epoch) => (Body::Throttle(Throttle { epoch }), Owner::Question),
            Control::Notice(notice) => (Body::Rtw(notice.to_rtw()), Owner::Question),
            Control::Receipt(receipt) => (Body::Receipt(receipt), Owner::Answer),
            Control::Eor(ids) => (Body::Eor(ids), Owner::Answer),
            Control::Error(news, Initiator::Local) => (Body::PeerError(news), Owner::Abort),
            Control::Error(news, Initiator::Remote) => (Body::PeerError(news), Owner::Answer),
            Control::ReadNack(ids) => (Body::ReadNack(ids), Owner::Rxe(Id::from_wire(ids.recv_id))),
            Control::Fetched(ids) => (Body::Fetched(ids), Owner::Rxe(Id::from_wire(ids.recv_id))),
            Control::Confirm(ids) => return self.post_confirm(port, id, ids),
            Control::AtomRsp(recv_id, ref old) => {
                let Some(path) = &self.peers[id].path else { return Ok(()) };
                let header = AtomRsp { recv_id, seg_length: old.len() as u64 };
                Lane::any(port, id, path).post(
                    header,
                    &old[..],
                    Owner::Answer,
                    &mut self.requests,
                )?;
                self.peers[id].owed -= old.len();
                return Ok(());
            }
            Control::Cts(rxe) => return self.post_cts(port, id, rxe.to_wire(), Owner::Rxe(rxe)),
            Control::ReadCts(txe) => {
                return self.post_cts(port, id, txe.to_wire(), Owner::Question);
            }
            Control::Read(rxe) => return self.post_reads(port, id, rxe),
            Control::Resend(request) => return self.post_again(port, id, request),
        };
        self.post_header(port, id, body, owner)
    }

    pub(super) fn post_header(
        &mut self,
        port: &mut Port,
        id: PeerId,
        body: Body,
        owner: Owner,
    ) -> Result<(), PostError> {
        let Some(path) = &self.peers[id].path else { return Ok(()) };
        Lane::any(port, id, path).post(body, &[][..], owner, &mut self.requests)
    }

    /// That of a message or a write that is coming in, or of a read of ours.
    fn inflow(&mut self, recv_id: u32) -> Option<&mut Inflow> {
        match self.txes.get_mut(Id::from_wire(recv_id)).map(|txe| &mut txe.op) {
            Some(Op::Read(_, flow)) => Some(flow),
            _ => self.rxes.get_mut(Id::from_wire(recv_id)).map(|rxe| &mut rxe.flow),
        }
    }

    fn post_cts(
        &mut self,
        port: &mut Port,
        id: PeerId,
        recv_id: u32,
        owner: Owner,
    ) -> Result<(), PostError> {
        let (Some(flow), Some(path)) = (self.inflow(recv_id).copied(), &self.peers[id].path) else {
            return Ok(());
        };
        let grant = flow.next_grant(&path.caps, self.settings.rx_window_size);
        let for_read = matches!(owner, Owner::Question);
        let cts = Cts { send_id: flow.send_id, recv_id, recv_length: grant as u64, for_read };
        self.post_header(port, id, Body::Cts(cts), owner)?;
        self.inflow(recv_id).into_iter().for_each(|flow| flow.note_granted(grant));
        Ok(())
    }

    fn post_again(
        &mut self,
        port: &mut Port,
        id: PeerId,
        token: Id<Request>,
    ) -> Result<(), PostError> {
        let (Some(path), Some(request)) = (&self.peers[id].path, self.requests.get_mut(token))
        else {
            return Ok(());
        };
        let Some((_, bytes)) = self.unsent.front(&request.refused) else { return Ok(()) };
        let path = if matches!(request.work, Work::Packet { .. }) { path } else { path.for_rdma() };
        let (route, len, token) = (&path.route, bytes.len(), token.to_wire().into());
        // Only a network device hands a request back.
        let qp = port.net(route).ok_or(PostError::Failed(Fault::BAD_ROUTE))?;
        match request.work {
            Work::Packet { tail } => {
                qp.send(route, Outgoing::new(len).tail(tail).token(token), |mut to| {
                    to.put_all(bytes)
                })
            }
            Work::Write { local: Some(local), to, immediate } => {
                qp.write(route, local, to, immediate, token)
            }
            Work::Write { local: None, to, immediate } => {
                qp.write_copy(route, len, to, immediate, token, |mut to| to.put_all(bytes))
            }
            Work::Read => Err(PostError::Failed(Fault::RNR)),
        }?;
        self.traffic.retransmissions += 1;
        self.unsent.release(std::mem::take(&mut request.refused), |_, _| {});
        Ok(())
    }
}
