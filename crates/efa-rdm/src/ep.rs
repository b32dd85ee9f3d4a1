//! The safe endpoint.

/// Marks a closure `#[inline(always)]`. Arguments that pass through memory are reloaded in other
/// widths, and such a load waits for every earlier store, including those to a shared ring.
macro_rules! hot {
    ($closure:expr) => {
        std::convert::identity(
            #[inline(always)]
            $closure,
        )
    };
}

mod rma;

use std::ops::ControlFlow;
use std::time::Duration;

use efa_core::internal::{Notifier, RawEndpoint, SafeEp};
use efa_core::{
    Addr, Av, Buf, Cntr, Completion, CqSource, Destination, Error, EventQueue, FiAddr, Flags, Iov,
    Match, Msg, PostFailed, Side, Source, WaitHandle,
};

use crate::{Claim, Endpoint, Envelope, EpAttr, Outstanding, RawEp, Usage};

/// A reliable datagram endpoint (`FI_EP_RDM`): messages to and from any number of peers, in order
/// per peer, and reads, writes and atomics on their [`Window`](crate::Window)s.
///
/// An operation takes its buffer and returns it, in its [`Completion`] or in a [`PostFailed`]. Its
/// `context` is any number, and is returned too. Progress is manual: the endpoint must be
/// [polled](Self::poll), directly or through a [`Cq`](crate::Cq).
#[derive(Debug)]
pub struct Ep(SafeEp<RawEp>);

impl Ep {
    /// Opens an endpoint on the domain of `av`, ready for use.
    ///
    /// # Errors
    /// The device cannot create the queue pair, or its packets are shorter than 256 bytes.
    pub fn open(av: &Av, attr: &EpAttr) -> Result<Self, Error> {
        let raw = RawEp::open(av, attr)?;
        // SAFETY: `RawEp` is done with an operation's ranges when it completes. The wrapper is
        // private, and each method of `Ep` that writes a buffer takes a `Destination`.
        Ok(Self(unsafe { SafeEp::new(raw, av.domain()) }))
    }

    /// Delivers accepted operations, closes the endpoint, and drops the buffers that it still has.
    ///
    /// # Errors
    /// An inject or a quiet operation did not reach its peer: see [`RawEp::close`].
    pub fn close(mut self) -> Result<(), Error> {
        self.0.raw_mut().linger()
    }

    /// Returns the address at which peers reach the endpoint.
    pub fn addr(&self) -> Addr {
        self.0.raw().addr()
    }

    /// Returns the endpoint's address vector.
    pub fn av(&self) -> &Av {
        self.0.raw().av()
    }

    /// Returns the longest payload for [`inject`](Self::inject).
    pub fn inject_size(&self) -> usize {
        self.0.raw().inject_size()
    }

    /// Returns the resources that the endpoint is using now.
    pub fn usage(&self) -> Usage {
        self.0.raw().usage()
    }

    /// Whether every operation's completion has been read.
    pub fn is_idle(&self) -> bool {
        self.0.bufs().is_empty()
    }

    /// Sends `buf` as one message.
    ///
    /// # Errors
    /// [`Error::Again`] if the send queue is full, an unknown peer, or more than four buffers.
    #[inline]
    pub fn send<B: Source>(&mut self, buf: B, msg: Msg, context: u64) -> Result<(), PostFailed<B>> {
        let post =
            hot!(|raw: &mut RawEp, iovs: &[Iov], key| raw.send(iovs, msg, key, Flags::COMPLETION));
        self.0.post(buf, context, post)
    }

    /// Sends a copy of `bytes`. There is no completion unless it fails.
    ///
    /// # Errors
    /// [`Error::Again`], an unknown peer, or more bytes than [`inject_size`](Self::inject_size).
    #[inline(always)]
    pub fn inject(&mut self, bytes: &[u8], msg: Msg) -> Result<(), Error> {
        let iov = self.0.inline_iov(bytes);
        // The fast path touches no other operation, so a panic in it need not poison the buffers.
        if self.0.raw_mut().try_fast_inject(iov, msg).is_none() {
            std::hint::cold_path();
            return self.inject_any(&[iov], &{ msg });
        }
        Ok(())
    }

