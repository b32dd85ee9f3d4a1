//! Cuts a read or a write into RDMA requests, where that is possible.

use efa_core::internal::{Iovs, Pinned};
use efa_core::{Access, Fault};
use efa_device::PostError;

use super::Cut;
use crate::rdma::{Local, Rdma, Transfer};
use crate::request::Owner;
use crate::txe::{Op, Stage};
use crate::wire::{Features, RmaIovs};

impl Cut<'_> {
    /// Whether our adapter could do it by RDMA.
    pub(crate) fn suits_adapter(&self, ours: Features) -> bool {
        match self.txe.op {
            Op::Write(_) => self.path.caps.rdma_write && ours.contains(Features::RDMA_WRITE),
            Op::Read(..) => self.path.caps.rdma_read && ours.contains(Features::RDMA_READ),
            _ => false,
        }
    }

    /// Whether a write is to be copied, as one request.
    fn is_copied(&self, remote: &RmaIovs) -> bool {
        let is_reachable = matches!(self.txe.iovs[..], [only] if only.sge().is_some());
        matches!(self.txe.op, Op::Write(_))
            && remote.len() == 1
            && self.txe.len <= self.path.caps.packet_size
            && (self.txe.is_inject || !is_reachable)
    }

    /// Moves it to [`Stage::Rdma`] if both adapters can do it, and ours can reach its buffers.
    pub(crate) fn choose_rdma(&mut self, rdma: &Rdma) {
        let (txe, limit) = (&*self.txe, self.path.caps.max_rdma_size);
        let (remote, access, is_offered) = match txe.op {
            Op::Write(to) => (to, Access::empty(), rdma.immediate(txe.cq_data).is_some()),
            Op::Read(from, _) => (from, Access::LOCAL_WRITE, rdma.read),
            _ => return,
        };
        let is_copied = self.is_copied(&remote);
        let is_one = is_copied || (txe.iovs.len() == 1 && remote.len() == 1 && txe.len <= limit);
        // Requests finish in any order, so data that announces a write can go only with all of it.
        let must_be_one = txe.len == 0 || (txe.cq_data.is_some() && !txe.op.fetches());
        let is_possible = is_offered
            && remote.iter().all(|iov| iov.remote().is_some())
            && (is_copied || !txe.is_inject)
            && (is_one || !must_be_one);
        if is_possible && (is_copied || self.pin(access)) {
            (self.txe.stage, self.txe.awaits_answer, self.txe.offer) = (Stage::Rdma, false, None);
        }
    }

    /// Registers the ranges that have no descriptor.
    fn pin(&mut self, access: Access) -> bool {
        let bare = self.txe.iovs.iter().filter(|iov| iov.desc().lkey().is_none());
        let pins = bare.map(|&iov| Pinned::construct(self.domain, iov, access)).collect();
        self.txe.pins = match pins {
            Ok(pins) => pins,
            Err(error) => {
                tracing::debug!("using packets rather than RDMA: {error}");
                return false;
            }
        };
        let bare = self.txe.iovs.iter_mut().filter(|iov| iov.desc().lkey().is_none());
        bare.zip(&self.txe.pins).for_each(|(iov, pin)| *iov = pin.iov());
        true
    }

    /// As much as both sides' current ranges and the device allow.
    pub(super) fn rdma(&mut self, remote: &RmaIovs) -> Result<(), PostError> {
        let (txe, broken) = (&*self.txe, PostError::Failed(Fault::BAD_LOCAL_KEY));
        let there = remote.rest(txe.sent).or(remote.first().copied()).ok_or(broken)?;
        let immediate = txe.cq_data.map(|data| data as u32);
        let (local, len) = if self.is_copied(remote) {
            (Local::WriteCopy(&txe.iovs, immediate), txe.len)
        } else {
            let most = if txe.op.fetches() { self.settings.read_segment_size } else { usize::MAX };
            let len = (there.len as usize).min(self.path.caps.max_rdma_size).min(most);
            let here = txe.iovs.parts(txe.sent, len).next().or(txe.iovs.first().copied());
            let sge = here.and_then(|iov| iov.sge()).ok_or(broken)?;
            let local = if txe.op.fetches() {
                Local::ReadInto(sge)
            } else {
                Local::WriteFrom(sge, immediate)
            };
            (local, sge.size() as usize)
        };
        let (peer, route, owner) = (txe.peer, &self.path.route, Owner::Txe(self.id));
        let remote = there.remote().ok_or(broken)?;
        let transfer = Transfer { peer, route, local, remote, owner, requests: self.requests };
        self.port.net(route).ok_or(PostError::Failed(Fault::BAD_ROUTE))?.accept(transfer)?;
        self.txe.note_posted(len, true, Stage::Rdma);
        Ok(())
    }
}
