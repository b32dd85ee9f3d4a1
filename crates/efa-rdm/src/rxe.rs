//! A message that did not go straight into a posted receive.

use efa_core::{CqEntry, Error, FiAddr, Flags, Iov, IovList, Iovs};

use crate::msg::{Envelope, kind_flag};
use crate::peer::PeerId;
use crate::pke_pool::PkeList;
use crate::wire::{Rtm, Transfer};

/// A receive, as the caller posted it.
#[derive(Debug)]
pub(crate) struct Recv {
    pub(crate) iovs: IovList,
    pub(crate) context: usize,
    pub(crate) wants: Wants,
}

/// Which outcomes of a receive are reported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Wants {
    All,
    Failure,
    /// The message is being discarded.
    Nothing,
}

impl Recv {
    pub(crate) const DISCARD: Self =
        Self { iovs: IovList::new_const(), context: 0, wants: Wants::Nothing };

    #[inline(always)]
    pub(crate) fn new(iovs: &[Iov], context: usize, flags: Flags) -> Self {
        let wants = if flags.contains(Flags::COMPLETION) { Wants::All } else { Wants::Failure };
        // Apart from the general case, so that the usual one calls no `memcpy`.
        let iovs = match iovs {
            [only] => IovList::from_buf_and_len([*only; _], 1),
            _ => IovList::from_slice(iovs),
        };
        Self { iovs, context, wants }
    }

    /// Its completion, if one is due, now that `message` has ended.
    #[inline(always)]
    pub(crate) fn entry(&self, message: Envelope, error: Option<Error>) -> Option<CqEntry> {
        let len = message.len.min(self.iovs.total());
        let buf = self.iovs.first().map_or(0, Iov::addr);
        let entry = CqEntry { len, buf, ..message.entry(self.context) };
        match error {
            _ if self.wants == Wants::Nothing => None,
            Some(error) => Some(CqEntry { len: 0, ..entry }.failed(error)),
            None if len < message.len => {
                Some(entry.failed(Error::Truncated { overflow: message.len - len }))
            }
            None => (self.wants == Wants::All).then_some(entry),
        }
    }
}

impl Envelope {
    #[inline(always)]
    pub(crate) fn entry(&self, context: usize) -> CqEntry {
        let data_flag = if self.data.is_some() { Flags::REMOTE_CQ_DATA } else { Flags::empty() };
        CqEntry {
            len: self.len,
            data: self.data.unwrap_or(0),
            tag: self.tag.unwrap_or(0),
            source: self.source.unwrap_or(FiAddr::UNKNOWN),
            ..CqEntry::new(context, Flags::RECV | kind_flag(self.tag) | data_flag)
        }
    }
}

/// A receive entry: a message that is unexpected, or is more than one packet, or both.
#[derive(Debug)]
pub(crate) struct Rxe {
    pub(crate) peer: PeerId,
    pub(crate) msg_id: u32,
    pub(crate) send_id: u32,
    pub(crate) wants_receipt: bool,
    pub(crate) tag: Option<u64>,
    pub(crate) cq_data: Option<u64>,
    pub(crate) len: usize,
    /// How many bytes have arrived.
    pub(crate) received: usize,
    /// The sender may send up to this byte without another CTS.
    pub(crate) granted: usize,
    /// What has arrived, until there is a `recv` to put it in.
    pub(crate) held: PkeList,
    pub(crate) recv: Option<Recv>,
    /// That of its claim.
    pub(crate) ticket: Option<u64>,
    pub(crate) error: Option<Error>,
}

impl Rxe {
    /// For the first packet of a message to arrive, which has `payload` bytes.
    pub(crate) fn construct(peer: PeerId, rtm: &Rtm, payload: usize) -> Result<Self, &'static str> {
        let size = |len: u64| usize::try_from(len).or(Err("the message is too long for this host"));
        let (len, granted, send_id, wants_receipt) = match rtm.transfer {
            Transfer::Eager { receipt } => (payload, payload, receipt, receipt.is_some()),
            Transfer::Medium { msg_length, receipt, .. } => {
                (size(msg_length)?, size(msg_length)?, receipt, receipt.is_some())
            }
            Transfer::LongCts { msg_length, send_id, receipt, .. } => {
                (size(msg_length)?, payload, Some(send_id), receipt)
            }
            Transfer::LongRead { .. } => return Err("the peer asked for an RDMA read"),
        };
        Ok(Self {
            peer,
            msg_id: rtm.msg_id,
            send_id: send_id.unwrap_or(0),
            wants_receipt,
            tag: rtm.tag,
            cq_data: rtm.cq_data,
            len,
            received: 0,
            granted: granted.min(len),
            held: PkeList::default(),
            recv: None,
            ticket: None,
            error: None,
        })
    }

    /// Counts a segment, and returns its offset. `None` if the sender had no right to send it.
    pub(crate) fn accept(&mut self, offset: u64, len: usize) -> Option<usize> {
        let offset = usize::try_from(offset).ok()?;
        let allowed =
            offset.checked_add(len)? <= self.granted && len <= self.granted - self.received;
        allowed.then(|| self.received += len)?;
        Some(offset)
    }

    pub(crate) fn envelope(&self, source: FiAddr) -> Envelope {
        Envelope { len: self.len, tag: self.tag, data: self.cq_data, source: source.known() }
    }
}
