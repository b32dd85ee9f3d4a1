//! Carrying out one request, as the initiator's adapter and the target's would between them.

use std::io;
use std::rc::Rc;

use super::record::record;
use super::{Network, Request};
use crate::admin::{ACCESS_LOCAL_WRITE, ACCESS_REMOTE_READ, ACCESS_REMOTE_WRITE, QpAttr};
use crate::client::Client;
use crate::cntr::CntrOp;
use crate::cqe::{Arrival, Cqe, NO_AH, Status};
use crate::mr::Denial;
use crate::qp::Qp;
use crate::span::{Span, is_process_gone};
use crate::wqe::{OP_READ, OP_SEND, OP_WRITE, Payload, Sge};
use crate::{Node, ensure};

/// What UD takes from the start of every receive buffer.
const GRH_LEN: u64 = 40;
/// How much of an RDMA request is moved in one turn.
const PIECE_LEN: u64 = 256 << 10;

/// The queue pair that a request comes from.
pub struct Source {
    pub node: Node,
    pub qpn: u16,
    pub qkey: u32,
    pub attr: QpAttr,
    pub retries_forever: bool,
    pub client: Rc<Client>,
}

impl Source {
    pub fn of(node: Node, qp: &Qp) -> Self {
        let (qpn, qkey, attr, client) = (qp.qpn, qp.values.qkey, qp.attr, qp.client.clone());
        Self { node, qpn, qkey, attr, retries_forever: qp.retries_forever(), client }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Outcome {
    Finished(Option<Status>),
    /// A piece has been moved, and more remain.
    Unfinished,
    /// The target has no receive posted, and the request is to be tried again.
    NoReceive,
}

/// A request's own data, or a receive's buffers.
pub enum Local {
    Inline(Vec<u8>),
    Spans(Vec<Span>),
}

impl Local {
    pub fn read(&self, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
        if let Self::Inline(inline) = self {
            bytes.copy_from_slice(&inline[offset as usize..][..bytes.len()]);
        }
        self.each_part(offset, bytes.len(), |span, at, part| span.read(at, &mut bytes[part]))
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.each_part(offset, bytes.len(), |span, at, part| span.write(at, &bytes[part]))
    }

    /// Calls `copy` with each span that has some of the `len` bytes at `offset`, with the offset in
    /// that span, and with which of the bytes it has.
    fn each_part(
        &self,
        mut offset: u64,
        len: usize,
        mut copy: impl FnMut(&Span, u64, std::ops::Range<usize>) -> io::Result<()>,
    ) -> io::Result<()> {
        let (Self::Spans(spans), mut done) = (self, 0) else { return Ok(()) };
        for span in spans {
            let count = (span.len.saturating_sub(offset) as usize).min(len - done);
            copy(span, offset, done..done + count)?;
            (offset, done) = (offset.saturating_sub(span.len), done + count);
        }
        Ok(())
    }
}

pub struct Transfer<'a> {
    pub network: &'a mut Network,
    pub source: &'a Source,
    pub request: &'a mut Request,
    /// CQEs for the targets' receive queues, by adapter and queue pair.
    pub arrivals: &'a mut Vec<(Node, u16, Cqe)>,
}

impl Transfer<'_> {
    /// Every check is made again at each attempt, since keys and queue pairs may go in between.
    pub fn attempt(mut self) -> Outcome {
        let (source, wqe) = (self.source, self.request.wqe);
        let to = self.network.adapters[&source.node].ah_node(source.attr.pd, wqe.dest().0);
        let local = wqe.check_request(&source.attr, &source.client.attr.spec);
        let local = local.and(to.ok_or(Status::INVALID_AH)).and_then(|_| self.gather());
        let to = to.unwrap_or_default();
        let status = match local.as_ref().map_err(|&it| it).and_then(|it| self.deliver(to, it)) {
            Ok(Outcome::Finished(status)) => status,
            Ok(outcome) => return outcome,
            Err(status) => Some(status),
        };
        record(source, to, &wqe, local.as_ref().ok(), status);
        // UD never learns what became of a packet.
        Outcome::Finished(status.filter(|_| source.attr.is_srd || local.is_err()))
    }

