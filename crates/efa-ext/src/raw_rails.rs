//! The rail group with libfabric's contract for buffers. A rail group uses one endpoint (a *rail*)
//! on each of several adapters as one. A *transfer* is one read or write, and a *piece* is one of
//! its RDMA requests. A write has *landed* once its data is in memory, and an *expectation* waits
//! for a number of those.

mod peers;
mod progress;
mod resets;
mod striped_op;

use std::collections::{BTreeMap, VecDeque};
use std::time::Duration;

use efa_rdm::internal::{Posted, RailEp};
use slab::Slab;

use self::peers::{PeerGroup, unknown};
use self::resets::Reset;
use self::striped_op::StripedOp;
use crate::rail_names::check_count;
use crate::validate;
use crate::{
    Av, CqEntry, CqSource, Domain, EpAttr, EpOps, Error, Fault, FiAddr, Flags, Iov, Layout, Match,
    Msg, PeerError, RailAddr, RailDesc, RawEp, Settings, Side, Waiter,
};
use efa_core::internal::{Completions, IovList, Linger, Notifier, RawEndpoint};

/// A rail group that borrows its buffers. [`Rails`](crate::Rails) is the safe form, and describes
/// the behaviour.
#[derive(Debug)]
pub struct RawRails {
    rails: Vec<RawEp>,

    /// The peer groups, by their index on the first rail.
    peers: BTreeMap<FiAddr, PeerGroup>,
    /// The peers that have a backlog, served round robin.
    busy: VecDeque<FiAddr>,
    transfers: Slab<StripedOp>,
    /// The batches of pieces in flight, each with the key of its transfer.
    batches: Slab<(usize, Posted)>,
    /// The immediates that peers have abandoned, and that cannot be used again yet.
    resets: Slab<Reset>,
    /// The keys of the resets that can advance.
    due_resets: Vec<usize>,
    /// Numbers the *notices*, which tell peers that this group abandoned an immediate or a peer.
    serial: u64,
    completions: Completions,
    /// Where the search for the least loaded rail starts, so that ties go round robin.
    next_rail: usize,
    /// A rail returned `Again`, and may have room later without any completion to say so.
    is_stalled: bool,
    waiters: Vec<Notifier>,
    waiter: Waiter,
}

impl RawRails {
    /// Opens an endpoint on each of `domains`, such as those of
    /// [`Place::nearest`](crate::Place::nearest). Their [`tx_size`](EpAttr::tx_size) defaults to
    /// the largest.
    ///
    /// # Errors
    /// There are not 1 to 64 domains, or an endpoint cannot be opened.
    pub fn open(domains: &[Domain], attr: &EpAttr) -> Result<Self, Error> {
        check_count(domains.len())?;
        // A few stalled peers would fill a queue of default size, and `WINDOW` limits each peer.
        let attr = &attr.clone().tx_size(attr.tx_size.unwrap_or(Settings::MAX_QUEUE));
        let avs = domains.iter().map(Av::open_with_unique_indexes);
        let rails = avs.map(|av| RawEp::open(&av, attr));
        let (mut rails, waiter) = (rails.collect::<Result<Vec<_>, _>>()?, Waiter::construct()?);
        let mut watched = Ok(());
        for rail in &mut rails {
            rail.become_rail();
            rail.wait_handles(|handle| watched = watched.clone().and(waiter.watch(handle)));
        }
        let mut completions = Completions::default();
        completions.count_immediates();
        watched.map(|()| Self {
            rails,

            peers: BTreeMap::new(),
            busy: VecDeque::new(),
            transfers: Slab::new(),
            batches: Slab::new(),
            resets: Slab::new(),
            due_resets: Vec::new(),
            serial: 0,
            completions,
            next_rail: 0,
            is_stalled: false,
            waiters: Vec::new(),
            waiter,
        })
    }

    /// Delivers accepted operations and closes the group, as dropping does.
    ///
    /// # Errors
    /// An unsignaled operation did not reach its peer: see [`RawEp::close`].
    pub fn close(mut self) -> Result<(), Error> {
        self.linger()
    }

    /// Returns the address at which other groups reach this one.
    pub fn addr(&self) -> RailAddr {
        RailAddr(self.rails.iter().map(RawEp::addr).collect())
    }

    /// Returns the wait object of [`wait`](Self::wait), for threads that share the group.
    pub fn waiter(&self) -> &Waiter {
        &self.waiter
    }

    /// Returns each rail's endpoint, for its [statistics](EpOps).
    pub fn rails(&self) -> &[RawEp] {
        &self.rails
    }

