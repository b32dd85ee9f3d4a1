//! All that an endpoint knows about one other endpoint.

mod numbering;
mod state;

use std::collections::VecDeque;
use std::time::Duration;

use efa_core::{Addr, Error, FiAddr, Flags, Msg, Settings};
use efa_device::{Caps, Route};

pub(crate) use self::numbering::Numbering;
pub(crate) use self::state::{
    Admission, Epochs, Initiator, Liveness, PeerHandshake, Resync, ResyncStep, State,
};
use crate::pool::Id;
use crate::rdma::Rdma;
use crate::request::Request;
use crate::rxe::Rxe;
use crate::txe::{Bytes, Txe};
use crate::wire::{self, Features, Ids, PlainEager, Receipt, Sender};

/// A peer's index in its endpoint's table.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct PeerId(pub(crate) u32);

/// A packet that keeps the protocol going. It goes before any of the caller's.
#[derive(Debug)]
pub(crate) enum Control {
    Handshake,
    /// An empty write, which a stranger answers with a handshake.
    AskForHandshake,
    /// The same packet, to a peer that has fallen silent.
    Probe,
    /// An empty write that asks for a receipt, with this `send_id`.
    Query(u32),
    Throttle(u32),
    Notice(crate::Notice),
    Cts(Id<Rxe>),
    /// A CTS for a read of ours.
    ReadCts(Id<Txe>),
    Receipt(Receipt),
    Read(Id<Rxe>),
    Eor(Ids),
    ReadNack(Ids),
    Fetched(Ids),
    Confirm(Ids),
    /// The old values for the peer's atomic with this `recv_id`.
    AtomRsp(u32, Bytes),
    Error(wire::PeerError, Initiator),
    Resend(Id<Request>),
}

impl Control {
    /// Whose operation it belongs to. A packet that is sent again has its request's.
    pub(crate) fn initiator(&self) -> Option<Initiator> {
        match self {
            Self::ReadCts(_) | Self::Confirm(_) => Some(Initiator::Local),
            Self::Cts(_)
            | Self::Receipt(_)
            | Self::Read(_)
            | Self::Eor(_)
            | Self::ReadNack(_)
            | Self::Fetched(_)
            | Self::AtomRsp(..) => Some(Initiator::Remote),
            Self::Error(_, initiator) => Some(*initiator),
            Self::Handshake
            | Self::AskForHandshake
            | Self::Probe
            | Self::Query(_)
            | Self::Throttle(_)
            | Self::Notice(_)
            | Self::Resend(_) => None,
        }
    }
}

/// A failure that a peer is to hear of, if it can.
#[derive(Debug)]
pub(crate) struct BadNews {
    pub(crate) op_id: u32,
    pub(crate) ref_kind: u32,
    /// The peer cannot hear it without this feature.
    pub(crate) needs: Features,
    pub(crate) initiator: Initiator,
    pub(crate) error: Error,
}

/// The way to a peer, and what was decided once so that no packet has to.
#[derive(Debug)]
pub(crate) struct Path {
    pub(crate) route: Route,
    pub(crate) caps: Caps,
    /// How our packets name us.
    pub(crate) sender: Sender,
    /// For a path on shared memory: the adapter's, for RDMA that the kernel does not allow directly.
    pub(crate) adapter: Option<Box<Path>>,
}

impl Path {
    pub(crate) fn new(route: Route, caps: Caps) -> Self {
        Self { route, caps, sender: Sender::default(), adapter: None }
    }

    /// Whether a write in packets completes only once it has landed. Programs rely on that wherever
    /// the C provider writes directly. Between adapters with no RDMA write, it completes on arrival in
    /// the target's queue, as with the C provider, and so needs no polling target.
    pub(crate) fn confirms_writes(&self, rdma: &Rdma) -> bool {
        self.caps.names_sender || rdma.write
    }

    /// The path that RDMA requests take.
    pub(crate) fn for_rdma(&self) -> &Self {
        self.adapter.as_deref().unwrap_or(self)
    }

    /// Whether only a packet can show that the peer has gone.
    pub(crate) fn is_probed(&self) -> bool {
        !self.caps.finished_once_posted
    }

