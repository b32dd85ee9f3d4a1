//! A message or a write that was not finished by its first packet.

use efa_core::internal::Iovs;
use efa_core::{Error, FiAddr, Iov};

use crate::fetch::Fetch;
use crate::inflow::Inflow;
use crate::msg::Envelope;
use crate::peer::PeerId;
use crate::pke_pool::{PkeList, PkePool};
use crate::recv::Recv;
use crate::wire::{RmaIovs, Rtm, Transfer};

/// Where a transfer's bytes go.
#[derive(Debug)]
pub(crate) enum Dest {
    /// Nowhere yet: no receive has matched it.
    Unmatched,
    Recv(Recv),
    /// It is a write to these ranges. Their keys are checked again for each packet.
    Window(RmaIovs),
    /// It is a write whose region has closed, and what was granted is being dropped.
    Closed,
}

/// A receive entry: an unexpected message, or a message or a write of more than one packet.
#[derive(Debug)]
pub(crate) struct Rxe {
    pub(crate) peer: PeerId,
    pub(crate) msg_id: u32,
    pub(crate) wants_receipt: bool,
    pub(crate) tag: Option<u64>,
    pub(crate) cq_data: Option<u64>,
    pub(crate) flow: Inflow,
    /// What has arrived, until there is somewhere to put it.
    pub(crate) held: PkeList,
    pub(crate) dest: Dest,
    /// While part of it is still to be read from the sender.
    pub(crate) fetch: Option<Box<Fetch>>,
    /// That of its claim.
    pub(crate) ticket: Option<u64>,
    /// A copy to its destination has failed. The rest is still taken, so that its sender finishes.
    pub(crate) is_spoiled: bool,
    pub(crate) error: Option<Error>,
}

impl Rxe {
    #[inline]
    pub(crate) fn construct(peer: PeerId, flow: Inflow, cq_data: Option<u64>) -> Self {
        Self {
            peer,
            msg_id: 0,
            wants_receipt: false,
            tag: None,
            cq_data,
            flow,
            held: PkeList::default(),
            dest: Dest::Unmatched,
            fetch: None,
            ticket: None,
            is_spoiled: false,
            error: None,
        }
    }

    /// For the first packet of a message to arrive, which has `payload` bytes.
    pub(crate) fn construct_for_message(
        peer: PeerId,
        rtm: &Rtm,
        payload: usize,
    ) -> Result<Self, &'static str> {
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
            Transfer::LongRead { msg_length, send_id, source, runt, confirms } => {
                let (len, runt) =
                    (size(msg_length)?, size(runt.map_or(0, |runt| runt.runt_length))?);
                // A runt that is the whole message gets no read and no EOR.
                if runt < len || runt == 0 {
                    fetch = Some(
                        Fetch::new(source, runt, len, confirms)
                            .ok_or("the peer offered less than its message")?,
                    );
                }
                (len, runt, Some(send_id), false)
            }
        };
        let flow = Inflow::new(len, granted, send_id.unwrap_or(0));
        let (msg_id, tag, fetch) = (rtm.msg_id, rtm.tag, fetch.map(Box::new));
        Ok(Self { msg_id, wants_receipt, tag, fetch, ..Self::construct(peer, flow, rtm.cq_data) })
    }

    /// Moves what has arrived so far into `iovs`. `false` if a copy fails.
    #[inline(always)]
    pub(crate) fn store_held(&mut self, iovs: &[Iov], pkes: &mut PkePool) -> bool {
        let mut is_stored = true;
        pkes.release(std::mem::take(&mut self.held), |offset, bytes| {
            is_stored = is_stored && iovs.copy_in(offset, bytes).is_ok();
        });
        is_stored
    }

    /// Whether it cannot end without more from its peer. Even an empty fetch ends with an EOR.
    pub(crate) fn needs_peer(&self) -> bool {
        !self.flow.is_whole() || self.fetch.is_some()
    }

    /// Whether it needs more from its peer, and has not failed.
    pub(crate) fn awaits_peer(&self) -> bool {
        self.needs_peer() && self.error.is_none()
    }

    pub(crate) fn is_write(&self) -> bool {
        matches!(self.dest, Dest::Window(_) | Dest::Closed)
    }

    pub(crate) fn envelope(&self, source: FiAddr) -> Envelope {
        Envelope { len: self.flow.len, tag: self.tag, data: self.cq_data, source: source.known() }
    }
}
