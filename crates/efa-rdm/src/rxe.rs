//! A message that did not go straight into a posted receive.

use efa_core::{Error, FiAddr};

use crate::fetch::Fetch;
use crate::msg::Envelope;
use crate::peer::PeerId;
use crate::pke_pool::PkeList;
use crate::recv::Recv;
use crate::wire::{Rtm, Transfer};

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
    /// A CTS for it is queued.
    pub(crate) is_asking: bool,
    /// What has arrived, until there is a `recv` to put it in.
    pub(crate) held: PkeList,
    pub(crate) recv: Option<Recv>,
    /// While part of it is still to be read from the sender.
    pub(crate) fetch: Option<Box<Fetch>>,
    /// That of its claim.
    pub(crate) ticket: Option<u64>,
    pub(crate) error: Option<Error>,
}

impl Rxe {
    /// For the first packet of a message to arrive, which has `payload` bytes.
    pub(crate) fn construct(peer: PeerId, rtm: &Rtm, payload: usize) -> Result<Self, &'static str> {
        let size = |len: u64| usize::try_from(len).or(Err("the message is too long for this host"));
        let mut fetch = None;
        let (len, granted, send_id, wants_receipt) = match rtm.transfer {
            Transfer::Eager { receipt } => (payload, payload, receipt, receipt.is_some()),
            Transfer::Medium { msg_length, receipt, .. } => {
                (size(msg_length)?, size(msg_length)?, receipt, receipt.is_some())
            }
            Transfer::LongCts { msg_length, send_id, receipt, .. } => {
                (size(msg_length)?, payload, Some(send_id), receipt)
            }
            Transfer::LongRead { msg_length, send_id, source, runt } => {
                let (len, runt) =
                    (size(msg_length)?, size(runt.map_or(0, |runt| runt.runt_length))?);
                // A runt that is the whole message gets no read and no EOR.
                if runt < len || runt == 0 {
                    fetch = Some(
                        Fetch::new(source, runt, len)
                            .ok_or("the peer offered less than its message")?,
                    );
                }
                (len, runt, Some(send_id), false)
            }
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
            is_asking: false,
            granted: granted.min(len),
            held: PkeList::default(),
            recv: None,
            fetch: fetch.map(Box::new),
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
