//! The safe endpoint.

/// A closure that is always inlined. Arguments that pass through memory are reloaded in other
/// widths, and such a load waits for every earlier store, a ring's among them.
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

/// A reliable datagram endpoint: messages to and from any number of peers, each peer's in order,
/// and reads, writes and atomics on their [`Window`](crate::Window)s.
///
/// An operation takes its buffer and hands it back, with its [`Completion`] or in a [`PostFailed`].
/// Its `context` is any number, and comes back too. Nothing moves unless the endpoint is
/// [polled](Self::poll), directly or through a [`Cq`](crate::Cq).
#[derive(Debug)]
pub struct Ep(SafeEp<RawEp>);

impl Ep {
    /// Opens an endpoint on the domain of `av`, ready for use.
    pub fn open(av: &Av, attr: &EpAttr) -> Result<Self, Error> {
        let raw = RawEp::open(av, attr)?;
        // SAFETY: `RawEp` is done with an operation's ranges when it completes. The wrapper is private,
        // and each method of `Ep` that writes a buffer takes a `Destination`.
        Ok(Self(unsafe { SafeEp::new(raw, av.domain()) }))
    }

    /// Delivers what it has accepted, closes, and drops the buffers that it has.
    ///
    /// # Errors
    /// An inject or a quiet operation is lost: see [`RawEp::close`].
    pub fn close(mut self) -> Result<(), Error> {
        self.0.raw_mut().linger()
    }

    /// The address at which peers reach it.
    pub fn addr(&self) -> Addr {
        self.0.raw().addr()
    }

    /// Its address vector.
    pub fn av(&self) -> &Av {
        self.0.raw().av()
    }

    /// The longest payload for [`inject`](Self::inject).
    pub fn inject_size(&self) -> usize {
        self.0.raw().inject_size()
    }

    /// What it holds now.
    pub fn usage(&self) -> Usage {
        self.0.raw().usage()
    }

    /// Whether every operation's completion has been read.
    pub fn is_idle(&self) -> bool {
        self.0.bufs().is_empty()
    }

    /// Sends `buf` as one message.
    #[inline(always)]
    pub fn send<B: Source>(&mut self, buf: B, msg: Msg, context: u64) -> Result<(), PostFailed<B>> {
        let post =
            hot!(|raw: &mut RawEp, iovs: &[Iov], key| raw.send(iovs, msg, key, Flags::COMPLETION));
        self.0.post(buf, context, post)
    }

    /// Sends a copy of `bytes`. There is no completion unless it fails.
    #[inline(always)]
    pub fn inject(&mut self, bytes: &[u8], msg: Msg) -> Result<(), Error> {
        let iov = self.0.inline_iov(bytes);
        // The short way touches no other operation, so it needs no guard.
        if self.0.raw_mut().inject_at_once(iov, msg).is_none() {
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
    #[inline(always)]
    pub fn recv<B: Destination>(
        &mut self,
        buf: B,
        wanted: Match,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let post = hot!(|raw: &mut RawEp, iovs: &[Iov], key| raw.recv(
            iovs,
            wanted,
            key,
            Flags::COMPLETION
        ));
        self.0.post(buf, context, post)
    }

    /// Receives untagged messages into `buf`, one after another, until less of it is left than
    /// [`set_min_multi_recv`](Self::set_min_multi_recv) says.
    ///
    /// Each completion has its message as a [`SharedBuf`](crate::SharedBuf), and the last has
    /// [`Flags::MULTI_RECV`]. Once the others are dropped, that one's `unshare` gives `buf` back.
    pub fn recv_multi(
        &mut self,
        buf: Buf,
        wanted: Match,
        context: u64,
    ) -> Result<(), PostFailed<Buf>> {
        let flags = Flags::COMPLETION | Flags::MULTI_RECV;
        self.0.post_multi_recv(buf, context, |raw, iovs, key| raw.recv(iovs, wanted, key, flags))
    }

    /// See [`RawEp::set_min_multi_recv`].
    pub fn set_min_multi_recv(&mut self, least: usize) {
        self.0.raw_mut().set_min_multi_recv(least);
    }

    /// See [`RawEp::bind_cntr`].
    pub fn bind_cntr(&mut self, cntr: &Cntr, kinds: Flags) -> Result<(), Error> {
        self.0.raw_mut().bind_cntr(cntr, kinds)
    }

    /// See [`RawEp::bind_eq`].
    pub fn bind_eq(&mut self, eq: &EventQueue, context: usize) {
        self.0.raw_mut().bind_eq(eq, context);
    }

    /// See [`RawEp::wait_cntr`].
    pub fn wait_cntr(
        &mut self,
        cntr: &Cntr,
        threshold: u64,
        timeout: Duration,
    ) -> Result<bool, Error> {
        self.0.call(|raw, _| raw.wait_cntr(cntr, threshold, timeout))
    }

    /// Describes the message that a receive would take now.
    pub fn peek(&mut self, wanted: Match) -> Result<Option<Envelope>, Error> {
        self.0.call(|raw, _| raw.peek(wanted))
    }

    /// Sets aside the message that a receive would take now, so that a buffer can be made to fit.
    pub fn claim(&mut self, wanted: Match) -> Result<Option<Claim>, Error> {
        self.0.call(|raw, _| raw.claim(wanted))
    }

    /// Receives a claimed message, which uses up the claim if it succeeds.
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
    pub fn discard(&mut self, claim: &Claim) -> Result<(), Error> {
        self.0.call(|raw, _| raw.discard(claim))
    }

    /// See [`RawEp::discard_all`].
    pub fn discard_all(&mut self, wanted: Match) -> Result<usize, Error> {
        self.0.call(|raw, _| raw.discard_all(wanted))
    }

    /// See [`RawEp::count_immediates`].
    pub fn count_immediates(&mut self) {
        self.0.raw_mut().count_immediates();
    }

    /// See [`RawEp::expect`]. Its completion has `immediate` as its data.
    pub fn expect(&mut self, immediate: u64, count: u64, context: u64) -> Result<(), Error> {
        Ok(self.0.post((), context, |raw, _, key| raw.expect(immediate, count, key))?)
    }

    /// See [`RawEp::landed`].
    pub fn landed(&self, immediate: u64) -> u64 {
        self.0.raw().landed(immediate)
    }

    /// See [`RawEp::set_landed`].
    pub fn set_landed(&mut self, immediate: u64, count: u64) -> Result<(), Error> {
        self.0.raw_mut().set_landed(immediate, count)
    }

    /// Fails a receive or an expectation with this context with [`Error::Canceled`]. `false` if
    /// there is none that is still unmatched.
    pub fn cancel(&mut self, context: u64) -> bool {
        self.0.cancel(context)
    }

    /// Handles what has arrived and sends what is ready, leaving completions to be read later.
    #[inline]
    pub fn progress(&mut self) {
        self.0.call(|raw, _| raw.progress());
    }

    /// Returns the next completion, if there is one. It never blocks.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Completion> {
        self.0.poll(RawEp::poll)
    }

    /// Returns the next completion, or [`Error::TimedOut`]. See [`RawEp::wait`].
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
