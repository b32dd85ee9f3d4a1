//! The safe direct endpoint.

use std::ops::ControlFlow;
use std::time::Duration;

use super::{DirectAttr, DirectLimits, RawDirectEp};
use crate::internal::{Notifier, RawEndpoint, SafeEp};
use crate::{
    Addr, Av, Cntr, Completion, CqSource, Destination, Error, Flags, Match, Msg, PostFailed,
    RmaIov, Side, Source, WaitHandle,
};

/// An `efa-direct` or datagram endpoint: untagged messages of one packet, in any order, and the
/// device's own RDMA reads and writes. Only the low 32 bits of [`Msg::data`] are sent.
///
/// An operation takes its buffer and hands it back, with its [`Completion`] or in a [`PostFailed`].
/// To wait for one, bind the endpoint to a [`Cq`](crate::Cq).
///
/// ```
/// use efa_core::{Av, Buf, DirectAttr, DirectEp, Domain, Fabric, Msg, Settings};
///
/// let domain = Domain::open(&Fabric::open(Settings::from_env()?)?, None)?;
/// let av = Av::open(&domain);
/// let mut ep = DirectEp::open(&av, &DirectAttr::default())?;
/// ep.recv(Buf::new(&domain, 64)?, 1)?;
/// ep.inject(b"ping", Msg::to(av.insert(ep.addr())?).data(7))?;
/// let received = std::iter::repeat_with(|| ep.poll()).flatten().next().unwrap();
/// assert_eq!((received.len, received.data), (4, Some(7)));
/// # Ok::<(), efa_core::Error>(())
/// ```
#[derive(Debug)]
pub struct DirectEp(SafeEp<RawDirectEp>);

impl DirectEp {
    /// Opens an endpoint on the domain of `av`, which then [holds handles](Av::hold_handles).
    ///
    /// # Errors
    /// The device cannot create the queue pair or an address handle.
    pub fn open(av: &Av, attr: &DirectAttr) -> Result<Self, Error> {
        let raw = RawDirectEp::open(av, attr)?;
        // SAFETY: `RawDirectEp` is done with an operation's ranges when it completes. The wrapper is
        // private, and each method of `DirectEp` that writes a buffer takes a `Destination`.
        Ok(Self(unsafe { SafeEp::new(raw, av.domain()) }))
    }

    /// Delivers accepted operations, closes the endpoint, and drops the buffers that it still has.
    ///
    /// # Errors
    /// An inject or a quiet operation did not reach its peer: see [`RawDirectEp::close`].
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

    /// Returns the endpoint's size limits.
    pub fn limits(&self) -> DirectLimits {
        self.0.raw().limits()
    }

    /// Makes `cntr` count operations of these `kinds`, as [`RawDirectEp::bind_cntr`] does.
    ///
    /// # Errors
    /// `kinds` is empty, is not within [`Cntr::KINDS`], or overlaps another counter's.
    pub fn bind_cntr(&mut self, cntr: &Cntr, kinds: Flags) -> Result<(), Error> {
        self.0.raw_mut().bind_cntr(cntr, kinds)
    }

    /// Sends `buf` as one message.
    ///
    /// # Errors
    /// [`Error::Again`], an unknown peer, a tag, or a message that is [too long](Self::limits).
    #[inline]
    pub fn send<B: Source>(&mut self, buf: B, msg: Msg, context: u64) -> Result<(), PostFailed<B>> {
        self.0.post(buf, context, |raw, iovs, key| raw.send(iovs, msg, key, Flags::COMPLETION))
    }

    /// Sends a copy of `bytes`. There is no completion unless it fails.
    ///
    /// # Errors
    /// [`Error::Again`], an unknown peer, a tag, or a message that is [too long](Self::limits).
    #[inline]
    pub fn inject(&mut self, bytes: &[u8], msg: Msg) -> Result<(), Error> {
        let iov = self.0.inline_iov(bytes);
        self.0.call(|raw, _| raw.send(&[iov], msg, 0, Flags::INJECT))
    }

    /// Receives one message into `buf`. A longer one fails it with [`Error::Truncated`].
    ///
    /// On a [zero-copy](DirectAttr::is_zero_copy) endpoint the adapter writes `buf` itself, and
    /// senders wait until a receive is posted.
    ///
    /// # Errors
    /// [`Error::Again`], more than four buffers, or a buffer shorter than the prefix.
    #[inline]
    pub fn recv<B: Destination>(&mut self, buf: B, context: u64) -> Result<(), PostFailed<B>> {
        self.0.post(buf, context, |raw, iovs, key| {
            raw.recv(iovs, Match::untagged(), key, Flags::COMPLETION)
        })
    }

    /// Writes `buf` to a peer's memory, and completes once the bytes are there.
    ///
    /// # Errors
    /// `msg` has a tag, or [`RawDirectEp::write`] fails.
    #[inline]
    pub fn write<B: Source>(
        &mut self,
        buf: B,
        to: impl AsRef<[RmaIov]>,
        msg: Msg,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let to = to.as_ref();
        self.0.post(buf, context, |raw, iovs, key| {
            msg.check_write().and_then(|()| raw.write(iovs, to, msg, key, Flags::COMPLETION))
        })
    }

    /// Writes a copy of `bytes` to one range. There is no completion unless it fails.
    ///
    /// # Errors
    /// `msg` has a tag, or [`RawDirectEp::write`] fails.
    #[inline]
    pub fn inject_write(&mut self, bytes: &[u8], to: RmaIov, msg: Msg) -> Result<(), Error> {
        msg.check_write()?;
        let iov = self.0.inline_iov(bytes);
        self.0.call(|raw, _| raw.write(&[iov], &[to], msg, 0, Flags::INJECT))
    }

    /// Reads a peer's memory into `buf`.
    ///
    /// # Errors
    /// `msg` has a tag or data, or [`RawDirectEp::read`] fails.
    #[inline]
    pub fn read<B: Destination>(
        &mut self,
        buf: B,
        from: impl AsRef<[RmaIov]>,
        msg: Msg,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let from = from.as_ref();
        self.0.post(buf, context, |raw, iovs, key| {
            msg.check_read().and_then(|()| raw.read(iovs, from, msg, key, Flags::COMPLETION))
        })
    }

    /// Fails the receive with `context` with [`Error::Canceled`]. Returns whether it did.
    ///
    /// An adapter cannot give back a posted buffer, so on a [zero-copy](DirectAttr::is_zero_copy)
    /// endpoint the receive usually stays posted: see [`RawDirectEp::cancel`].
    pub fn cancel(&mut self, context: u64) -> bool {
        self.0.cancel(context)
    }

    /// Returns the next completion, if there is one. It never blocks.
    #[inline]
    pub fn poll(&mut self) -> Option<Completion> {
        self.0.poll(RawDirectEp::poll)
    }
}

impl CqSource for DirectEp {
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
