//! Posts a txe's buffer one segment at a time. The subprotocols supply the headers.

use efa_core::internal::{HmemPolicy, Iovs, Stager};
use efa_core::{Domain, Error, Iov, Settings};
use efa_device::PostError;
use efa_device::internal::Port;

use crate::hmem::{self, Mover};
use crate::peer::Path;
use crate::pool::{Id, Pool};
use crate::tx::{Stage, Txe};
use crate::wire::Emit;
use crate::work_request::{Owner, PacketPoster, PostResult, Segment, StagedSegment, WorkRequest};

/// A txe, with all that is needed to post its next packet or RDMA request.
pub(crate) struct Segmenter<'a> {
    pub(crate) port: &'a mut Port,
    pub(crate) path: &'a Path,
    pub(crate) id: Id<Txe>,
    pub(crate) txe: &'a mut Txe,
    pub(crate) wrs: &'a mut Pool<WorkRequest>,
    pub(crate) settings: &'a Settings,
    pub(crate) domain: &'a Domain,
    pub(crate) hmem: HmemPolicy,
    pub(crate) mover: Mover,
    /// The most bytes that the next packet can carry, whatever its size.
    pub(crate) gather_limit: usize,
    /// The posted work request has taken the whole operation over, so the txe can be released.
    pub(crate) is_handed_over: bool,
}

impl Segmenter<'_> {
    /// Chooses what fills the next packet from `iovs`.
    #[inline]
    pub(crate) fn select_mover(&mut self, iovs: &[Iov]) -> Result<(), Error> {
        let no_adapter = match self.path.caps.finished_once_posted {
            true => Some("the peer is reached through shared memory"),
            false => self.txe.no_adapter(),
        };
        self.mover = Mover::select(self.hmem, iovs, true, no_adapter)?;
        if self.mover == Mover::Adapter {
            self.gather_limit = hmem::gather_limit(iovs, self.txe.sent);
        }
        Ok(())
    }

    /// Returns the txe's id for the peer to respond to, if the txe awaits a response.
    pub(crate) fn response_id(&self) -> Option<u32> {
        self.txe.awaits_response.then_some(self.id.to_wire())
    }

    /// Returns how many of `left` bytes go in a packet with this header.
    pub(crate) fn segment_len(&mut self, header: &impl Emit, left: usize) -> usize {
        let left = left.min(self.gather_limit);
        match PacketPoster::new(self.port, self.txe.peer, self.path).max_payload(header) {
            room if left <= room => left,
            // Segments that start on cache lines are faster to copy.
            room @ 1024.. => room & !63,
            room => room,
        }
    }

    /// Posts a packet with the next `len` bytes of the buffer. If more are left, the txe goes to `next`.
    pub(crate) fn post(&mut self, header: impl Emit + Copy, len: usize, next: Stage) -> PostResult {
        let (owner, txe) = (self.owner(len)?, &mut *self.txe);
        let (mut poster, offset) = (PacketPoster::new(self.port, txe.peer, self.path), txe.sent);
        if self.mover == Mover::Runtime {
            let stager = txe.stager.get_or_insert_with(|| Stager::construct(&txe.iovs).into());
            poster.post(header, StagedSegment { stager, offset, len }, owner, self.wrs)?;
        } else {
            let is_long = len > self.settings.max_memcpy_size && !txe.is_inject;
            let is_zero_copy =
                self.mover == Mover::Adapter || (is_long && !txe.iovs.may_be_on_gpu());
            poster.post(
                header,
                Segment { iovs: &txe.iovs, offset, len, is_zero_copy },
                owner,
                self.wrs,
            )?;
        }
        self.advance(owner, len, next);
        Ok(())
    }

    /// Returns the owner of a work request that carries the next `len` bytes.
    pub(crate) fn owner(&self, len: usize) -> Result<Owner, PostError> {
        let txe = &*self.txe;
        if txe.needs_only_one_wr(len) {
            Ok(Owner::Operation(txe.info, txe.op.is_ordered().then_some(txe.msg_id)))
        } else if txe.is_over_limit {
            Err(PostError::RouteFull)
        } else {
            Ok(Owner::Txe(self.id))
        }
    }

    /// Records that a work request with `len` bytes was posted.
    pub(crate) fn advance(&mut self, owner: Owner, len: usize, next: Stage) {
        let (txe, gets_cqe) = (&mut *self.txe, !self.path.caps.finished_once_posted);
        self.is_handed_over = gets_cqe && matches!(owner, Owner::Operation(..));
        txe.sent += len;
        txe.posted_wrs += u32::from(gets_cqe);
        txe.stage = if txe.sent == txe.len { Stage::Sent } else { next };
        if self.mover == Mover::Runtime && txe.sent == txe.len {
            txe.stager = None;
        }
    }
}