    /// Until its handshake a peer may not know us, so it gets the whole address (section 2.2).
    fn choose_sender(&mut self, local: Addr, features: Option<Features>) {
        let asks = |request| features.is_none_or(|features| features.contains(request));
        self.sender = match () {
            () if self.caps.names_sender => Sender::default(),
            () if asks(Features::CONSTANT_HEADER_LENGTH) => {
                Sender { raw_addr: Some(local), connid: None }
            }
            () => Sender {
                raw_addr: None,
                connid: asks(Features::CONNID_HEADER).then_some(local.connid),
            },
        };
    }
}

/// The wait after a peer had no receive posted.
#[derive(Debug, Default)]
pub(crate) struct Backoff {
    /// A refusal has come that no wait has been started for.
    is_due: bool,
    until: Option<Duration>,
    last: Duration,
}

impl Backoff {
    pub(crate) fn note_refusal(&mut self) {
        self.is_due |= self.until.is_none();
    }

    #[inline(always)]
    pub(crate) fn note_success(&mut self) {
        self.last = Duration::ZERO;
    }

    pub(crate) fn is_active(&self) -> bool {
        self.is_due || self.until.is_some()
    }

    /// Whether it is waiting, and not just for a moment.
    pub(crate) fn is_long(&self, settings: &Settings) -> bool {
        self.is_active() && self.last >= settings.max_timeout.min(Duration::from_millis(10))
    }

    /// When the wait ends, if it has not. The first is random, so that senders fall out of step.
    pub(crate) fn end(
        &mut self,
        now: Duration,
        settings: &Settings,
        rng: &mut fastrand::Rng,
    ) -> Option<Duration> {
        if std::mem::take(&mut self.is_due) {
            let wait =
                [self.last * 2, settings.timeout_interval].into_iter().find(|w| !w.is_zero());
            let wait = wait.unwrap_or_else(|| Duration::from_micros(rng.u64(40..=120)));
            self.last = wait.min(settings.max_timeout);
            self.until = Some(now + self.last);
        }
        self.until.take_if(|until| *until <= now);
        self.until
    }
}

/// An endpoint that we have sent to, heard from, or posted a directed receive for.
#[derive(Debug)]
pub(crate) struct Peer {
    pub(crate) addr: Addr,
    pub(crate) fi_addr: FiAddr,
    /// Which of the address vector's insertions `fi_addr` is from.
    pub(crate) insertion: Option<u64>,
    /// The address vector's count of insertions when it last did not have this peer.
    pub(crate) missing_at: u64,
    pub(crate) state: State,
    /// Made for the first packet to it, and dropped when it has failed for good.
    pub(crate) path: Option<Path>,
    pub(crate) next_send_id: u32,
    pub(crate) next_recv_id: u32,
    /// How many of its messages are held because an earlier one has not come.
    pub(crate) early: u32,
    pub(crate) epochs: Epochs,
    pub(crate) numbering: Numbering,
    pub(crate) handshake: PeerHandshake,
    pub(crate) rdma: Rdma,
    /// Reads and writes that wait for its handshake, to know whether the adapters can do them.
    pub(crate) undecided: Vec<Id<Txe>>,
    /// Error notices that wait until it is known whether it needs them, and takes PEER_ERROR.
    pub(crate) untold: Vec<BadNews>,

    /// It is on the endpoint's list of peers with something to send.
    pub(crate) is_busy: bool,
    pub(crate) control: VecDeque<Control>,
    /// Sends with request packets to post, in the caller's order.
    pub(crate) sends: VecDeque<Id<Txe>>,
    /// Sends with granted bytes to post. They go last, so a long message delays no short one.
    pub(crate) streams: VecDeque<Id<Txe>>,
    pub(crate) backoff: Backoff,
    /// The bytes of the answers to its atomics that are in `control`.
    pub(crate) owed: usize,
    /// The epoch of its last THROTTLE, and that of ours.
    pub(crate) throttled_us: u32,
    pub(crate) throttled: u32,