    /// Sends a message on the first rail. A range that is listed once per rail, as by
    /// [`RailMr::iovs`](crate::RailMr::iovs), is sent once.
    ///
    /// # Errors
    /// The peer has removed this group, a flag is unsupported, or [`RawEp::send`] fails.
    pub fn send(
        &mut self,
        iovs: &[Iov],
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        validate::check_send(&msg.with(flags))?;
        self.check_peer(msg.to)?;
        self.rails[0].send(&on_first_rail(iovs), msg, context, flags)
    }

    /// Posts a receive on the first rail. A range that is listed once per rail counts once.
    ///
    /// # Errors
    /// A flag or a field of `wanted` is unsupported, or [`RawEp::recv`] fails.
    pub fn recv(
        &mut self,
        iovs: &[Iov],
        wanted: Match,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        validate::check_recv(&wanted, flags)?;
        self.rails[0].recv(&on_first_rail(iovs), wanted, context, flags)
    }

    /// Drops the unexpected messages that match `wanted`, and returns how many. Their senders see
    /// them as received.
    ///
    /// # Errors
    /// `wanted` names an unknown peer, or ignores tag bits without a tag.
    pub fn discard_all(&mut self, wanted: Match) -> Result<usize, Error> {
        validate::check_match(&wanted)?;
        self.rails[0].discard_all(wanted)
    }

    /// Writes the segments of `layout` from a buffer that `locals` lists once per rail, as
    /// [`RailMr::iovs`](crate::RailMr::iovs) does. The write is always delivery complete.
    ///
    /// # Errors
    /// The peer is unknown or has removed this group, a segment is out of bounds, the buffer or the
    /// descriptor has the wrong number of rails, or there is a tag or an unsupported flag.
    pub fn write(
        &mut self,
        locals: &[Iov],
        (to, layout): (&RailDesc, Layout),
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        validate::check_write(&msg.with(flags), Flags::empty())?;
        self.start(locals, (to, layout), with_kind(msg, flags, Flags::WRITE), context)
    }

    /// Reads the segments of `layout` into a buffer that `locals` lists once per rail.
    ///
    /// # Errors
    /// `msg` has remote CQ data, or any cause for which [`write`](Self::write) fails.
    pub fn read(
        &mut self,
        locals: &[Iov],
        (from, layout): (&RailDesc, Layout),
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        validate::check_read(&msg.with(flags))?;
        self.start(locals, (from, layout), with_kind(msg, flags, Flags::READ), context)
    }

    fn start(
        &mut self,
        locals: &[Iov],
        (remote, layout): (&RailDesc, Layout),
        msg: Msg,
        context: usize,
    ) -> Result<(), Error> {
        let group = self.peers.get(&msg.to).ok_or_else(|| unknown(msg.to))?;
        for (what, has, whose, needs) in [
            ("buffer", locals.len(), "this", self.rails.len()),
            ("descriptor", remote.keys.len(), "the peer's", group.addr.0.len()),
        ] {
            if has != needs {
                let why = format!("the {what} is for {has} rails, and {whose} group has {needs}");
                return Err(Error::invalid(why));
            }
        }
        let transfer = StripedOp::construct(locals.into(), remote.clone(), layout, msg, context)?;
        if msg.data.is_some() {
            // The peer may have requested this write out of band, after a notice not yet read.
            self.rails[0].find_new_peers(Some(group.links[0].0));
            self.drain_rails(1);
        }
        self.check_peer(msg.to).inspect_err(|_| self.post_backlogs())?;
        let key = self.transfers.insert(transfer);
        self.start_or_hold(key);
        self.post_backlogs();
        Ok(())
    }

    /// Completes once `count` writes with `immediate` have landed, on any rails.
    ///
    /// # Errors
    /// None at present: a group always counts immediates.
    pub fn expect(&mut self, immediate: u64, count: u64, context: usize) -> Result<(), Error> {
        self.completions.expect(immediate, count, context).map(|()| self.wake_waiters())
    }

    /// Returns how many writes with `immediate` have landed and met no expectation yet.
    pub fn landed(&self, immediate: u64) -> u64 {
        self.completions.landed(immediate)
    }

    /// Sets the count of `immediate`. Zero abandons a request: writes with `immediate` that a peer
    /// started before it learns of this never count, and those not yet fully posted fail.
    ///
    /// That takes a round trip, after which the immediate can be used again. Peers need not poll
    /// for it. A peer that has stopped delays the call once, by 100 ms.
    ///
    /// # Errors
    /// None at present: a group always counts immediates.
    pub fn set_landed(&mut self, immediate: u64, count: u64) -> Result<(), Error> {
        if count == 0 {
            self.abandon(immediate);
        }
        self.completions.set_landed(immediate, count).map(|()| self.post_backlogs())
    }

