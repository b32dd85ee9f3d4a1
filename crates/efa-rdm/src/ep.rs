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

mod immediates;
mod rma;

use std::ops::ControlFlow;
use std::time::Duration;

use efa_core::internal::{InflightBufs, Notifier, RawEndpoint};
use efa_core::{
    Addr, Av, Buf, Cntr, Completion, CqSource, Desc, Destination, Domain, Error, EventQueue,
    FiAddr, Flags, Iov, Match, Msg, PostFailed, Side, Source, WaitHandle,
};

use crate::{Claim, Endpoint, Envelope, EpAttr, Outstanding, RawEp, Usage};

/// A reliable datagram endpoint: messages to and from any number of peers, each peer's in order,
/// and reads, writes and atomics on their [`Window`](crate::Window)s.
///
/// An operation takes its buffer and hands it back, with its [`Completion`] or in a [`PostFailed`].
/// Its `context` is any number, and comes back too. Nothing moves unless the endpoint is
/// [polled](Self::poll), directly or through a [`Cq`](crate::Cq).
#[derive(Debug)]
pub struct Ep {
    // Declared first, so that it has let go of the buffers before they are dropped.
    raw: RawEp,
    inflight: InflightBufs,
    domain: Domain,
}

impl Ep {
    /// Opens an endpoint on the domain of `av`, ready for use.
    pub fn open(av: &Av, attr: &EpAttr) -> Result<Self, Error> {
        Ok(Self {
            raw: RawEp::open(av, attr)?,
            inflight: InflightBufs::default(),
            domain: av.domain().clone(),
        })
    }

    /// Delivers what it has accepted, closes, and drops the buffers that it has.
    ///
    /// # Errors
    /// An inject or a quiet operation is lost: see [`RawEp::close`].
    pub fn close(mut self) -> Result<(), Error> {
        self.raw.linger()
    }

    /// The address at which peers reach it.
    pub fn addr(&self) -> Addr {
        self.raw.addr()
    }

    /// Its address vector.
    pub fn av(&self) -> &Av {
        self.raw.av()
    }

    /// The longest payload for [`inject`](Self::inject).
    pub fn inject_size(&self) -> usize {
        self.raw.inject_size()
    }

    /// What it holds now.
    pub fn usage(&self) -> Usage {
        self.raw.usage()
    }

    /// Whether every operation's completion has been read.
    pub fn is_idle(&self) -> bool {
        self.inflight.is_empty()
    }

    /// Sends `buf` as one message.
    #[inline(always)]
    pub fn send<B: Source>(&mut self, buf: B, msg: Msg, context: u64) -> Result<(), PostFailed<B>> {
        let post = hot!(|iovs: &[Iov], key| self.raw.send(iovs, msg, key, Flags::COMPLETION));
        // SAFETY: a send only reads, and is over with its completion or with `raw`.
        unsafe { self.inflight.lend(&self.domain, buf, context, post) }
    }

    /// Sends a copy of `bytes`. There is no completion unless it fails.
    #[inline(always)]
    pub fn inject(&mut self, bytes: &[u8], msg: Msg) -> Result<(), Error> {
        // SAFETY: an inject only reads, and has finished with the bytes when it returns.
        let iov = unsafe { copied(bytes) };
        // The short way touches no other operation, so it needs no guard.
        if self.raw.inject_at_once(iov, msg).is_none() {
            std::hint::cold_path();
            return self.inject_any(&[iov], &{ msg });
        }
        Ok(())
    }

    #[inline(never)]
    fn inject_any(&mut self, iovs: &[Iov], msg: &Msg) -> Result<(), Error> {
        self.inflight.guard(|_| self.raw.send(iovs, *msg, 0, Flags::INJECT))
    }

    /// Receives one message into `buf`. A longer one fills it, and fails with [`Error::Truncated`].
    #[inline(always)]
    pub fn recv<B: Destination>(
        &mut self,
        buf: B,
        wanted: Match,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let post = hot!(|iovs: &[Iov], key| self.raw.recv(iovs, wanted, key, Flags::COMPLETION));
        // SAFETY: `buf` is exclusive, and a receive is over with its completion or with `raw`.
        unsafe { self.inflight.lend(&self.domain, buf, context, post) }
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
        let post = |iovs: &[Iov], key| self.raw.recv(iovs, wanted, key, flags);
        // SAFETY: as for `recv`. Messages have places of their own, and the last says that it is.
        unsafe { self.inflight.lend_multi(&self.domain, buf, context, post) }
    }

    /// See [`RawEp::set_min_multi_recv`].
    pub fn set_min_multi_recv(&mut self, least: usize) {
        self.raw.set_min_multi_recv(least);
    }

