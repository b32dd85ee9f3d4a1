//! A send that was not finished once posted.

use efa_core::{Completions, CqEntry, Error, Flags, Iov, IovList, Iovs};

use crate::fetch::Offer;
use crate::lane::Piece;
use crate::msg::{Msg, kind_flag};
use crate::peer::PeerId;
use crate::pool::Id;
use crate::wire::{Runt, Transfer};

/// What the C provider asks for, and ignores.
const CREDIT_REQUEST: u32 = 32;

/// What a send's completion needs.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Report {
    context: usize,
    flags: Flags,
}

impl Report {
    #[inline(always)]
    pub(crate) fn new(msg: &Msg, context: usize) -> Self {
        Self { context, flags: Flags::SEND | kind_flag(msg.tag) | msg.flags & Flags::COMPLETION }
    }

    /// Reports how the send ended, unless it is a success that nobody asked to hear of.
    #[inline(always)]
    pub(crate) fn complete(self, error: Option<Error>, to: &mut Completions) {
        let entry = CqEntry::new(self.context, self.flags.difference(Flags::COMPLETION));
        match error {
            Some(error) => to.push_tx(entry.failed(error)),
            None if self.flags.contains(Flags::COMPLETION) => to.push_tx(entry),
            None => {}
        }
    }
}

/// How far a send has come.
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
    Granted { recv_id: u32, until: usize },
    /// All its packets are posted.
    Sent,
}

/// A transmit entry.
#[derive(Debug)]
pub(crate) struct Txe {
    pub(crate) peer: PeerId,
    pub(crate) iovs: IovList,
    pub(crate) len: usize,
    pub(crate) tag: Option<u64>,
    pub(crate) cq_data: Option<u64>,
    pub(crate) report: Report,
    pub(crate) stage: Stage,
    pub(crate) msg_id: u32,
    /// How many bytes are posted.
    pub(crate) sent: usize,
    /// How many of its packets the device still has. The buffer is not the caller's until none.
    pub(crate) requests: u32,
    pub(crate) awaits_receipt: bool,
    pub(crate) awaits_eor: bool,
    pub(crate) offer: Option<Box<Offer>>,
    pub(crate) is_inject: bool,
    pub(crate) error: Option<Error>,
}

impl Txe {
    pub(crate) fn construct(peer: PeerId, iovs: &[Iov], msg: &Msg, context: usize) -> Self {
        Self {
            peer,
            iovs: IovList::from_slice(iovs),
            len: iovs.total(),
            tag: msg.tag,
            cq_data: msg.data,
            report: Report::new(msg, context),
            stage: Stage::New,
            msg_id: 0,
            sent: 0,
            requests: 0,
            awaits_receipt: msg.flags.contains(Flags::DELIVERY_COMPLETE),
            awaits_eor: false,
            offer: None,
            is_inject: msg.flags.contains(Flags::INJECT),
            error: None,
        }
    }

    /// The header of its next request packet, and the byte at which such packets end.
    pub(crate) fn multi_packet(&self, id: Id<Self>, max_medium_size: usize) -> (Transfer, usize) {
        let (msg_length, seg_offset) = (self.len as u64, self.sent as u64);
        let (send_id, receipt) = (id.to_wire(), self.awaits_receipt);
        let after_read_nack = self.stage == Stage::Nacked;
        if let Some(Offer { source, runt: end, .. }) = self.offer.as_deref() {
            let runt = (*end > 0).then_some(Runt { seg_offset, runt_length: *end as u64 });
            (Transfer::LongRead { msg_length, send_id, source: *source, runt }, *end)
        } else if self.len <= max_medium_size && !after_read_nack {
            let receipt = receipt.then_some(send_id);
            (Transfer::Medium { msg_length, seg_offset, receipt }, self.len)
        } else {
            let credit_request = CREDIT_REQUEST;
            let long =
                Transfer::LongCts { msg_length, send_id, credit_request, receipt, after_read_nack };
            // It has no offset, so it can carry bytes only if it is the message's first packet.
            (long, if after_read_nack { self.sent } else { self.len })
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

    /// Whether it cannot succeed without more from, or to, the peer.
    pub(crate) fn needs_peer(&self) -> bool {
        self.stage != Stage::Sent || self.awaits_receipt || self.awaits_eor
    }

    /// Whether the peer has all it needs to fetch the buffer, by a key that we cannot revoke.
    pub(crate) fn is_exposed(&self) -> bool {
        self.stage == Stage::Sent
            && self.awaits_eor
            && self.offer.as_ref().is_some_and(|offer| !offer.is_revocable())
    }

    pub(crate) fn is_over(&self) -> bool {
        self.requests == 0 && (!self.needs_peer() || self.error.is_some())
    }
}