    /// Cancels the unmatched receive or expectation with `context`. Returns whether there was one.
    pub fn cancel(&mut self, context: usize) -> bool {
        self.cancel_by_key(context as u64, |context| context as u64)
    }

    /// Returns the next completion, if there is one. It never blocks.
    pub fn poll(&mut self) -> Option<CqEntry> {
        if self.completions.wants_progress(Side::Both, 1) {
            self.progress();
        }
        self.completions.pop(Side::Both)
    }

    /// Waits for the next completion. It sleeps if [`EpAttr::may_sleep`].
    ///
    /// # Errors
    /// [`Error::TimedOut`] if none arrives in time.
    pub fn wait(&mut self, timeout: Duration) -> Result<CqEntry, Error> {
        self.wait_for(timeout, Self::poll)
    }

    pub(crate) fn wait_for<T>(
        &mut self,
        timeout: Duration,
        poll: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T, Error> {
        let arm = |rails: &mut Self, notifier: &Notifier| rails.arm(Side::Both, notifier);
        self.waiter.clone().wait(timeout, self, poll, arm).ok_or(Error::TimedOut)
    }

    fn undelivered_error(&self) -> Option<Error> {
        let (_, transfer) = self.transfers.iter().find(|(_, transfer)| transfer.is_unsignaled())?;
        let (own, peer) = (self.rails[0].addr(), self.peers.get(&transfer.peer)?.addr.0[0]);
        Some(PeerError::new(own, peer, Fault::RNR, Some(Linger::UNDELIVERED)).into())
    }

    /// Returns the work left in unsignaled transfers: their unposted segments, plus one each.
    fn unsignaled_segments(&self) -> usize {
        let unsignaled = self.transfers.iter().filter(|(_, transfer)| transfer.is_unsignaled());
        unsignaled.map(|(_, transfer)| transfer.segments_left() + 1).sum()
    }

    /// Describes the transfers and expectations for people, then adds each rail's [`EpOps::dump`].
    pub fn dump(&self) -> String {
        self.dump_with(|context| Some(context as u64))
    }

    pub(crate) fn dump_with(&self, context: impl Fn(usize) -> Option<u64>) -> String {
        let transfers = self.transfers.iter().map(|(_, it)| it.describe(context(it.context)));
        let expected = self.completions.expectations().map(|it| {
            let (landed, context) = (self.landed(it.immediate), context(it.context).unwrap_or(0));
            let (immediate, count) = (it.immediate, it.count);
            format!(
                "  expectation, context {context:#x}, immediate {immediate:#x}: {landed} of {count}\n"
            )
        });
        let head = format!("group of {} rails:\n", self.rails.len());
        let resets = self.resets.iter().map(|(_, reset)| reset.describe());
        let rails = self.rails.iter().map(EpOps::dump);
        [head].into_iter().chain(transfers).chain(resets).chain(expected).chain(rails).collect()
    }
}

impl RawEndpoint for RawRails {
    fn linger(&mut self) -> Result<(), Error> {
        if !self.rails.first().is_some_and(crate::RawEp::may_linger) {
            return Ok(());
        }
        let limit = Linger::Unsignaled.limit(self.rails[0].av().domain().settings());
        let mut result = Ok(());
        while let (Ok(()), left @ 1..) = (&result, self.unsignaled_segments()) {
            let has_advanced = |group: &mut Self| {
                group.progress();
                (group.unsignaled_segments() < left).then_some(())
            };
            result = self
                .wait_for(limit, has_advanced)
                .map_err(|error| self.undelivered_error().unwrap_or(error));
        }
        let result = self.completions.linger_result(result.err());
        self.rails.iter_mut().fold(result, |result, rail| result.and(rail.linger()))
    }

    fn cancel_by_key(&mut self, key: u64, key_of: impl Fn(usize) -> u64) -> bool {
        let is_found = self.completions.cancel_expectation(key, &key_of)
            || self.rails[0].cancel_by_key(key, key_of);
        self.wake_waiters();
        is_found
    }
}

impl Drop for RawRails {
    fn drop(&mut self) {
        self.linger_or_warn();
    }
}

fn with_kind(mut msg: Msg, flags: Flags, kind: Flags) -> Msg {
    msg.flags = (msg.flags | flags) & (Flags::COMPLETION | Flags::QUIET) | kind;
    msg
}

/// Removes each range that repeats the one before it with another rail's descriptor.
fn on_first_rail(iovs: &[Iov]) -> IovList {
    let mut iovs = IovList::from(iovs);
    let range = |iov: &Iov| (iov.addr(), iov.size());
    iovs.dedup_by(|next, kept| range(next) == range(kept) && next.desc() != kept.desc());
    iovs
}