    /// See [`RawEp::bind_cntr`].
    pub fn bind_cntr(&mut self, cntr: &Cntr, kinds: Flags) -> Result<(), Error> {
        self.raw.bind_cntr(cntr, kinds)
    }

    /// See [`RawEp::bind_eq`].
    pub fn bind_eq(&mut self, eq: &EventQueue, context: usize) {
        self.raw.bind_eq(eq, context);
    }

    /// See [`RawEp::wait_cntr`].
    pub fn wait_cntr(
        &mut self,
        cntr: &Cntr,
        threshold: u64,
        timeout: Duration,
    ) -> Result<bool, Error> {
        self.inflight.guard(|_| self.raw.wait_cntr(cntr, threshold, timeout))
    }

    /// Describes the message that a receive would take now.
    pub fn peek(&mut self, wanted: Match) -> Result<Option<Envelope>, Error> {
        self.inflight.guard(|_| self.raw.peek(wanted))
    }

    /// Sets aside the message that a receive would take now, so that a buffer can be made to fit.
    pub fn claim(&mut self, wanted: Match) -> Result<Option<Claim>, Error> {
        self.inflight.guard(|_| self.raw.claim(wanted))
    }

    /// Receives a claimed message, which uses up the claim if it succeeds.
    pub fn recv_claimed<B: Destination>(
        &mut self,
        buf: B,
        claim: &Claim,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let post = |iovs: &[Iov], key| self.raw.recv_claimed(iovs, claim, key, Flags::COMPLETION);
        // SAFETY: as for `recv`.
        unsafe { self.inflight.lend(&self.domain, buf, context, post) }
    }

    /// Drops a claimed message. Its sender sees it as received.
    pub fn discard(&mut self, claim: &Claim) -> Result<(), Error> {
        self.inflight.guard(|_| self.raw.discard(claim))
    }

    /// See [`RawEp::discard_all`].
    pub fn discard_all(&mut self, wanted: Match) -> Result<usize, Error> {
        self.inflight.guard(|_| self.raw.discard_all(wanted))
    }

    /// Fails a receive or an expectation with this context with [`Error::Canceled`]. `false` if
    /// there is none that is still unmatched.
    pub fn cancel(&mut self, context: u64) -> bool {
        self.inflight.guard(|inflight| {
            self.raw.cancel_by_key(context, |key| inflight.context(key).unwrap_or_default())
        })
    }

    /// Handles what has arrived and sends what is ready, leaving completions to be read later.
    #[inline]
    pub fn progress(&mut self) {
        self.inflight.guard(|_| self.raw.progress());
    }

    /// Returns the next completion, if there is one. It never blocks.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Completion> {
        self.inflight.next(hot!(|| self.raw.poll()))
    }

    /// Returns the next completion, or [`Error::TimedOut`]. See [`RawEp::wait`].
    #[inline]
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion, Error> {
        self.inflight
            .guard(|inflight| self.raw.wait_for(timeout, |raw| inflight.next(|| raw.poll())))
    }
}

impl Endpoint for Ep {
    fn as_raw(&self) -> &RawEp {
        &self.raw
    }

    fn outstanding(&self) -> Vec<Outstanding> {
        let mut all = self.raw.outstanding();
        for one in &mut all {
            one.context = one.context.and_then(|key| self.inflight.context(key as usize));
        }
        all
    }

    fn handshake(&mut self, peer: FiAddr) -> Result<(), Error> {
        self.inflight.guard(|_| self.raw.handshake(peer))
    }

    fn drive_until<T>(
        &mut self,
        timeout: Duration,
        look: impl FnMut(&RawEp) -> Option<T>,
    ) -> Result<T, Error> {
        self.inflight.guard(|_| self.raw.drive_until(timeout, look))
    }
}

impl CqSource for Ep {
    type Completion = Completion;

    #[inline]
    fn drain(&mut self, side: Side, max: usize, take: impl FnMut(Completion) -> ControlFlow<()>) {
        self.inflight.drain(&mut self.raw, side, max, take);
    }

    fn arm(&mut self, side: Side, bell: &Notifier) -> Duration {
        self.inflight.guard(|_| self.raw.arm(side, bell))
    }

    fn wait_handles(&mut self, each: impl FnMut(WaitHandle<'_>)) {
        self.raw.wait_handles(each);
    }
}

/// # Safety
/// The result goes to a call that only reads it, and has finished with it on return. `T` has no padding.
#[inline(always)]
unsafe fn copied<T>(values: &[T]) -> Iov {
    // SAFETY: by the caller.
    unsafe { Iov::new(values.as_ptr().cast(), size_of_val(values), Desc::NONE) }
}