    /// What a device is told to remember it by. 0 once its place in the table is free.
    pub(crate) peer_hint: u32,
    pub(crate) liveness: Liveness,
}

impl Peer {
    pub(crate) fn construct(addr: Addr, rdma: Rdma, peer_hint: u32) -> Self {
        Self {
            addr,
            fi_addr: FiAddr::UNKNOWN,
            insertion: None,
            missing_at: 0,
            path: None,
            next_send_id: 0,
            next_recv_id: 0,
            early: 0,
            state: State::Unknown,
            epochs: Epochs::default(),
            numbering: Numbering::default(),
            handshake: PeerHandshake::NotRequested,
            rdma,
            undecided: Vec::new(),
            untold: Vec::new(),
            is_busy: false,
            control: VecDeque::new(),
            sends: VecDeque::new(),
            streams: VecDeque::new(),
            backoff: Backoff::default(),

            owed: 0,
            throttled_us: 0,
            throttled: 0,
            peer_hint,
            liveness: Liveness::Silent,
        }
    }

    /// What its handshake has said.
    pub(crate) fn features(&self) -> Option<Features> {
        if let PeerHandshake::Received(features) = self.handshake { Some(features) } else { None }
    }

    /// Whether it has a feature that every current provider has, until its handshake says.
    pub(crate) fn has(&self, feature: Features) -> bool {
        self.features().is_none_or(|features| features.contains(feature))
    }

    /// Whether a new operation need not wait for a resync or a query, and will not simply fail.
    pub(crate) fn takes_operations(&self) -> bool {
        self.state.is_open() && self.numbering.is_agreed()
    }

    /// Takes an operation that has failed off the queues, where its id could outlast its generation.
    #[cold]
    pub(crate) fn dequeue(&mut self, id: Id<Txe>) {
        self.sends.retain(|other| *other != id);
        self.streams.retain(|other| *other != id);
        self.undecided.retain(|other| *other != id);
    }

    /// The path on which an operation can go at once, since nothing is queued.
    #[inline(always)]
    pub(crate) fn free_path(&self) -> Option<&Path> {
        self.path.as_ref().filter(|_| !self.is_busy)
    }

    /// That, and the header of `msg` if it needs no receipt.
    #[inline(always)]
    pub(crate) fn eager(&self, msg: &Msg) -> Option<(&Path, PlainEager)> {
        let rtm = PlainEager { msg_id: self.next_send_id, tag: msg.tag, cq_data: msg.data };
        let is_plain = !msg.flags.contains(Flags::DELIVERY_COMPLETE) && !self.throttles();
        Some((self.free_path().filter(|_| is_plain)?, rtm))
    }

    /// Whether it has asked us to keep payloads until they are matched.
    #[inline(always)]
    pub(crate) fn throttles(&self) -> bool {
        self.throttled_us % 2 == 1
    }

    /// Whether it is known to have one of our additions. Only ours are on a device that names senders.
    pub(crate) fn takes(&self, addition: Features) -> bool {
        let is_ours = || self.path.as_ref().is_some_and(|path| path.caps.names_sender);
        self.features().map_or_else(is_ours, |features| features.contains(addition))
    }

    /// Whether its message ids go on when either end removes the other's address, as efa-rs's do.
    pub(crate) fn keeps_msg_ids(&self) -> bool {
        self.takes(Features::RMA_ERROR)
    }

    /// A peer with the C provider may have removed us too, and would then expect id 0.
    pub(crate) fn note_removal(&mut self, local: Addr) {
        if !self.keeps_msg_ids() && (self.next_send_id != 0 || self.features().is_some()) {
            self.start_queries(local);
        }
    }

    /// One that has forgotten us may know a packet's sender only by the raw address.
    pub(crate) fn start_queries(&mut self, local: Addr) {
        self.numbering.start_queries();
        self.choose_sender(local);
    }

    /// Its handshake does not count while a query is open, since it may have forgotten us.
    pub(crate) fn choose_sender(&mut self, local: Addr) {
        let features = self.features().filter(|_| self.numbering.queries_left == 0);
        if let Some(path) = &mut self.path {
            path.choose_sender(local, features);
        }
    }
}
