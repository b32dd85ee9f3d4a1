//! An operation that was not finished once posted.

use efa_core::internal::{Completions, IovList, Iovs, Pinned};
use efa_core::{Atomic, Desc, Error, Flags, Iov, Msg};
use smallvec::SmallVec;

use crate::Subprotocol;
use crate::fetch::Offer;
use crate::inflow::Inflow;
use crate::lane::Piece;
use crate::msg::kind_flag;
use crate::peer::{BadNews, Initiator, PeerId};
use crate::pool::Id;
use crate::wire::{Accessed, Features, PeerError, RmaIovs, Runt, Transfer, WriteTransfer};

/// The operands or the results of an atomic. One element of each needs no allocation.
pub(crate) type Bytes = SmallVec<[u8; 16]>;

/// What the C provider asks for, and ignores.
const CREDIT_REQUEST: u32 = 32;

/// What an operation's completion needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    pub(crate) context: usize,
    pub(crate) flags: Flags,
}

impl Report {
    /// For what has no completion.
    pub(crate) const NONE: Self = Self { context: 0, flags: Flags::empty() };

    /// `kind` is what the completion says that it was.
    #[inline(always)]
    pub(crate) fn new(kind: Flags, msg: &Msg, context: usize) -> Self {
        Self { context, flags: kind | msg.flags & (Flags::COMPLETION | Flags::QUIET) }
    }

    #[inline(always)]
    pub(crate) fn of_send(msg: &Msg, context: usize) -> Self {
        Self::new(Flags::SEND | kind_flag(msg.tag), msg, context)
    }

    /// Whether the caller would hear nothing of its success, and so takes it for done.
    #[inline(always)]
    pub(crate) fn is_unreported(self) -> bool {
        !self.flags.is_signaled()
    }

    /// Whether a completion or a counter shows when it has ended.
    #[inline(always)]
    pub(crate) fn is_observed(self, completions: &Completions) -> bool {
        self.flags.contains(Flags::COMPLETION) || completions.has_cntr(self.flags)
    }

    /// Reports how it ended, unless it is a success that nobody asked to hear of.
    #[inline(always)]
    pub(crate) fn complete(self, error: Option<Error>, to: &mut Completions) {
        to.finish_op(self.context, self.flags, error);
    }
}

/// What a txe does with its ranges.
#[derive(Debug)]
pub(crate) enum Op {
    /// Sends them, with this tag.
    Send(Option<u64>),
    /// Writes them there.
    Write(RmaIovs),
    /// Fills them from there.
    Read(RmaIovs, Inflow),
    /// Fills them with the old values, if it `fetches`. Its target and operands are here unless
    /// its packet went at once.
    Atomic { atomic: Atomic, fetches: bool, request: Option<(RmaIovs, Bytes)> },
    /// It has none, and tells a peer on this host of a read or a write that is done.
    Announce(Accessed),
    /// It has none, and answers a peer's read of these ranges of ours.
    Response(RmaIovs),
}

impl Op {
    /// Whether its buffer is the caller's again on return. An atomic has copied its operands.
    pub(crate) fn is_inject(&self, msg: &Msg) -> bool {
        msg.flags.contains(Flags::INJECT) && matches!(self, Self::Send(_) | Self::Write(_))
    }

    /// Whether it takes a `msg_id`.
    pub(crate) fn is_ordered(&self) -> bool {
        matches!(self, Self::Send(_) | Self::Atomic { .. })
    }

    /// Whether bytes come back, rather than at most a receipt.
    pub(crate) fn fetches(&self) -> bool {
        matches!(self, Self::Read(..) | Self::Atomic { fetches: true, .. })
    }
}

