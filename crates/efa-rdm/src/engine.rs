//! Protocol v4, with no I/O and no clock of its own.
//!
//! The engine is told what arrived, and is asked what to send. Handling a packet never posts one:
//! it queues work on the peer, and the same call to [`Engine::progress`] then posts it. That is what
//! lets a device lend its receive buffer while the packet is handled in place.
//!
//! | Aspect | Job |
//! |---|---|
//! | `send`, `recv`, `rma`, `atomic` | the caller's operations |
//! | `arrive` | who sent a packet, and putting messages and atomics in order |
//! | `shortcut` | the usual packets, which skip most of that |
//! | `greet` | handshakes, and what waits for one |
//! | `deliver` | from a message's first packet to its completion |
//! | `target` | peers' writes, reads and atomics |
//! | `answer` | peers' answers to the caller's operations |
//! | `transmit`, `control` | whose turn it is; the packets that keep the protocol going |
//! | `read` | messages and writes that their receiver fetches |
//! | `confirm` | making sure that what was fetched was still the message |
//! | `outcome` | device completions and refusals |
//! | `abort` | one operation that fails, and telling its other side |
//! | `local_rma` | reads and writes within one host |
//! | `resync` | bringing a pair back after a lost packet |
//! | `restart` | the C provider's message ids, when an address is removed |
//! | `failure` | peers that fail for good |
//! | `close` | what is owed at the end |
//! | `watch` | probing silent peers, and forgetting gone ones |
//! | `backlog` | the limits on what peers make an endpoint hold |
//! | `discard` | dropping messages that nobody will receive |
//! | `rail` | requests that a rail group gives up, and groups that it removes |
//! | `inspect` | describing what is unfinished, and peers |

mod abort;
mod answer;
mod arrive;
mod atomic;
mod backlog;
mod close;
mod confirm;
mod control;
mod deliver;
mod discard;
mod failure;
mod greet;
mod inspect;
mod local_rma;
mod outcome;
mod rail;
mod read;
mod recv;
mod restart;
mod resync;
mod rma;
mod send;
mod shortcut;
mod target;
#[cfg(test)]
mod tests;
mod transmit;
mod watch;

use std::collections::BTreeSet;
use std::time::Duration;

use efa_core::internal::{Completions, IovList};
use efa_core::{Addr, Av, Error, Settings};
use efa_device::internal::Port;
use rustc_hash::FxHashMap;
use slab::Slab;

use crate::matcher::Matcher;
use crate::multi_recv::MultiRecv;
use crate::peer::PeerId;
use crate::peer_table::PeerTable;
use crate::pke_pool::{PkeList, PkePool};
use crate::pool::{Id, Pool};
use crate::rdma::Rdma;
use crate::recv::{Parked, Recv};
use crate::request::Request;
use crate::rxe::Rxe;
use crate::txe::Txe;
use crate::wire::Features;
use crate::{EpAttr, Traffic};

/// The protocol state of one endpoint.
#[derive(Debug)]
pub(crate) struct Engine {
    pub(crate) completions: Completions,
    peers: PeerTable,
    /// Untagged, then tagged.
    matchers: [Matcher<Recv<Parked>, Id<Rxe>>; 2],
    /// The ranges of posted receives that have several.
    iov_lists: Slab<IovList>,
    multi_recvs: Slab<MultiRecv>,
    pub(crate) min_multi_recv: usize,
    txes: Pool<Txe>,
    /// How many of `txes` answer peers' reads, and so take none of the caller's room.
    responses: usize,
    rxes: Pool<Rxe>,
    pkes: PkePool,
    /// Our own packets that wait to be posted again.
    unsent: PkePool,
    requests: Pool<Request>,
    /// By sender and `msg_id`: the packets of messages that have overtaken an earlier one.
    early: FxHashMap<(PeerId, u32), PkeList>,
    /// Likewise: the unfinished messages that may have more than one request packet.
    begun: FxHashMap<(PeerId, u32), Id<Rxe>>,
    /// When, by the device's clock, there is work to do even if nothing arrives.
    due: Option<Duration>,
    /// Something has happened off the usual path, which may need [watching](Self::watch).
    is_watching: bool,
    /// Some peer is on a device that does not say when a peer has gone.
    must_probe: bool,
    /// When to look for silent peers, while any is waited for.
    next_look: Option<Duration>,
    /// The peers whose state changes once they are found silent.
    watched: BTreeSet<PeerId>,
    /// The highest backlog since memory was last given back.
    peak_backlog: usize,
    /// The peers that we have asked to keep their payloads.
    throttled: Vec<PeerId>,
    addr: Addr,
    settings: Settings,
    pub(crate) inject_size: usize,
    /// A payload up to this is copied, whether or not it is an inject.
    short_size: usize,
    /// An operation was posted with `MORE`, and its doorbell may not have been rung since.
    may_hold_batch: bool,
    /// What we tell peers that we can do.
    features: Features,
    /// An operation that the peer has no receive for fails, and is not sent again.
    reports_rnr: bool,
    rng: fastrand::Rng,
    bad_packets: u64,
    /// If it is a rail of a group.
    rail: Option<Box<rail::Rail>>,
    pub(crate) traffic: Traffic,
}

