//! The transmit entry: an operation that is queued, takes several work requests, or awaits its peer.

use efa_core::internal::{IovList, Iovs, Pinned, Stager, TransferKey};
use efa_core::{Atomic, Desc, Error, Flags, Iov, Msg};
use smallvec::SmallVec;

use crate::Subprotocol;
use crate::peer::PeerId;
use crate::proto::long_read::ReadSource;
use crate::reassembly::Reassembly;
use crate::wire::{Accessed, RmaIovArray, RmaIovs};
use crate::work_request::CompletionInfo;

/// The operands or the results of an atomic. One element of each needs no allocation.
pub(crate) type AtomicBytes = SmallVec<[u8; 16]>;

/// What a txe does with its buffer.
#[derive(Debug)]
pub(crate) enum Op {
    /// Sends the buffer as a message with this tag.
    Send(Option<u64>),
    /// Writes the buffer to these ranges of the peer.
    Write(RmaIovs),
    /// Fills the buffer from these ranges of the peer.
    Read(RmaIovs, Reassembly),
    /// Fills the buffer with the old values, if it `fetches`. `request` holds the target and the
    /// operands, unless the fast path has already posted them.
    Atomic { atomic: Atomic, fetches: bool, request: Option<(RmaIovs, AtomicBytes)> },
    /// Tells a peer on this host about a read or a write that is done. There is no buffer.
    Accessed(Accessed),
    /// Responds to a peer's emulated read of these local ranges. There is no buffer.
    ReadResponse(RmaIovs),
}

impl Op {
    /// Whether the buffer is the caller's again on return. An atomic has copied its operands.
    pub(crate) fn is_inject(&self, msg: &Msg) -> bool {
        msg.flags.contains(Flags::INJECT) && matches!(self, Self::Send(_) | Self::Write(_))
    }

    /// Whether the operation takes a `msg_id`.
    pub(crate) fn is_ordered(&self) -> bool {
        matches!(self, Self::Send(_) | Self::Atomic { .. })
    }

    /// Whether the peer responds with data.
    pub(crate) fn fetches(&self) -> bool {
        matches!(self, Self::Read(..) | Self::Atomic { fetches: true, .. })
    }
}

/// How far a txe has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// Nothing is posted, so the txe has no `msg_id` and no subprotocol yet.
    New,
    /// Some of the REQ packets of a medium message or a runt are posted.
    Partial,
    /// A READ_NACK has come, so the transfer starts again as long-CTS.
    Nacked,
    AwaitingCts,
    /// A CTS allows the bytes before `until` to be sent.
    Granted {
        until: usize,
    },
    /// The device moves the data by RDMA, and not all work requests are posted.
    Rdma,
    /// All packets or work requests are posted.
    Sent,
}

/// A transmit entry.
#[derive(Debug)]
pub(crate) struct Txe {
    pub(crate) peer: PeerId,
    pub(crate) iovs: IovList,
    pub(crate) len: usize,
    pub(crate) op: Op,
    pub(crate) cq_data: Option<u64>,
    pub(crate) info: CompletionInfo,
    pub(crate) stage: Stage,
    pub(crate) msg_id: u32,
    /// How many bytes are posted.
    pub(crate) sent: usize,
    /// How many work requests the device holds. The buffer is in use until there are none.
    pub(crate) posted_wrs: u32,
    /// The peer's id for the transfer, from its first CTS.
    pub(crate) recv_id: Option<u32>,
    /// At least one packet has reached the peer.
    pub(crate) has_arrived: bool,
    /// A RECEIPT, or the data that the operation fetches, is still to come.
    pub(crate) awaits_response: bool,
    pub(crate) awaits_eor: bool,
    /// The peer has read the buffer, and the CONFIRM is not yet posted.
    pub(crate) owes_confirm: bool,
    /// The buffer as the peer reads it, in a long-read transfer.
    pub(crate) read_source: Option<Box<ReadSource>>,
    /// The key with which a receiver on this host may copy the buffer.
    pub(crate) transfer_key: Option<TransferKey>,
    /// The registrations that were made for this operation's RDMA requests.
    pub(crate) registrations: Vec<Pinned>,
    /// The RDMA write goes from a copy in a device buffer.
    pub(crate) writes_from_copy: bool,
    pub(crate) is_inject: bool,
    pub(crate) is_high_pps: bool,
    /// The transmit queue was full. The operation is accepted only if it can be posted at once as
    /// one work request, which then needs no txe.
    pub(crate) is_over_limit: bool,
    /// The payload of an inject that has to wait. `iovs` then points here.
    pub(crate) inject_copy: Vec<u8>,
    /// Present while the accelerator's runtime copies to or from the buffer.
    pub(crate) stager: Option<Box<Stager>>,
    /// How many local reads into the buffer are queued or posted.
    pub(crate) local_reads: u32,
    /// A copy into a read's buffer has failed. The rest of the data is still accepted.
    pub(crate) copy_failed: bool,
    pub(crate) error: Option<Error>,
    /// The operation failed locally, and the peer may be waiting for the rest of it.
    pub(crate) is_aborted: bool,
}

