//! A send that was not finished once posted.

use efa_core::{Completions, CqEntry, Error, Flags, Iov, IovList, Iovs};

use crate::msg::{Msg, kind_flag};
use crate::peer::PeerId;
use crate::pool::Id;
use crate::wire::Transfer;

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
    /// Some of a medium message's packets are posted.
    Medium,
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
            is_inject: msg.flags.contains(Flags::INJECT),
            error: None,
        }
    }

    /// The header of its next request packet, and its stage after that one.
    pub(crate) fn multi_packet(&self, id: Id<Self>, max_medium_size: usize) -> (Transfer, Stage) {
        let (msg_length, send_id, receipt) = (self.len as u64, id.to_wire(), self.awaits_receipt);
        if self.len <= max_medium_size {
            let (seg_offset, receipt) = (self.sent as u64, receipt.then_some(send_id));
            return (Transfer::Medium { msg_length, seg_offset, receipt }, Stage::Medium);
        }
        let (credit_request, after_read_nack) = (CREDIT_REQUEST, false);
        let long =
            Transfer::LongCts { msg_length, send_id, credit_request, receipt, after_read_nack };
        (long, Stage::AwaitingCts)
    }

    /// Whether it cannot succeed without more from, or to, the peer.
    pub(crate) fn needs_peer(&self) -> bool {
        self.stage != Stage::Sent || self.awaits_receipt
    }

    pub(crate) fn is_over(&self) -> bool {
        self.requests == 0 && (!self.needs_peer() || self.error.is_some())
    }
}
