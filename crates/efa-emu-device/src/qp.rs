//! A queue pair: its state, and where its completions go.

mod recv_queue;
mod send_queue;
mod state;

use std::rc::Rc;

use rustix::io::Errno;

pub use self::recv_queue::Receive;
use self::recv_queue::RecvQueue;
use self::send_queue::SendQueue;
use crate::adapter::Pd;
use crate::admin::{QpAttr, QpInfo, QpValues};
use crate::client::Client;
use crate::cntr::{Cntr, CntrOp};
use crate::context::Context;
use crate::cq::Cq;
use crate::cqe::{Arrival, Cqe, Status};
use crate::network::{Backlog, Request};
use crate::wqe::{OP_READ, OP_SEND, OP_WRITE, RawWqe};
use crate::{Result, ensure, limits};

/// The service level that `FI_TC_LOW_LATENCY` asks for.
const LOW_LATENCY: u8 = 8;

pub struct Qp {
    pub qpn: u16,
    pub attr: QpAttr,
    pub values: QpValues,
    pub client: Rc<Client>,
    /// Lives as long as the queue pair can receive, so that a request under way sees a reset.
    pub connection: Option<Rc<()>>,
    /// The requests that have been read from the send queue and have no CQE yet.
    pub backlog: Backlog,
    sq: SendQueue,
    rq: RecvQueue,
    send_cq: Rc<Cq>,
    recv_cq: Rc<Cq>,
    cntrs: [Option<Rc<Cntr>>; CntrOp::COUNT],
    _pd: Pd,
}

impl Qp {
    pub fn construct(
        context: &Context,
        qpn: u16,
        attr: QpAttr,
        pd: Pd,
        [send_cq, recv_cq]: [Rc<Cq>; 2],
    ) -> Result<Self> {
        let (client, spec) = (context.client.clone(), &context.client.attr.spec);
        let is_supported = (spec.unsolicited_write_recv || !attr.unsolicited_write_recv)
            && (spec.req_id_64 || !attr.req_id_64);
        ensure(is_supported, Errno::OPNOTSUPP)?;
        let is_within_limits = attr.max_send_sge <= limits::SQ_SGE.into()
            && attr.max_recv_sge <= limits::RQ_SGE.into()
            && attr.max_inline_data <= spec.inline_size_ex.into()
            && [0, LOW_LATENCY].contains(&attr.service_level);
        ensure(is_within_limits, Errno::INVAL)?;
        let (sq, rq) =
            (SendQueue::construct(context, &attr)?, RecvQueue::construct(context, &attr)?);
        client.stats.borrow_mut().low_latency_qps += u64::from(attr.service_level == LOW_LATENCY);
        Ok(Self {
            qpn,
            attr,
            values: QpValues { rnr_retry: state::RNR_FOREVER, ..QpValues::default() },
            client,
            connection: None,
            backlog: Backlog::default(),
            sq,
            rq,
            send_cq,
            recv_cq,
            cntrs: Default::default(),
            _pd: pd,
        })
    }

    pub fn info(&self) -> QpInfo {
        QpInfo {
            handle: self.qpn.into(),
            sq_offset: self.sq.ring.offset,
            sq_doorbell_offset: self.sq.doorbell.offset,
            rq_offset: self.rq.ring.offset,
            rq_len: self.rq.ring.len(),
            rq_doorbell_offset: self.rq.doorbell.offset,
            send_sub_cq: self.send_cq.sub_cq(self.qpn, false),
            recv_sub_cq: self.recv_cq.sub_cq(self.qpn, true),
        }
    }

    /// Lets `cntr` count the operations in the mask `ops`.
    pub fn attach(&mut self, cntr: &Rc<Cntr>, ops: u32) -> Result<()> {
        ensure(self.values.state <= state::INIT && ops != 0, Errno::INVAL)?;
        ensure(ops >> CntrOp::COUNT == 0, Errno::OPNOTSUPP)?;
        let wanted = (0..CntrOp::COUNT).filter(|op| ops >> op & 1 != 0);
        ensure(wanted.clone().all(|op| self.cntrs[op].is_none()), Errno::BUSY)?;
        wanted.for_each(|op| self.cntrs[op] = Some(cntr.clone()));
        Ok(())
    }

    pub fn count(&self, op: CntrOp, status: Option<Status>) {
        if let Some(cntr) = &self.cntrs[op as usize] {
            cntr.add(status.is_some(), 1);
        }
    }

    /// Reads both doorbells, and takes the new WQEs of the send queue. Returns whether there were
    /// any.
    pub fn fetch(&mut self) -> bool {
        self.client.stats.borrow_mut().receives_posted += self.rq.read_doorbell();
        let count = self.sq.announced();
        self.client.stats.borrow_mut().doorbells += u64::from(count > 0);
        for _ in 0..count {
            let (raw, checked) = self.sq.pop(&self.attr);
            match (self.values.state, checked) {
                (state::ERR, _) => self.complete_send(&raw, Some(Status::FLUSHED)),
                (state::RTS, Ok(wqe)) => self.backlog.push(Request::new(wqe), &self.client),
                (_, checked) => {
                    self.fail("a WQE", checked.err().unwrap_or("the state is not RTS"));
                    self.complete_send(&raw, Some(Status::QP_INTERNAL));
                }
            }
        }
        if self.values.state == state::ERR {
            self.flush();
        }
        count > 0
    }

    pub fn has_receive(&mut self) -> bool {
        self.client.stats.borrow_mut().receives_posted += self.rq.read_doorbell();
        !self.rq.is_empty()
    }

    /// Takes the next receive. One that is malformed has a status.
    pub fn take_receive(&mut self) -> (Receive, Option<Status>) {
        let (receive, checked) = self.rq.pop(&self.attr);
        let status = checked.inspect_err(|why| self.fail("a receive", why)).err();
        (receive, status.map(|_| Status::QP_INTERNAL))
    }

    pub fn complete_send(&mut self, wqe: &RawWqe, status: Option<Status>) {
        self.finish_send(wqe, status);
        let cqe = Cqe { req_id: wqe.req_id(), status, op_type: wqe.op_type(), arrival: None };
        self.send_cq.push(self.qpn, cqe);
    }

    /// Counts a request and frees its place in the send queue, without a CQE.
    pub fn finish_send(&mut self, wqe: &RawWqe, status: Option<Status>) {
        self.sq.outstanding -= 1;
        let op = match wqe.op_type() {
            OP_READ => CntrOp::Read,
            OP_WRITE => CntrOp::Write,
            _ => CntrOp::Send,
        };
        self.count(op, status);
    }

    pub fn complete_recv(&self, cqe: Cqe) {
        // A write was counted when its data was stored.
        if cqe.op_type == OP_SEND {
            self.count(CntrOp::Recv, cqe.status);
        }
        self.recv_cq.push(self.qpn, cqe);
    }

    fn fail(&mut self, what: &str, why: &str) {
        let qpn = self.qpn;
        self.client.report(format_args!("queue pair {qpn} fails on {what}: {why}"));
        self.enter(state::ERR);
    }

    fn flush(&mut self) {
        for (wqe, status) in self.backlog.flush() {
            self.complete_send(wqe.raw(), status);
        }
        while !self.rq.is_empty() {
            let (req_id, status) = (self.rq.pop(&self.attr).0.req_id.into(), Some(Status::FLUSHED));
            let arrival = Some(Arrival::default());
            self.complete_recv(Cqe { req_id, status, op_type: OP_SEND, arrival });
        }
    }
}
