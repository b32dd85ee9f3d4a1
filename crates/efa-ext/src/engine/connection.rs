//! The driver's state for one peer.

mod grants;
mod posting;
mod shares;

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use efa_rdm::internal::RailEp;
use slab::Slab;
use tokio::sync::oneshot;

pub(super) use self::grants::{Fenced, fence_now};
use self::grants::{Granted, Revocations};
pub(super) use self::posting::Batch;
use super::channel::Channel;
use super::control_ep::ControlEp;
use super::landings::Landings;
use super::link::Link;
use super::peer::{CREDIT, PeerState, cost};
use super::rail::Rail;
use super::record::{Frame, FrameKind, Record};
use super::share::Share;
use super::shared::{AddrId, Shared};
use super::{Descriptor, PeerStats};
use crate::{Error, Fault, PeerError};

/// The most that a peer's unread messages may hold. Credit keeps all but notifications below it.
const MAX_HELD: usize = 16 * CREDIT;
/// For how many ticks a connection that has ended waits for its last frames to leave.
const LINGER: u32 = 10;

/// What a connection may use of its driver.
pub(super) struct Context {
    // Declared first, so that the devices stop before any memory is released.
    pub(super) control: Vec<ControlEp>,
    pub(super) rails: Vec<Option<Rail>>,
    /// The batches in flight, by their contexts.
    pub(super) batches: Slab<Batch>,
    /// What has happened to transfers, for the driver to handle.
    pub(super) events: VecDeque<(u64, TransferEvent)>,
    /// What the program learns at the end of the round. By then the peers' acknowledgements are sent,
    /// so it may exit at once.
    pub(super) results: Vec<Box<dyn FnOnce() + Send>>,
    pub(super) shared: Arc<Shared>,
    pub(super) now: Duration,
    /// After how many ticks a silent peer is dead.
    pub(super) timeout: u32,
    pub(super) peers_lost: u64,
}

#[derive(Debug)]
pub(super) enum TransferEvent {
    Failed(Error),
    /// A share has drained, or a notification has been acknowledged or lost.
    Finished,
}

/// Who waits for the acknowledgement of a message.
#[derive(Debug)]
pub(super) enum Sender {
    Program(oneshot::Sender<Result<(), Error>>),
    Transfer(u64),
}

/// Why a connection ends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Ending {
    /// One side has closed, with nothing in flight.
    Closed,
    Lost,
    Evicted,
}

#[derive(Debug)]
pub(super) struct Connection {
    pub(super) peer: Arc<PeerState>,
    pub(super) channel: Channel,
    pub(super) failure: Option<Error>,
    /// Makes the errors that name both engines.
    error: PeerError,
    stats: PeerStats,
    /// The messages that are not acknowledged, each with the offset of its end.
    senders: VecDeque<(u64, Sender)>,
    /// How much credit the peer has returned.
    credit_returned: u64,
    /// For how many ticks the connection has been dead.
    ticks_dead: u32,

    // As the initiator of transfers.
    shares: BTreeMap<u64, Share>,
    next_share: u64,
    /// The shares that have pieces to post, by class.
    queues: [VecDeque<u64>; 2],
    links: Vec<Link>,
    link_indexes: BTreeMap<(usize, AddrId), usize>,
    /// The peer's slot for the immediates of this engine.
    their_slot: Option<u16>,
    revoked: Revocations,
    /// The revoked grants that still have shares.
    draining: BTreeSet<u64>,
    /// The grants whose keys have changed since their descriptors were made.
    new_keys: BTreeMap<u64, Descriptor>,

    // As their target.
    pub(super) slot: Option<u16>,
    grants: BTreeMap<u64, Granted>,
    landings: Landings,
    /// How many fences have not finished.
    fences: usize,
}

impl Context {
    pub(super) fn rail(&mut self, index: usize) -> &mut Rail {
        self.rails[index].as_mut().expect("a rail opens before its regions are used")
    }

    pub(super) fn publish(&mut self, result: impl FnOnce() + Send + 'static) {
        self.results.push(Box::new(result));
    }

    fn answer(&mut self, sender: Sender, result: Result<(), Error>) {
        match sender {
            Sender::Program(reply) => self.publish(|| _ = reply.send(result)),
            Sender::Transfer(number) => {
                self.events
                    .extend(result.err().map(|error| (number, TransferEvent::Failed(error))));
                self.events.push_back((number, TransferEvent::Finished));
            }
        }
    }
}