impl Txe {
    #[inline]
    pub(crate) fn construct(
        peer: PeerId,
        iovs: &[Iov],
        op: Op,
        msg: &Msg,
        info: CompletionInfo,
    ) -> Self {
        Self {
            peer,
            iovs: IovList::from_slice(iovs),
            len: iovs.total(),
            awaits_response: op.fetches() || msg.flags.contains(Flags::DELIVERY_COMPLETE),
            is_inject: op.is_inject(msg),
            is_high_pps: msg.flags.contains(Flags::HIGH_PPS),
            op,
            cq_data: msg.data,
            info,
            stage: Stage::New,
            msg_id: 0,
            sent: 0,
            posted_wrs: 0,
            recv_id: None,
            has_arrived: false,
            awaits_eor: false,
            owes_confirm: false,
            read_source: None,
            transfer_key: None,
            registrations: Vec::new(),
            writes_from_copy: false,
            is_over_limit: false,
            inject_copy: Vec::new(),
            stager: None,
            local_reads: 0,
            copy_failed: false,
            error: None,
            is_aborted: false,
        }
    }

    /// Copies an inject's payload into the txe, so that it can wait.
    #[cold]
    #[allow(unsafe_code)]
    pub(crate) fn copy_payload(&mut self) -> Result<(), Error> {
        self.inject_copy = vec![0; self.len];
        self.iovs
            .copy_out(0, self.len, &mut self.inject_copy.as_mut_slice().into())
            .or(Err(Error::Copy))?;
        // SAFETY: the bytes are on the heap and never change, and a txe with a copy is released only
        // after its work requests have completed (see `needs_only_one_wr`).
        let iov = unsafe { Iov::new(self.inject_copy.as_ptr(), self.len, Desc::NEVER_CACHED) };
        (self.iovs, self.is_inject) = (IovList::from_slice(&[iov]), false);
        Ok(())
    }

    /// Returns the subprotocol and the length to count, right after the first post.
    pub(crate) fn volume(&self, is_rdma: bool) -> (Subprotocol, usize) {
        let subprotocol = match (&self.op, self.stage) {
            (Op::Send(_), _) if self.read_source.is_some() => Subprotocol::LongRead,
            (Op::Send(_), Stage::AwaitingCts) => Subprotocol::LongCts,
            (Op::Send(_), Stage::Partial) => Subprotocol::Medium,
            (Op::Send(_), _) => Subprotocol::Eager,
            (Op::Write(_), _) if is_rdma => Subprotocol::RdmaWrite,
            (Op::Write(_) | Op::Accessed(_), _) => Subprotocol::EmulatedWrite,
            (Op::Read(..), _) if is_rdma => Subprotocol::RdmaRead,
            (Op::Read(..) | Op::ReadResponse(_), _) => Subprotocol::EmulatedRead,
            (Op::Atomic { request, .. }, _) => {
                let len = request.as_ref().and_then(|(target, _)| target.size());
                return (Subprotocol::Atomic, len.unwrap_or(self.len));
            }
        };
        (subprotocol, self.len)
    }

    /// Returns why the adapter cannot access the buffer for this operation, if that is so.
    pub(crate) fn no_adapter(&self) -> Option<&'static str> {
        self.is_inject.then_some("it is an inject")
    }

    pub(crate) fn is_response(&self) -> bool {
        matches!(self.op, Op::ReadResponse(_))
    }

    /// Whether the txe may stay queued unposted. An inject's buffer is the caller's again on return.
    pub(crate) fn can_wait(&self) -> bool {
        !self.is_inject && !self.is_over_limit
    }

    /// Whether nothing of the operation has gone to the device.
    pub(crate) fn is_unposted(&self) -> bool {
        matches!(self.stage, Stage::New | Stage::Rdma) && self.sent == 0
    }

    /// Whether a first work request with `len` bytes leaves nothing for the txe to hold or await.
    pub(crate) fn needs_only_one_wr(&self, len: usize) -> bool {
        self.is_unposted()
            && len == self.len
            && !self.awaits_response
            && self.read_source.is_none()
            && self.registrations.is_empty()
            && self.inject_copy.is_empty()
    }

    /// Whether the operation cannot succeed without more packets from, or to, the peer.
    pub(crate) fn needs_peer(&self) -> bool {
        self.stage != Stage::Sent || self.awaits_response || self.awaits_eor || self.owes_confirm
    }

    /// Whether the peer can read the buffer under a key that cannot be revoked for this operation.
    pub(crate) fn is_exposed(&self) -> bool {
        self.stage == Stage::Sent
            && self.awaits_eor
            && self.read_source.as_ref().is_some_and(|source| source.confirms)
    }
}
