//! The lives of completion queues and queue pairs.

use std::os::fd::AsRawFd;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;

use super::{Change, Cq, CqAttr, Nic, Qp, QpAttr};
use crate::firmware::Firmware;
use crate::shared::Phase;
use crate::work::QpId;
use crate::{Result, cannot, limits};
use efa_ibv::sys::{IBV_QPS_ERR, IBV_QPS_RESET};

impl Nic {
    pub fn cq_alloc(&mut self, attr: CqAttr) -> Result<usize> {
        if self.cqs.iter().filter(|(_, cq)| cq.attr.adapter == attr.adapter).count() == limits::CQ {
            return Err(Errno::NOMEM);
        }
        let token = self.next_key(self.cqs.vacant_key());
        Ok(self.cqs.insert(Cq::construct(attr, token)))
    }

    pub fn cq_release(&mut self, cq: usize) -> Result<()> {
        if self.qps.iter().any(|(_, qp)| qp.attr.send_cq == cq || qp.attr.recv_cq == cq) {
            return Err(Errno::BUSY);
        }
        self.tables.disarm(cq);
        self.cqs.remove(cq);
        Ok(())
    }

    /// Asks for an event at the next completion. Those that are there already raise none.
    pub fn cq_arm(&mut self, cq: usize) {
        if self.cqs[cq].attr.channel.is_some() {
            self.tables.arm(cq, self.cqs[cq].token);
        }
    }

    /// The handle of the queue that an event is for, unless that has been destroyed.
    pub fn cq_find(&self, token: u32) -> Option<usize> {
        let cq = self.cqs.get(token as usize % limits::MR).filter(|cq| cq.token == token)?;
        Some(cq.attr.handle)
    }

    /// The queue pair and its number.
    pub fn qp_alloc(&mut self, attr: QpAttr) -> Result<(QpId, u16)> {
        let id = QpId { index: self.qps.vacant_key() as u32, serial: self.next_serial() };
        let qp = Qp::construct(id, attr, &self.options.world)?;
        let firmware = self
            .firmware
            .take()
            .map_or_else(|| Firmware::open(self.tables, self.options.ptracer), Ok);
        let firmware = self.firmware.insert(firmware.map_err(|e| cannot("start a thread", e))?);
        firmware.watch(&qp.listener).map_err(|error| cannot("watch a socket", error))?;

        let cq = &mut self.cqs[attr.recv_cq];
        qp.inbox.tables_fd.store(self.tables_fd.as_raw_fd(), Relaxed);
        qp.inbox
            .channel_fd
            .store(cq.attr.channel.as_ref().map_or(-1, |fd| fd.as_raw_fd()), Relaxed);
        let qpn = qp.source.qpn;
        cq.receivers.push(self.qps.insert(qp));
        Ok((id, qpn))
    }

    pub fn qp_release(&mut self, id: QpId) {
        self.land_all();
        self.backlog.retain(|(qp, ..), _| *qp != id.index);
        let mut qp = self.qps.remove(id.index as usize);
        qp.inbox.enter(Phase::Closed, self.pid);
        let cq = &mut self.cqs[qp.attr.recv_cq];
        cq.receivers.retain(|&index| index != id.index as usize);
        qp.abandon(self.pid, |completion| cq.push(completion));
        self.firmware.iter().for_each(|firmware| firmware.unwatch(&qp.listener));
        if self.qps.is_empty() {
            self.wire.forget();
        }
    }

    pub fn qp_query(&mut self, id: QpId) -> Change {
        self.qp(id).current
    }

    pub fn qp_modify(&mut self, id: QpId, to: Change) {
        self.land_all();
        self.qps[id.index as usize].change(to, self.pid);
        if matches!(to.state, IBV_QPS_RESET | IBV_QPS_ERR) {
            self.flush(id, to.state == IBV_QPS_ERR);
        }
    }

    /// Initiators connect only to learn who listens.
    pub fn turn_away_callers(&self) -> std::io::Result<()> {
        for (_, qp) in &self.qps {
            while qp.listener.accept()?.is_some() {}
        }
        Ok(())
    }
}
