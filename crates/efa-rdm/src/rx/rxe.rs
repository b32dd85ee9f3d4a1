//! The receive entry: an unexpected message, or a message or a write of more than one packet.

use efa_core::internal::{Iovs, Stager};
use efa_core::{Error, Fault, FiAddr, Iov};
use efa_device::Reader;

use crate::base_ep::BaseEp;
use crate::hmem::Scatter;
use crate::hmem::local_read::Waiter;
use crate::matching::{Envelope, Recv};
use crate::peer::PeerId;
use crate::pke_pool::{PkeList, PkePool};
use crate::pool::Id;
use crate::proto::local_copy::LocalCopy;
use crate::proto::long_read::RdmaRead;
use crate::reassembly::Reassembly;
use crate::wire::RmaIovs;

/// Where the bytes of an incoming transfer go.
#[derive(Debug)]
pub(crate) enum Dest {
    /// No receive has matched the message yet.
    Unexpected,
    Recv(Recv),
    /// The transfer is a write to these ranges. Their keys are checked again for each packet.
    Mr(RmaIovs),
    /// The transfer is a write whose region has closed. The bytes already granted are dropped.
    ClosedMr,
}

/// A receive entry.
#[derive(Debug)]
pub(crate) struct Rxe {
    pub(crate) peer: PeerId,
    pub(crate) msg_id: u32,
    pub(crate) wants_receipt: bool,
    pub(crate) tag: Option<u64>,
    pub(crate) cq_data: Option<u64>,
    pub(crate) reassembly: Reassembly,
    /// The segments that arrived before the message was matched.
    pub(crate) buffered: PkeList,
    pub(crate) dest: Dest,
    /// Present while part of a long-read transfer is still to be read from the sender.
    pub(crate) rdma_read: Option<Box<RdmaRead>>,
    /// Present while a message from this host may be copied from its sender's buffer.
    pub(crate) local_copy: Option<Box<LocalCopy>>,
    /// Present while the message is claimed.
    pub(crate) claim_token: Option<u64>,
    /// Present while the accelerator's runtime copies to the destination.
    pub(crate) stager: Option<Box<Stager>>,
    /// How many local reads into the destination are queued or posted.
    pub(crate) local_reads: u32,
    /// A copy to the destination has failed. The rest is still accepted, so that the sender finishes.
    pub(crate) copy_failed: bool,
    pub(crate) error: Option<Error>,
}

impl Rxe {
    #[inline]
    pub(crate) fn construct(peer: PeerId, reassembly: Reassembly, cq_data: Option<u64>) -> Self {
        Self {
            peer,
            msg_id: 0,
            wants_receipt: false,
            tag: None,
            cq_data,
            reassembly,
            buffered: PkeList::default(),
            dest: Dest::Unexpected,
            rdma_read: None,
            local_copy: None,
            claim_token: None,
            stager: None,
            local_reads: 0,
            copy_failed: false,
            error: None,
        }
    }

    /// Stores a segment at the destination, if there is one and nothing has failed.
    #[inline]
    pub(super) fn store(
        &mut self,
        ep: &mut BaseEp,
        id: Id<Self>,
        offset: usize,
        payload: Reader<'_>,
    ) {
        let Self { peer, stager, local_reads, .. } = self;
        let mut scatter = Scatter { peer: *peer, waiter: Waiter::Rxe(id), stager, local_reads };
        let result = match &self.dest {
            _ if self.copy_failed || self.error.is_some() => Ok(()),
            Dest::Recv(recv) => scatter.store(ep, &recv.iovs, offset, payload),
            Dest::Mr(target) => scatter.store_for_peer(ep, target, offset, payload),
            Dest::Unexpected | Dest::ClosedMr => Ok(()),
        };
        self.record(result);
    }

    /// Records the result of a copy to the destination.
    #[inline]
    pub(super) fn record(&mut self, result: Result<(), Fault>) {
        match result {
            Ok(()) => {}
            Err(Fault::BAD_REMOTE_KEY) => self.dest = Dest::ClosedMr,
            Err(_) => self.copy_failed = true,
        }
    }

    /// Moves the buffered segments into `iovs`, which are host memory.
    #[inline(always)]
    pub(crate) fn store_buffered(&mut self, iovs: &[Iov], pkes: &mut PkePool) {
        // A copy into host memory cannot fail.
        pkes.release(std::mem::take(&mut self.buffered), |offset, bytes| {
            _ = iovs.copy_in(offset, bytes)
        });
    }

    /// Whether the transfer cannot succeed without more from its peer. Even an empty long-read
    /// transfer ends with an EOR.
    pub(crate) fn needs_peer(&self) -> bool {
        !self.reassembly.is_complete() || self.rdma_read.is_some()
    }

    /// Whether the transfer needs more from its peer, and has not failed.
    pub(crate) fn awaits_peer(&self) -> bool {
        self.needs_peer() && self.error.is_none()
    }

    pub(crate) fn envelope(&self, source: FiAddr) -> Envelope {
        Envelope {
            len: self.reassembly.len,
            tag: self.tag,
            data: self.cq_data,
            source: source.known(),
        }
    }
}