impl Connection {
    pub(super) fn new(peer: Arc<PeerState>, slot: Option<u16>, cx: &mut Context) -> Self {
        let mut connection = Self {
            channel: Channel::new(peer.number),
            failure: None,
            error: PeerError::new(cx.shared.addr.0[0], peer.addr.0[0], Fault::ABORTED, None),
            stats: PeerStats {
                addr: peer.addr.to_string(),
                connection: peer.number,
                ..PeerStats::default()
            },
            senders: VecDeque::new(),
            credit_returned: 0,
            ticks_dead: 0,
            shares: BTreeMap::new(),
            next_share: 0,
            queues: Default::default(),
            links: Vec::new(),
            link_indexes: BTreeMap::new(),
            their_slot: None,
            revoked: Revocations::default(),
            draining: BTreeSet::new(),
            new_keys: BTreeMap::new(),
            slot,
            grants: BTreeMap::new(),
            landings: Landings::default(),
            fences: 0,
            peer,
        };
        if let Err(error) = connection.channel.add_routes(&mut cx.control, &connection.peer.addr) {
            connection.end(error, Ending::Lost, cx);
        }
        connection
    }

    pub(super) fn error(&self, fault: Fault, why: &'static str) -> Error {
        PeerError::new(self.error.local, self.error.peer, fault, Some(why)).into()
    }

    pub(super) fn stats(&self) -> PeerStats {
        let mut stats = self.stats.clone();
        stats.counters.queue_depth = self.shares.len() as u64;
        stats
    }

    pub(super) fn rails_down(&self) -> impl Iterator<Item = usize> {
        self.links.iter().filter(|link| link.failure.is_some()).map(|link| link.rail)
    }

    pub(super) fn send(&mut self, bytes: &[u8], sender: Sender, cx: &mut Context) {
        if let Some(error) = &self.failure {
            return cx.answer(sender, Err(error.clone()));
        }
        let uses_credit = matches!(sender, Sender::Program(_));
        self.channel.stream.push(&Record::Message { uses_credit }, bytes);
        self.senders.push_back((self.channel.stream.end(), sender));
        self.stats.messages_sent += 1;
    }

    pub(super) fn on_frame(&mut self, frame: &Frame, payload: &[u8], cx: &mut Context) {
        if self.failure.is_some() || frame.from < self.channel.theirs {
            return;
        } else if self.channel.theirs != 0 && frame.from != self.channel.theirs {
            return self.end_as_replaced(cx);
        }
        let is_first = self.channel.theirs == 0;
        self.channel.on_frame(frame);
        self.channel.needs_frame |= is_first || !payload.is_empty();
        while let Some((_, sender)) =
            self.senders.pop_front_if(|(end, _)| *end <= self.channel.stream.acked)
        {
            cx.answer(sender, Ok(()));
        }
        let credit = frame.taken.saturating_sub(self.credit_returned);
        self.credit_returned += credit;
        let room = CREDIT.saturating_sub(self.peer.credit.available_permits());
        self.peer.credit.add_permits(credit.min(room as u64) as usize);
        if is_first {
            self.their_slot = frame.slot;
            self.admit_all(cx);
        }
        match frame.kind {
            FrameKind::Hello => {}
            FrameKind::Data { offset } => self.on_data(offset, payload, cx),
            FrameKind::Close { is_drained: true } => {
                self.end(
                    self.error(Fault::NO_QP, "the peer has closed its engine"),
                    Ending::Closed,
                    cx,
                );
            }
            FrameKind::Close { .. } => {
                let why = "the peer has evicted this engine, or has taken it for dead";
                self.end(self.error(Fault::DISOWNED, why), Ending::Lost, cx);
            }
        }
    }

    pub(super) fn end_as_replaced(&mut self, cx: &mut Context) {
        let why = "the peer has given this connection up, and made a new one";
        self.end(self.error(Fault::DISOWNED, why), Ending::Lost, cx);
    }

    fn on_data(&mut self, offset: u64, bytes: &[u8], cx: &mut Context) {
        let records = self.channel.stream.on_data(offset, bytes).ok_or(MALFORMED);
        let handled = records.and_then(|records| {
            records
                .into_iter()
                .try_for_each(|(record, payload)| self.on_record(record, payload, cx))
        });
        if let Err(why) = handled {
            self.end(self.error(Fault::BAD_RESPONSE, why), Ending::Lost, cx);
        }
    }