/// How far an operation has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Stage {
    /// No packet is posted, so it has no `msg_id` and no subprotocol yet.
    New,
    /// Some of the request packets of a medium message or a runt are posted.
    Partial,
    /// The receiver cannot fetch it, so it starts again as long-CTS.
    Nacked,
    /// It waits for a CTS.
    AwaitingCts,
    /// It may send up to byte `until`.
    Granted { until: usize },
    /// The device moves it by RDMA, and not all its requests are posted.
    Rdma,
    /// All its packets or requests are posted.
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
    pub(crate) report: Report,
    pub(crate) stage: Stage,
    pub(crate) msg_id: u32,
    /// How many bytes are posted.
    pub(crate) sent: usize,
    /// How many of its packets the device still has. The buffer is not the caller's until none.
    pub(crate) requests: u32,
    /// The peer's name for it, once it has granted bytes.
    pub(crate) recv_id: Option<u32>,
    /// A packet of it has reached the peer.
    pub(crate) has_arrived: bool,
    /// It waits for a receipt, or for the bytes that it fetches.
    pub(crate) awaits_answer: bool,
    pub(crate) awaits_eor: bool,
    /// Its buffer has been read, and its CONFIRM is not yet posted.
    pub(crate) owes_confirm: bool,
    pub(crate) offer: Option<Box<Offer>>,
    /// What was registered for its RDMA.
    pub(crate) pins: Vec<Pinned>,
    pub(crate) is_inject: bool,
    /// The payload of an inject that has to wait. `iovs` then names this.
    pub(crate) copy: Vec<u8>,
    /// It is a read, and a copy to its buffer has failed. The rest is still taken.
    pub(crate) is_spoiled: bool,
    pub(crate) error: Option<Error>,
    /// It has failed by itself, and the peer may be waiting for the rest of it.
    pub(crate) is_abandoned: bool,
}

impl Txe {
    #[inline]
    pub(crate) fn construct(peer: PeerId, iovs: &[Iov], op: Op, msg: &Msg, report: Report) -> Self {
        Self {
            peer,
            iovs: IovList::from_slice(iovs),
            len: iovs.total(),
            awaits_answer: op.fetches() || msg.flags.contains(Flags::DELIVERY_COMPLETE),
            is_inject: op.is_inject(msg),
            op,
            cq_data: msg.data,
            report,
            stage: Stage::New,
            msg_id: 0,
            sent: 0,
            requests: 0,
            recv_id: None,
            has_arrived: false,
            awaits_eor: false,
            owes_confirm: false,
            offer: None,
            pins: Vec::new(),
            copy: Vec::new(),
            is_spoiled: false,
            error: None,
            is_abandoned: false,
        }
    }

    /// Lets an inject wait, by giving it a payload of its own.
    #[cold]
    #[allow(unsafe_code)]
    pub(crate) fn copy_payload(&mut self) -> Result<(), Error> {
        self.copy = vec![0; self.len];
        self.iovs
            .copy_out(0, self.len, &mut self.copy.as_mut_slice().into())
            .or(Err(Error::Copy))?;
        // SAFETY: the bytes are on the heap and never change. A txe outlasts its requests.
        let iov = unsafe { Iov::new(self.copy.as_ptr(), self.len, Desc::NEVER_CACHED) };
        (self.iovs, self.is_inject) = (IovList::from_slice(&[iov]), false);
        Ok(())
    }

    /// The `send_id` to ask a receipt for, if it wants one.
    pub(crate) fn receipt(&self, id: Id<Self>) -> Option<u32> {
        self.awaits_answer.then_some(id.to_wire())
    }

    /// The subprotocol of a write that is more than one packet.
    pub(crate) fn long_write(&self, id: Id<Self>) -> WriteTransfer {
        let (msg_length, send_id, receipt) = (self.len as u64, id.to_wire(), self.awaits_answer);
        match self.offer.as_deref() {
            Some(&Offer { source, confirms, .. }) => {
                WriteTransfer::LongRead { msg_length, send_id, source, confirms }
            }
            None => WriteTransfer::LongCts {
                msg_length,
                send_id,
                credit_request: CREDIT_REQUEST,
                receipt,
            },
        }
    }