    #[inline(never)]
    fn inject_any(&mut self, iovs: &[Iov], msg: &Msg) -> Result<(), Error> {
        self.0.call(|raw, _| raw.send(iovs, *msg, 0, Flags::INJECT))
    }

    /// Receives one message into `buf`. A longer one fills it, and fails with [`Error::Truncated`].
    ///
    /// # Errors
    /// [`Error::Again`] if the receive queue is full, an unknown peer, or more than four buffers.
    #[inline(always)]
    pub fn recv<B: Destination>(
        &mut self,
        buf: B,
        wanted: Match,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let flags = Flags::COMPLETION;
        let post = hot!(|raw: &mut RawEp, iovs: &[Iov], key| raw.recv(iovs, wanted, key, flags));
        self.0.post(buf, context, post)
    }

    /// Receives untagged messages into `buf`, one after another, until less room is left than
    /// [`set_min_multi_recv`](Self::set_min_multi_recv) says (`FI_MULTI_RECV`).
    ///
    /// Each completion has its message as a [`SharedBuf`](crate::SharedBuf), and the last has
    /// [`Flags::MULTI_RECV`]. Once the others are dropped, that one's `unshare` gives `buf` back.
    ///
    /// # Errors
    /// [`Error::Again`] if the receive queue is full, an unknown peer, or a tag in `wanted`.
    pub fn recv_multi(
        &mut self,
        buf: Buf,
        wanted: Match,
        context: u64,
    ) -> Result<(), PostFailed<Buf>> {
        let flags = Flags::COMPLETION | Flags::MULTI_RECV;
        self.0.post_multi_recv(buf, context, |raw, iovs, key| raw.recv(iovs, wanted, key, flags))
    }

    /// Sets the room below which a multi-receive ends. The default is [`crate::MIN_MULTI_RECV`].
    pub fn set_min_multi_recv(&mut self, least: usize) {
        self.0.raw_mut().set_min_multi_recv(least);
    }

    /// Makes `cntr` count operations of these `kinds`, as [`RawEp::bind_cntr`] does.
    ///
    /// # Errors
    /// `kinds` is empty, is not within [`Cntr::KINDS`], or overlaps another counter's.
    pub fn bind_cntr(&mut self, cntr: &Cntr, kinds: Flags) -> Result<(), Error> {
        self.0.raw_mut().bind_cntr(cntr, kinds)
    }

    /// Sends errors that belong to no operation to `eq`, with `context`, instead of the log.
    pub fn bind_eq(&mut self, eq: &EventQueue, context: usize) {
        self.0.raw_mut().bind_eq(eq, context);
    }

    /// Progresses the endpoint until `cntr` reaches `threshold` (`true`) or counts a failure.
    ///
    /// # Errors
    /// [`Error::TimedOut`] if neither happens in time.
    pub fn wait_cntr(
        &mut self,
        cntr: &Cntr,
        threshold: u64,
        timeout: Duration,
    ) -> Result<bool, Error> {
        self.0.call(|raw, _| raw.wait_cntr(cntr, threshold, timeout))
    }

    /// Describes the message that a receive would match now (`FI_PEEK`).
    ///
    /// # Errors
    /// `wanted` names a peer that is not in the address vector.
    pub fn peek(&mut self, wanted: Match) -> Result<Option<Envelope>, Error> {
        self.0.call(|raw, _| raw.peek(wanted))
    }

    /// Reserves the message that a receive would match now, so that a buffer can be made to fit.
    ///
    /// # Errors
    /// `wanted` names a peer that is not in the address vector.
    pub fn claim(&mut self, wanted: Match) -> Result<Option<Claim>, Error> {
        self.0.call(|raw, _| raw.claim(wanted))
    }

    /// Receives a claimed message. A successful post consumes the claim.
    ///
    /// # Errors
    /// The claim is consumed or is another endpoint's, or there are more than four buffers.
    pub fn recv_claimed<B: Destination>(
        &mut self,
        buf: B,
        claim: &Claim,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        self.0.post(buf, context, |raw, iovs, key| {
            raw.recv_claimed(iovs, claim, key, Flags::COMPLETION)
        })
    }

