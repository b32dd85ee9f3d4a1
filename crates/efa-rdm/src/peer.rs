//! The state that an endpoint keeps for one remote endpoint.
//!
//! A resync is the exchange that reconnects two endpoints after a lost packet (`recovery/resync.rs`).
//! A `msg_id` query finds out whether a C provider has restarted its ids (`recovery/msg_id_sync.rs`).

mod backoff;
mod path;
mod state;
mod table;

use std::collections::VecDeque;

use efa_core::{Addr, FiAddr};

pub(crate) use self::path::Path;
pub(crate) use self::state::{HandshakeState, Initiator, Liveness, Resync, ResyncStep, State};
pub(crate) use self::table::PeerTable;
use self::{backoff::Backoff, state::Epochs};
use crate::pool::Id;
use crate::proto::peer_error::PendingPeerError;
use crate::proto::select::RdmaSupport;
use crate::proto::{PacketError, PacketResult};
use crate::recovery::msg_id_sync::MsgIdSync;
use crate::scheduler::control::Control;
use crate::tx::Txe;
use crate::wire::Features;

/// A peer's index in its endpoint's [`PeerTable`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PeerId(pub(crate) u32);

/// A remote endpoint that this one has sent to, received from, or posted a directed receive for.
#[derive(Debug)]
pub(crate) struct Peer {
    pub(crate) addr: Addr,
    pub(crate) fi_addr: FiAddr,
    /// The generation of the address vector entry at `fi_addr`, which changes when that index is reused.
    av_generation: Option<u64>,
    /// The address vector's count of insertions when it was last searched for this peer in vain.
    av_searched_at: u64,
    /// The [`Origin::peer_hint`](efa_device::Origin::peer_hint) for this peer, or 0 for a free slot.
    pub(crate) hint: u32,

    pub(crate) state: State,
    pub(crate) liveness: Liveness,
    /// How many resyncs each end has started.
    pub(crate) epochs: Epochs,
    pub(crate) handshake: HandshakeState,
    pub(crate) rdma: RdmaSupport,
    /// Opened for the first packet to the peer, and released when the peer has failed for good.
    pub(crate) path: Option<Path>,

    pub(crate) next_send_id: u32,
    pub(crate) next_recv_id: u32,
    /// How many of the peer's messages are in the reorder buffer.
    pub(crate) reordered: u32,
    pub(crate) msg_id_sync: MsgIdSync,

    /// The peer is in [`PeerTable::scheduled`].
    pub(crate) is_scheduled: bool,
    pub(crate) backoff: Backoff,
    pub(crate) control_queue: VecDeque<Control>,
    /// The txes with REQ packets or RDMA requests to post, in the caller's order.
    pub(crate) req_queue: VecDeque<Id<Txe>>,
    /// The txes with granted bytes to post.
    pub(crate) data_queue: VecDeque<Id<Txe>>,
    /// The reads and writes that wait for the handshake to show whether RDMA can do them.
    pub(crate) handshake_queue: Vec<Id<Txe>>,
    /// The errors that wait for the handshake, or for the end of a resync.
    pub(crate) pending_errors: Vec<PendingPeerError>,
    /// The payload bytes of the ATOMRSP packets in `control_queue`.
    pub(crate) response_bytes: usize,

    /// The peer has asked this endpoint to keep payloads until they are matched.
    pub(crate) throttles_us: bool,
    /// The sequence number of the last THROTTLE packet from the peer.
    pub(crate) their_throttle_serial: u32,
    /// The sequence number of the last THROTTLE packet to the peer.
    pub(crate) our_throttle_serial: u32,
}