/// What an endpoint holds at one moment. All but `peers` and `bad_packets` are 0 when it has nothing to do.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Usage {
    /// Operations that are queued or under way, and answers to peers' reads.
    pub txes: usize,
    /// Messages that are unexpected or claimed, and messages and writes that are partly received.
    pub rxes: usize,
    /// Copies of packets that came unexpected or out of order, or were refused.
    pub pkes: usize,
    /// Requests that the device has not completed.
    pub requests: usize,
    /// Receives that no message has matched.
    pub posted: usize,
    /// Messages that no receive has matched.
    pub unexpected: usize,
    /// Messages that are held because they have overtaken an earlier one.
    pub reordered: usize,
    /// The bytes that count against [`Settings::backlog_soft_limit`].
    pub backlog: usize,
    /// The peers that it has state for.
    pub peers: usize,
    /// How many packets have been dropped as malformed or senseless.
    pub bad_packets: u64,
}

impl Engine {
    pub(crate) fn construct(av: &Av, addr: Addr, attr: &EpAttr) -> Self {
        let caps = &av.domain().device().attr().caps;
        let mut settings = av.domain().settings().clone();
        settings.tx_size = attr.tx_size.unwrap_or(settings.tx_size).clamp(1, Settings::MAX_QUEUE);
        settings.rx_size =
            attr.rx_size.unwrap_or(Settings::MAX_QUEUE).clamp(1, Settings::MAX_QUEUE);
        settings.rx_window_size = settings.rx_window_size.max(1);
        settings.backlog_soft_limit =
            settings.backlog_soft_limit.min(settings.backlog_hard_limit / 2);
        let features = greet::features(caps, attr, &settings);
        let presumed = attr.homogeneous_peers.then(|| Rdma::between(features, features, true));
        Self {
            completions: Completions::default(),
            peers: PeerTable::construct(av, addr, presumed.unwrap_or_default()),
            matchers: Default::default(),
            iov_lists: Slab::new(),
            multi_recvs: Slab::new(),
            min_multi_recv: crate::MIN_MULTI_RECV,
            txes: Pool::default(),
            responses: 0,
            rxes: Pool::apart(),
            pkes: PkePool::default(),
            unsent: PkePool::default(),
            requests: Pool::default(),
            early: FxHashMap::default(),
            begun: FxHashMap::default(),
            due: None,
            is_watching: false,
            must_probe: false,
            next_look: None,
            watched: BTreeSet::new(),
            peak_backlog: 0,
            throttled: Vec::new(),
            addr,
            inject_size: crate::inject_size(caps),
            short_size: crate::inject_size(caps).min(settings.max_memcpy_size),
            may_hold_batch: false,
            features,
            reports_rnr: attr.reports_rnr,
            settings,
            rng: fastrand::Rng::with_seed(addr.connid.into()),
            bad_packets: 0,
            rail: None,
            traffic: Traffic::default(),
        }
    }

    /// Handles what has arrived, and posts what is ready.
    #[inline(always)]
    pub(crate) fn progress(&mut self, port: &mut Port) {
        self.peers.notice_removals();
        port.poll(self);
        if self.is_watching {
            self.watch(port);
        }
        self.transmit(port);
    }

    /// Ends each of the caller's calls that may have used the device or completed something.
    #[inline(always)]
    pub(crate) fn wake_waiters(&mut self, port: &mut Port) {
        if self.completions.has_waiters() {
            let due = self.due();
            self.completions.wake_waiters(port, due);
        }
    }

    /// When it next has work, unless the device has something before.
    pub(crate) fn due(&self) -> Duration {
        let to_send = self.due.filter(|_| !self.peers.busy.is_empty());
        let to_look =
            (self.is_watching && self.needs_look()).then(|| self.next_look.unwrap_or_default());
        to_send.into_iter().chain(to_look).min().unwrap_or(Duration::MAX)
    }

    #[inline(always)]
    pub(crate) fn av(&self) -> &Av {
        self.peers.av()
    }

    pub(crate) fn usage(&self) -> Usage {
        Usage {
            txes: self.txes.len(),
            rxes: self.rxes.len(),
            pkes: self.pkes.len() + self.unsent.len(),
            requests: self.requests.len(),
            posted: self.posted(),
            unexpected: self.unexpected(),
            reordered: self.early.len(),
            backlog: self.backlog(),
            peers: self.peers.len(),
            bad_packets: self.bad_packets,
        }
    }

    #[inline(always)]
    fn has_tx_room(&self) -> bool {
        self.txes.len() - self.responses < self.settings.tx_size
    }

    #[inline(always)]
    fn posted(&self) -> usize {
        self.matchers[0].posted() + self.matchers[1].posted()
    }

    fn unexpected(&self) -> usize {
        self.matchers[0].unexpected() + self.matchers[1].unexpected()
    }

    /// Counts a call that finds a queue full.
    #[cold]
    fn again(&mut self) -> Error {
        self.traffic.refused_calls += 1;
        Error::Again
    }

    #[inline(always)]
    fn matcher(&mut self, tag: Option<u64>) -> &mut Matcher<Recv<Parked>, Id<Rxe>> {
        &mut self.matchers[usize::from(tag.is_some())]
    }
}

/// Refuses more ranges than an operation takes.
#[inline(always)]
fn check_count<T>(iovs: &[T]) -> Result<(), Error> {
    if iovs.len() > efa_core::IOV_LIMIT {
        return Err(Error::invalid("an operation takes at most four ranges on each side"));
    }
    Ok(())
}