    /// Drops a claimed message. Its sender sees it as received.
    ///
    /// # Errors
    /// The claim is consumed or is another endpoint's.
    pub fn discard(&mut self, claim: &Claim) -> Result<(), Error> {
        self.0.call(|raw, _| raw.discard(claim))
    }

    /// Drops the unexpected messages that match `wanted`, and returns how many.
    ///
    /// # Errors
    /// `wanted` names a peer that is not in the address vector.
    pub fn discard_all(&mut self, wanted: Match) -> Result<usize, Error> {
        self.0.call(|raw, _| raw.discard_all(wanted))
    }

    /// Counts peers' writes by their remote CQ data from now on, instead of completing each.
    pub fn count_immediates(&mut self) {
        self.0.raw_mut().count_immediates();
    }

    /// Completes, with `immediate` as its data, once `count` writes with `immediate` have landed.
    ///
    /// # Errors
    /// [`count_immediates`](Self::count_immediates) has not been called.
    pub fn expect(&mut self, immediate: u64, count: u64, context: u64) -> Result<(), Error> {
        Ok(self.0.post((), context, |raw, _, key| raw.expect(immediate, count, key))?)
    }

    /// Returns how many writes with `immediate` have landed and met no expectation yet.
    pub fn landed(&self, immediate: u64) -> u64 {
        self.0.raw().landed(immediate)
    }

    /// Sets the count of `immediate`, as [`RawEp::set_landed`] does.
    ///
    /// # Errors
    /// [`count_immediates`](Self::count_immediates) has not been called.
    pub fn set_landed(&mut self, immediate: u64, count: u64) -> Result<(), Error> {
        self.0.raw_mut().set_landed(immediate, count)
    }

    /// Cancels the unmatched receive or expectation with `context`. Returns whether there was one.
    pub fn cancel(&mut self, context: u64) -> bool {
        self.0.cancel(context)
    }

    /// Handles received packets and sends pending ones, without reading a completion.
    #[inline]
    pub fn progress(&mut self) {
        self.0.call(|raw, _| raw.progress());
    }

    /// Returns the next completion, if there is one. It never blocks.
    #[inline]
    pub fn poll(&mut self) -> Option<Completion> {
        self.0.poll(hot!(|raw: &mut RawEp| raw.poll()))
    }

    /// Waits for the next completion. It sleeps if [`EpAttr::may_sleep`].
    ///
    /// # Errors
    /// [`Error::TimedOut`] if none arrives in time.
    #[inline]
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion, Error> {
        self.0.call(|raw, bufs| raw.wait_for(timeout, |raw| bufs.next(raw, RawEp::poll)))
    }
}

impl Endpoint for Ep {
    fn as_raw(&self) -> &RawEp {
        self.0.raw()
    }

    fn outstanding(&self) -> Vec<Outstanding> {
        let mut all = self.0.raw().outstanding();
        for one in &mut all {
            one.context = one.context.and_then(|key| self.0.bufs().context(key as usize));
        }
        all
    }

    fn handshake(&mut self, peer: FiAddr) -> Result<(), Error> {
        self.0.call(|raw, _| raw.handshake(peer))
    }

    fn drive_until<T>(
        &mut self,
        timeout: Duration,
        look: impl FnMut(&RawEp) -> Option<T>,
    ) -> Result<T, Error> {
        self.0.call(|raw, _| raw.drive_until(timeout, look))
    }
}

impl CqSource for Ep {
    type Completion = Completion;

    #[inline]
    fn drain(&mut self, side: Side, max: usize, take: impl FnMut(Completion) -> ControlFlow<()>) {
        self.0.drain(side, max, take);
    }

    fn arm(&mut self, side: Side, notifier: &Notifier) -> Duration {
        self.0.arm(side, notifier)
    }

    fn wait_handles(&mut self, each: impl FnMut(WaitHandle<'_>)) {
        self.0.wait_handles(each);
    }
}