impl Peer {
    fn construct(addr: Addr, rdma: RdmaSupport, hint: u32) -> Self {
        Self {
            addr,
            fi_addr: FiAddr::UNKNOWN,
            av_generation: None,
            av_searched_at: 0,
            hint,
            state: State::Unknown,
            liveness: Liveness::Silent,
            epochs: Epochs::default(),
            handshake: HandshakeState::NotRequested,
            rdma,
            path: None,
            next_send_id: 0,
            next_recv_id: 0,
            reordered: 0,
            msg_id_sync: MsgIdSync::default(),
            is_scheduled: false,
            backoff: Backoff::default(),
            control_queue: VecDeque::new(),
            req_queue: VecDeque::new(),
            data_queue: VecDeque::new(),
            handshake_queue: Vec::new(),
            pending_errors: Vec::new(),
            response_bytes: 0,
            throttles_us: false,
            their_throttle_serial: 0,
            our_throttle_serial: 0,
        }
    }

    /// Returns the `extra_info` of the peer's handshake, if that has come.
    pub(crate) fn features(&self) -> Option<Features> {
        if let HandshakeState::Received(features) = self.handshake { Some(features) } else { None }
    }

    /// Whether the peer has `feature`, or has not yet said.
    pub(crate) fn may_have(&self, feature: Features) -> bool {
        self.features().is_none_or(|features| features.contains(feature))
    }

    /// Whether the peer is known to have a feature that efa-rs adds to protocol v4. On a device that identifies senders,
    /// every peer runs efa-rs.
    pub(crate) fn has_addition(&self, addition: Features) -> bool {
        let is_efa_rs = || self.path.as_ref().is_some_and(|path| path.caps.names_sender);
        self.features().map_or_else(is_efa_rs, |features| features.contains(addition))
    }

    /// Whether the peer's `msg_id`s continue after `fi_av_remove`, as those of efa-rs do.
    pub(crate) fn keeps_msg_ids(&self) -> bool {
        self.has_addition(Features::RMA_ERROR)
    }

    /// Whether a new operation would neither fail at once nor wait for a resync or a query.
    pub(crate) fn accepts_operations(&self) -> bool {
        self.state.is_open() && self.msg_id_sync.is_in_sync()
    }

    /// Whether a new operation would have to wait behind others, or for a back-off to end.
    pub(crate) fn has_queued_reqs(&self) -> bool {
        !self.req_queue.is_empty() || self.backoff.is_active()
    }

    /// Returns how far `msg_id` is ahead of the id that is expected next.
    pub(crate) fn distance_to(&self, msg_id: u32) -> i32 {
        msg_id.wrapping_sub(self.next_recv_id) as i32
    }

    /// Whether `msg_id` is the peer's next message, with none in the reorder buffer behind it.
    #[inline]
    pub(crate) fn expects(&self, msg_id: u32) -> bool {
        self.next_recv_id == msg_id && self.reordered == 0
    }

    /// Consumes `msg_id`, which must be the peer's next.
    #[inline]
    pub(crate) fn take_msg_id(&mut self, msg_id: u32) -> PacketResult {
        if self.next_recv_id != msg_id {
            return Err(PacketError::Stale("its message id is used up"));
        }
        self.next_recv_id = msg_id.wrapping_add(1);
        Ok(())
    }

    /// Removes a failed txe from the queues, where its id could outlast its pool generation.
    #[cold]
    pub(crate) fn dequeue(&mut self, id: Id<Txe>) {
        self.req_queue.retain(|other| *other != id);
        self.data_queue.retain(|other| *other != id);
        self.handshake_queue.retain(|other| *other != id);
    }

    /// Records that a probe has completed, so that the next one may be sent.
    pub(crate) fn end_probe(&mut self) {
        if self.liveness == Liveness::Probed {
            self.liveness = Liveness::Silent;
        }
    }

    /// Starts to ask which `msg_id` the peer expects. It may have forgotten this endpoint, so
    /// packets carry the raw address again.
    pub(crate) fn start_msg_id_queries(&mut self, local: Addr) {
        self.msg_id_sync.start_queries();
        self.update_sender_headers(local);
    }

    /// Decides how packets to the peer identify this endpoint, whose address is `local`.
    pub(crate) fn update_sender_headers(&mut self, local: Addr) {
        let features = self.features().filter(|_| self.msg_id_sync.queries_left == 0);
        if let Some(path) = &mut self.path {
            path.set_sender(local, features);
        }
    }
}