    fn gather(&self) -> Result<Local, Status> {
        let (source, wqe) = (self.source, &self.request.wqe);
        let access = if wqe.op_type() == OP_READ { ACCESS_LOCAL_WRITE } else { 0 };
        match wqe.payload() {
            Payload::Inline(bytes) => Ok(Local::Inline(bytes.into())),
            Payload::Sges(sges) => {
                // RDMA needs a valid lkey even for zero bytes.
                let sges = sges.iter().filter(|sge| sge.len > 0 || wqe.op_type() != OP_SEND);
                let spans = self.locate(source.node, source.attr.pd, sges, access);
                spans.ok_or(Status::INVALID_LKEY)
            }
        }
    }

    /// Checks `sges` against the regions of an adapter.
    fn locate<'s>(
        &self,
        node: Node,
        pd: u32,
        sges: impl Iterator<Item = &'s Sge>,
        access: u32,
    ) -> Option<Local> {
        let adapter = &self.network.adapters[&node];
        let span = |sge: &Sge| {
            let (located, Sge { len, key, addr }) = (adapter.locate(*sge, pd, access), sge);
            if let Err(Denial::Unmapped) = located {
                self.source.client.report(format_args!(
                    "key {key:#x} is used for {len} bytes at {addr:#x}, but its memory was unmapped after registration"
                ));
            }
            located.ok()
        };
        sges.map(span).collect::<Option<_>>().map(Local::Spans)
    }

    fn deliver(&mut self, to: Node, local: &Local) -> Result<Outcome, Status> {
        let (source, wqe) = (self.source, self.request.wqe);
        let (client, is_first_attempt) = (&source.client, self.request.connection.is_none());
        if let Some(failure) = client.attr.fail
            && is_first_attempt
            && client.chance(failure.rate)
        {
            return Err(Status(failure.status));
        }
        let target = self.connect(to)?;
        let (attr, has_receive) = (target.attr, target.has_receive());
        let ah = self.network.adapters[&to].ah_number(attr.pd, source.node);
        let (is_send, has_imm) = (wqe.op_type() == OP_SEND, wqe.imm().is_some());
        ensure(is_send || ah.is_some(), Status::UNKNOWN_PEER)?;
        let is_agreed = attr.unsolicited_write_recv == source.attr.unsolicited_write_recv;
        ensure(is_send || !has_imm || is_agreed, Status::FEATURE_MISMATCH)?;

        let takes_receive = is_send || has_imm && !attr.unsolicited_write_recv;
        if takes_receive && source.retries_forever && !has_receive {
            return Ok(Outcome::NoReceive);
        }
        let may_refuse = source.attr.is_srd && !source.retries_forever && is_first_attempt;
        let is_ready = || has_receive && !(may_refuse && client.chance(client.attr.rnr));
        ensure(!takes_receive || is_ready(), Status::RNR)?;

        if !is_send && !self.move_piece(to, attr.pd, local)? {
            return Ok(Outcome::Unfinished);
        }
        let arrival = Arrival {
            len: wqe.len() as u32,
            ah: ah.unwrap_or(NO_AH),
            src_qp: source.qpn,
            src_gid: source.node.gid(),
            imm: wqe.imm(),
            is_unsolicited: !takes_receive,
        };
        let status = if is_send || has_imm { self.arrive(to, local, arrival)? } else { None };
        Ok(Outcome::Finished(status))
    }

    /// Returns the target's queue pair.
    fn connect(&mut self, to: Node) -> Result<&mut Qp, Status> {
        let (source, (_, qpn, qkey)) = (self.source, self.request.wqe.dest());
        let is_off = to.host().is_none_or(|host| self.network.hosts_off.contains(&host));
        let responders = &mut self.network.adapters.entry(source.node).or_default().responders;
        match is_off {
            true if responders.contains(&to) => return Err(Status::UNRESPONSIVE),
            true => return Err(Status::UNREACHABLE),
            false => responders.insert(to),
        };
        let is_reset = self.request.connection.as_ref().is_some_and(|it| it.strong_count() == 0);
        ensure(!is_reset, Status::REMOTE_ABORT)?;
        let is_meant =
            |qp: &&mut Qp| qp.values.qkey == qkey && qp.attr.is_srd == source.attr.is_srd;
        let qp = self.network.qp(to, qpn).filter(is_meant).ok_or(Status::BAD_DEST_QPN)?;
        let connection = qp.connection.as_ref().ok_or(Status::BAD_DEST_QPN)?;
        self.request.connection = Some(Rc::downgrade(connection));
        Ok(qp)
    }

    /// Moves the next piece of a read or a write, and returns whether it was the last.
    fn move_piece(&mut self, to: Node, pd: u32, local: &Local) -> Result<bool, Status> {
        let wqe = self.request.wqe;
        let (sge, is_read) = (wqe.remote(), wqe.op_type() == OP_READ);
        let access = if is_read { ACCESS_REMOTE_READ } else { ACCESS_REMOTE_WRITE };
        let remote = self.locate(to, pd, [sge].iter().filter(|sge| sge.len > 0), access);
        let remote = remote.ok_or(Status::REMOTE_BAD_ADDRESS)?;
        let left = wqe.len() - self.request.moved;
        // SRD keeps no order within a request either, so with `--reorder` the end arrives first.
        let offset = match self.source.client.attr.reorder {
            Some(_) => left.saturating_sub(1) / PIECE_LEN * PIECE_LEN,
            None => self.request.moved,
        };
        let len = (wqe.len() - offset).min(PIECE_LEN);
        self.network.buffer.resize(PIECE_LEN as usize, 0);
        let bytes = &mut self.network.buffer[..len as usize];
        let remote_failure = |error| failure(&error, Status::REMOTE_BAD_ADDRESS);
        if is_read {
            remote.read(offset, bytes).map_err(remote_failure)?;
            local.write(offset, bytes).map_err(|_| Status::INVALID_LKEY)?;
        } else {
            local.read(offset, bytes).map_err(|_| Status::INVALID_LKEY)?;
            remote.write(offset, bytes).map_err(remote_failure)?;
        }
        self.request.moved += len;
        if len == left {
            let op = if is_read { CntrOp::RemoteRead } else { CntrOp::RemoteWrite };
            self.connect(to)?.count(op, None);
        }
        Ok(len == left)
    }

    /// Gives the target a CQE for a packet or an immediate. Returns the sender's status.
    fn arrive(
        &mut self,
        to: Node,
        local: &Local,
        mut arrival: Arrival,
    ) -> Result<Option<Status>, Status> {
        let (op_type, qpn) = (self.request.wqe.op_type(), self.request.wqe.dest().1);
        let mut packet = vec![0; if op_type == OP_WRITE { 0 } else { arrival.len as usize }];
        local.read(0, &mut packet).map_err(|_| Status::INVALID_LKEY)?;
        let target = self.connect(to)?;
        let (pd, header_len) = (target.attr.pd, if target.attr.is_srd { 0 } else { GRH_LEN });
        let (receive, mut status) =
            if arrival.is_unsolicited { Default::default() } else { target.take_receive() };
        if op_type == OP_SEND && status.is_none() {
            arrival.len += header_len as u32;
            let room: u32 = receive.sges.iter().map(|sge| sge.len).sum();
            let sges = receive.sges.iter().filter(|sge| sge.len > 0);
            status = match self.locate(to, pd, sges, ACCESS_LOCAL_WRITE) {
                _ if arrival.len > room => Some(Status::BAD_LENGTH),
                None => Some(Status::INVALID_LKEY),
                Some(buffers) => {
                    let stored = buffers.write(header_len, &packet);
                    stored.err().map(|error| failure(&error, Status::INVALID_LKEY))
                }
            };
        }
        let cqe = Cqe { req_id: receive.req_id.into(), status, op_type, arrival: Some(arrival) };
        self.arrivals.push((to, qpn, cqe));
        Ok(status.map(|status| match status {
            Status::BAD_LENGTH => Status::REMOTE_BAD_LENGTH,
            Status::BAD_DEST_QPN => status,
            _ => Status::REMOTE_BAD_STATUS,
        }))
    }
}

/// A process loses its memory a moment before the device learns that it has ended.
fn failure(error: &io::Error, otherwise: Status) -> Status {
    if is_process_gone(error) { Status::BAD_DEST_QPN } else { otherwise }
}