    /// Returns why the peer must be dropped, if it must.
    fn on_record(
        &mut self,
        record: Record,
        payload: Vec<u8>,
        cx: &mut Context,
    ) -> Result<(), &'static str> {
        match record {
            Record::Message { uses_credit } => {
                if self.peer.status.borrow().held + cost(&payload) > MAX_HELD {
                    return Err("64 MiB of the peer's notifications are unread: call `recv`");
                }
                let (peer, shared) = (Arc::clone(&self.peer), Arc::clone(&cx.shared));
                self.stats.messages_received += 1;
                cx.publish(move || {
                    peer.deliver(payload, uses_credit);
                    shared.list(&peer);
                });
            }
            Record::Begin { share, pieces, count } => self.on_begin(share, pieces, count, cx)?,
            Record::End { share, count, written, read } => {
                self.stats.bytes_received = self.stats.bytes_received.saturating_add(written);
                self.stats.bytes_served = self.stats.bytes_served.saturating_add(read);
                self.on_end(share, count, cx)?;
            }
            Record::Retry { share, grant, fence } => self.on_retry(share, grant, fence, cx),
            Record::Revoked { grant } => self.on_revoked(grant, cx),
            Record::Landed { share } => self.on_landed(share, cx),
            Record::Keys { share } => {
                self.on_keys(share, Descriptor::from_bytes(&payload).map_err(|_| MALFORMED)?, cx);
            }
            Record::Refused { share } => self.on_refused(share, cx),
            Record::Revoke { grant } => self.on_revoke(grant, cx),
        }
        Ok(())
    }

    /// Posts and sends what is due. Returns whether to call again in the next round even if nothing
    /// happens, and whether that round should follow at once.
    pub(super) fn transmit(&mut self, cx: &mut Context) -> (bool, bool) {
        if let Some(exit) = self.channel.exit().filter(|_| self.failure.is_none()) {
            self.end(exit.clone(), Ending::Lost, cx);
        }
        let has_more = self.post(cx);
        if self.failure.is_none() {
            let header = (self.slot, self.peer.status.borrow().taken);
            self.channel.transmit(&mut cx.control, &cx.shared.addr, header);
        }
        (self.queues.iter().any(|queue| !queue.is_empty()), has_more)
    }

    pub(super) fn on_tick(&mut self, cx: &mut Context) {
        if self.failure.is_some() {
            self.ticks_dead += 1;
            return;
        }
        self.channel.on_tick();
        if self.channel.silence > cx.timeout {
            let (fault, why) = match self.channel.theirs {
                0 => (Fault::UNREACHABLE, "the peer has never answered: is that a running engine?"),
                _ => (Fault::UNRESPONSIVE, "the peer has fallen silent on every rail"),
            };
            return self.end(self.error(fault, why), Ending::Lost, cx);
        }
        self.links.iter_mut().for_each(|link| link.on_tick(cx.rail(link.rail)));
        self.fail_unreachable_shares(cx);
        self.fence_overdue_grants(cx);
    }

    /// Whether closing would lose nothing.
    pub(super) fn is_idle(&self) -> bool {
        let stream = &self.channel.stream;
        self.shares.is_empty() && self.grants.is_empty() && stream.acked == stream.end()
    }

    pub(super) fn end(&mut self, error: Error, ending: Ending, cx: &mut Context) {
        if self.failure.is_none() {
            self.failure = Some(error.clone());
            cx.shared.forget(&self.peer);
            cx.peers_lost += u64::from(ending != Ending::Closed);
            self.channel
                .send_close(&mut cx.control, ending == Ending::Closed && self.shares.is_empty());
            for link in self.links.iter().filter(|link| link.is_busy()) {
                cx.rail(link.rail).ep.abort(link.to, error.clone());
            }
            self.stop_shares(|_| true, &error, cx);
            self.senders.drain(..).for_each(|(_, sender)| cx.answer(sender, Err(error.clone())));
            self.end_grants(&error, ending != Ending::Closed, cx);
            if ending != Ending::Closed {
                tracing::warn!("lost a peer: {error}");
            }
        }
        let peer = Arc::clone(&self.peer);
        cx.publish(move || peer.fail(error, ending == Ending::Evicted));
    }

    /// Whether the connection has ended, and touches no memory any more.
    pub(super) fn is_released(&self) -> bool {
        self.failure.is_some() && self.shares.is_empty() && self.fences == 0
    }

    /// Whether it can be forgotten too. Its slot rests for a tick, so that no immediate is left.
    pub(super) fn is_over(&self, is_closing: bool) -> bool {
        let has_sent = !self.channel.has_frames_in_flight() && (is_closing || self.ticks_dead > 1);
        self.is_released() && (has_sent || self.ticks_dead > LINGER)
    }

    pub(super) fn remove_addresses(&mut self, cx: &mut Context) {
        self.channel.remove_routes(&mut cx.control, &self.error.clone().into());
        self.links.drain(..).for_each(|link| cx.rail(link.rail).remove(link.to));
    }
}

const MALFORMED: &str = "the peer has sent a malformed record";
