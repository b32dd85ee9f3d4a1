//! The caller's writes and reads.

use std::hint::cold_path;

use efa_core::internal::Iovs;
use efa_core::{Error, Flags, Iov, Msg, RmaIov};
use efa_device::Qp;
use efa_device::internal::{Port, QpVisitor};

use super::Engine;
use crate::Subprotocol;
use crate::inflow::Inflow;
use crate::rdma::{Local, Transfer};
use crate::request::Owner;
use crate::txe::{Op, Report};
use crate::whole::Whole;
use crate::wire::{PlainWrite, RmaIovs};

const WRITE: Flags = Flags::RMA.union(Flags::WRITE);
const READ: Flags = Flags::RMA.union(Flags::READ);

impl Engine {
    #[inline(always)]
    pub(crate) fn write(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        to: &[RmaIov],
        msg: Msg,
        context: usize,
    ) -> Result<(), Error> {
        let (&[iov], &[to]) = (iovs, to) else {
            return self.write_any(port, iovs, to, &{ msg }, context);
        };
        if self.write_at_once::<true>(port, iov, to, msg, context).is_none() {
            cold_path();
            return self.write_any(port, &[iov], &[to], &{ msg }, context);
        }
        self.end_short_post(port, msg.flags);
        Ok(())
    }

    /// The usual write: one RDMA request or one packet, to a peer with nothing queued. It needs no
    /// txe. With `None` nothing has changed. See [`Whole::post`] for the short way.
    #[inline(always)]
    fn write_at_once<const IS_SHORT: bool>(
        &mut self,
        port: &mut Port,
        iov: Iov,
        target: RmaIov,
        msg: Msg,
        context: usize,
    ) -> Option<()> {
        let (len, is_inject) = (iov.size(), msg.flags.contains(Flags::INJECT));
        let id = self.peers.cached(msg.to).filter(|_| target.len == len as u64)?;
        let peer = &self.peers[id];
        let (path, report) = (peer.free_path()?, Report::new(WRITE, &msg, context));
        if path.caps.rdma_write
            && let Some(immediate) = peer.rdma.immediate(msg.data)
        {
            let (iovs, route, owner) = (&[iov], &path.route, Owner::Whole(report, None));
            let local = match iov.sge() {
                Some(sge) if !is_inject => Local::WriteFrom(sge, immediate),
                _ if IS_SHORT || (is_inject && len > self.inject_size) => return None,
                _ => Local::WriteCopy(iovs, immediate),
            };
            let (remote, requests) = (target.remote()?, &mut self.requests);
            let transfer = Transfer { peer: id, route, local, remote, owner, requests };
            if IS_SHORT {
                let qp = port.adapter(route)?;
                transfer.visit(qp).ok()?;
                if !msg.flags.contains(Flags::MORE) {
                    qp.flush();
                }
            } else {
                port.net(route)?.accept(transfer).ok()?;
            }
            self.traffic.sent.note(Subprotocol::RdmaWrite, len);
            return Some(());
        }
        // On one host the general path tries direct access first.
        if msg.flags.contains(Flags::DELIVERY_COMPLETE)
            || path.caps.finished_once_posted
            || (path.caps.rdma_write && !peer.rdma.is_agreed)
            || (path.confirms_writes(&peer.rdma) && report.is_observed(&self.completions))
        {
            return None;
        }
        let may_lend = self.may_lend::<IS_SHORT>(iov, msg.flags)?;
        let header = PlainWrite { target, cq_data: msg.data };
        let whole = Whole { peer: id, path, header, iov, may_lend, report, msg_id: None };
        whole.post::<IS_SHORT>(port, msg.flags, &mut self.requests, &mut self.completions)?;
        self.traffic.sent.note(Subprotocol::EmulatedWrite, len);
        Some(())
    }

    #[inline(never)]
    fn write_any(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        to: &[RmaIov],
        msg: &Msg,
        context: usize,
    ) -> Result<(), Error> {
        let result = match (iovs, to) {
            (&[iov], &[to])
                if self.write_at_once::<false>(port, iov, to, *msg, context).is_some() =>
            {
                Ok(())
            }
            _ => remote(to, iovs.total()).and_then(|to| {
                self.queue(port, iovs, Op::Write(to), msg, Report::new(WRITE, msg, context))
            }),
        };
        self.end_post(port, msg.flags, result)
    }

    #[inline(always)]
    pub(crate) fn read(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        from: &[RmaIov],
        msg: Msg,
        context: usize,
    ) -> Result<(), Error> {
        let report = Report::new(READ, &msg, context);
        let result = match (iovs, from) {
            (&[iov], &[from]) if self.read_at_once(port, iov, from, msg, report).is_some() => {
                Ok(())
            }
            _ => self.queue_read(port, iovs, from, &{ msg }, report),
        };
        self.end_post(port, msg.flags, result)
    }

    /// A read that is one RDMA request needs no txe either.
    #[inline(always)]
    fn read_at_once(
        &mut self,
        port: &mut Port,
        iov: Iov,
        source: RmaIov,
        msg: Msg,
        report: Report,
    ) -> Option<()> {
        let peer = self.peers.cached(msg.to).filter(|_| source.len == iov.size() as u64)?;
        let route = &self.peers[peer].free_path().filter(|_| self.peers[peer].rdma.read)?.route;
        let (local, remote) = (Local::ReadInto(iov.sge()?), source.remote()?);
        let (owner, requests) = (Owner::Whole(report, None), &mut self.requests);
        port.net(route)?.accept(Transfer { peer, route, local, remote, owner, requests }).ok()?;
        self.traffic.sent.note(Subprotocol::RdmaRead, iov.size());
        Some(())
    }

    #[inline(never)]
    fn queue_read(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        from: &[RmaIov],
        msg: &Msg,
        report: Report,
    ) -> Result<(), Error> {
        let op = Op::Read(remote(from, iovs.total())?, Inflow::new(iovs.total(), 0, 0));
        self.queue(port, iovs, op, msg, report)
    }
}

/// The peer's side of an operation on `len` bytes.
#[inline]
pub(super) fn remote(iovs: &[RmaIov], len: usize) -> Result<RmaIovs, Error> {
    let list = RmaIovs::new(iovs.iter().copied()).filter(|list| !list.is_empty());
    let list =
        list.ok_or_else(|| Error::invalid("an operation names one to four ranges of its peer"))?;
    if list.size() != Some(len) {
        let there = RmaIov::total(iovs);
        return Err(Error::invalid(format!(
            "the local ranges have {len} bytes, and the remote ones {there}"
        )));
    }
    Ok(list)
}