    /// The header of its next request packet, and the byte at which such packets end. One that
    /// `is_bare` carries no bytes.
    pub(crate) fn multi_packet(
        &self,
        id: Id<Self>,
        max_medium_size: usize,
        is_bare: bool,
    ) -> (Transfer, usize) {
        let (msg_length, seg_offset) = (self.len as u64, self.sent as u64);
        let (send_id, receipt) = (id.to_wire(), self.awaits_answer);
        let after_read_nack = self.stage == Stage::Nacked;
        if let Some(&Offer { source, runt: end, confirms, .. }) = self.offer.as_deref() {
            let runt = (end > 0).then_some(Runt { seg_offset, runt_length: end as u64 });
            (Transfer::LongRead { msg_length, send_id, source, runt, confirms }, end)
        } else if self.len <= max_medium_size && !is_bare {
            let receipt = receipt.then_some(send_id);
            (Transfer::Medium { msg_length, seg_offset, receipt }, self.len)
        } else {
            let credit_request = CREDIT_REQUEST;
            let long =
                Transfer::LongCts { msg_length, send_id, credit_request, receipt, after_read_nack };
            (long, if is_bare { self.sent } else { self.len })
        }
    }

    /// Its next `len` bytes.
    pub(crate) fn piece(&self, len: usize, copy_limit: usize) -> Piece<'_> {
        Piece {
            iovs: &self.iovs,
            offset: self.sent,
            len,
            may_lend: len > copy_limit && !self.is_inject,
        }
    }

    /// Counts a posted packet with `len` bytes of the message.
    pub(crate) fn note_posted(&mut self, len: usize, is_pending: bool, next: Stage) {
        self.sent += len;
        self.requests += u32::from(is_pending);
        self.stage = if self.sent == self.len { Stage::Sent } else { next };
    }

    /// How it goes and how long it is, right after its first packet or request.
    pub(crate) fn volume(&self, is_rdma: bool) -> (Subprotocol, usize) {
        let how = match (&self.op, self.stage) {
            (Op::Send(_), _) if self.offer.is_some() => Subprotocol::LongRead,
            (Op::Send(_), Stage::AwaitingCts) => Subprotocol::LongCts,
            (Op::Send(_), Stage::Partial) => Subprotocol::Medium,
            (Op::Send(_), _) => Subprotocol::Eager,
            (Op::Write(_), _) if is_rdma => Subprotocol::RdmaWrite,
            (Op::Write(_) | Op::Announce(_), _) => Subprotocol::EmulatedWrite,
            (Op::Read(..), _) if is_rdma => Subprotocol::RdmaRead,
            (Op::Read(..) | Op::Response(_), _) => Subprotocol::EmulatedRead,
            (Op::Atomic { request, .. }, _) => {
                let len = request.as_ref().and_then(|(target, _)| target.size());
                return (Subprotocol::Atomic, len.unwrap_or(self.len));
            }
        };
        (how, self.len)
    }

    pub(crate) fn is_response(&self) -> bool {
        matches!(self.op, Op::Response(_))
    }

    /// Whether none of it has gone to the device.
    pub(crate) fn is_untouched(&self) -> bool {
        matches!(self.stage, Stage::New | Stage::Rdma) && self.sent == 0
    }

    /// Whether it cannot succeed without more from, or to, the peer.
    pub(crate) fn needs_peer(&self) -> bool {
        self.stage != Stage::Sent || self.awaits_answer || self.awaits_eor || self.owes_confirm
    }

    /// Whether the peer has all it needs to fetch the buffer, by a key that we cannot revoke.
    pub(crate) fn is_exposed(&self) -> bool {
        self.stage == Stage::Sent
            && self.awaits_eor
            && self.offer.as_ref().is_some_and(|offer| offer.confirms)
    }

    /// What its peer must hear, if it was abandoned.
    pub(crate) fn bad_news(&self) -> Option<BadNews> {
        let error = self.error.as_ref().filter(|_| self.is_abandoned)?.clone();
        let is_ordered = self.op.is_ordered();
        let (op_id, ref_kind) = match self.recv_id {
            Some(recv_id) => (recv_id, PeerError::OPERATION),
            None if !is_ordered => return None,
            None if self.has_arrived => (self.msg_id, PeerError::MESSAGE),
            None => (self.msg_id, PeerError::SKIP),
        };
        let needs = if is_ordered { Features::PEER_ERROR } else { Features::RMA_ERROR };
        let initiator = if self.is_response() { Initiator::Remote } else { Initiator::Local };
        Some(BadNews { op_id, ref_kind, needs, initiator, error })
    }

    pub(crate) fn is_over(&self) -> bool {
        self.requests == 0 && (!self.needs_peer() || self.error.is_some())
    }
}
