//! The wrapper that turns a raw endpoint, which borrows buffers, into a safe one, which owns them.

#[deny(unsafe_code)]
pub(crate) mod inflight_bufs;
#[deny(unsafe_code)]
pub(crate) mod payload;

use std::ops::ControlFlow;
use std::time::Duration;

use crate::internal::{InflightBufs, IovList, Notifier, RawEndpoint};
use crate::{
    Buf, Completion, CqEntry, CqSource, Desc, Domain, Element, Error, Iov, PostFailed, Side,
    Source, WaitHandle,
};

/// A raw endpoint and its buffers in flight. `Ep`, `DirectEp` and `Rails` each wrap one.
///
/// A post moves its buffer in, and gives the raw endpoint the buffer's ranges and a *key* as the
/// context. The entry with that key moves the buffer out again, in a [`Completion`].
#[derive(Debug)]
pub struct SafeEp<R> {
    // Declared first, so that the device has stopped using the buffers when they are dropped.
    raw: R,
    bufs: InflightBufs,
    domain: Domain,
}

impl<R: RawEndpoint> SafeEp<R> {
    /// Wraps `raw`, which has no operation outstanding.
    ///
    /// # Safety
    /// `raw` is done with an operation's ranges once the post has failed, the operation's entry has
    /// been read, or `raw` is dropped. The caller keeps the result private, and ensures that:
    /// - a `post` closure gives its ranges and key to one operation, which writes the ranges only
    ///   if the buffer is a [`Destination`](crate::Destination);
    /// - every other operation has context 0, and every entry is read through this wrapper;
    /// - an [`inline_iov`](Self::inline_iov) goes only to a call that copies it before returning.
    pub unsafe fn new(raw: R, domain: &Domain) -> Self {
        Self { raw, bufs: InflightBufs::default(), domain: domain.clone() }
    }

    /// Returns the raw endpoint.
    #[inline]
    pub fn raw(&self) -> &R {
        &self.raw
    }

    /// Returns the raw endpoint, for a call that touches no operation in flight. Other calls must
    /// use [`call`](Self::call).
    #[inline]
    pub fn raw_mut(&mut self) -> &mut R {
        &mut self.raw
    }

    /// Returns the buffers in flight.
    pub fn bufs(&self) -> &InflightBufs {
        &self.bufs
    }

    /// Makes a `call` that may drive the raw endpoint. A panic in it poisons `bufs`.
    #[inline]
    pub fn call<T>(&mut self, call: impl FnOnce(&mut R, &mut InflightBufs) -> T) -> T {
        self.bufs.guard(
            #[inline(always)]
            |bufs| call(&mut self.raw, bufs),
        )
    }

    /// Describes `values` as the payload of an inject or the operands of an atomic.
    #[inline]
    pub fn inline_iov<T: Element>(&self, values: &[T]) -> Iov {
        // SAFETY: an `Element` has no padding, and `new` requires that the result is only read,
        // while `values` is still borrowed.
        unsafe { Iov::new(values.as_ptr().cast(), size_of_val(values), Desc::NONE) }
    }

    /// Calls `post` with the ranges of `buf` and a key, and owns `buf` until the key completes.
    ///
    /// # Errors
    /// `post` failed, or an earlier panic poisoned the endpoint.
    #[inline(always)]
    pub fn post<B: Source>(
        &mut self,
        buf: B,
        context: u64,
        post: impl FnOnce(&mut R, &[Iov], usize) -> Result<(), Error>,
    ) -> Result<(), PostFailed<B>> {
        let (one, many): ([Iov; 1], IovList);
        let domain = &self.domain;
        // SAFETY: `bufs` owns `buf` until the operation is over, and `new` requires that only a
        // `Destination`, which nothing else can reach, is written.
        let iovs: &[Iov] = unsafe {
            match buf.ranges() {
                _ if let Some(part) = buf.part() => match part.0.iov(domain) {
                    Ok(iov) => {
                        one = [iov];
                        &one
                    }
                    Err(error) => return Err(PostFailed { buf, error }),
                },
                ([only], []) => {
                    one = [only.iov(domain)];
                    &one
                }
                (own, shared) => {
                    let own = own.iter().map(|buf| buf.iov(domain));
                    many = own.chain(shared.iter().map(|buf| buf.iov(domain))).collect();
                    &many
                }
            }
        };
        self.bufs.insert(
            buf,
            context,
            #[inline(always)]
            |key| post(&mut self.raw, iovs, key),
        )
    }

    /// Registers a single buffer with each of `domains`, and posts it with one range per domain.
    ///
    /// # Errors
    /// `buf` has several ranges, a registration or `post` failed, or the endpoint is poisoned.
    pub fn post_on_domains<B: Source>(
        &mut self,
        domains: &[Domain],
        buf: B,
        context: u64,
        post: impl FnOnce(&mut R, &[Iov], usize) -> Result<(), Error>,
    ) -> Result<(), PostFailed<B>> {
        // SAFETY: `bufs` owns `buf` until the operation is over, and `new` requires that only a
        // `Destination` is written. An empty range is never accessed.
        let iov = |domain| unsafe {
            match buf.ranges() {
                _ if let Some(part) = buf.part() => part.0.iov(domain),
                ([only], []) => only.register(domain).map(|()| only.iov(domain)),
                ([], [only]) => only.register(domain).map(|()| only.iov(domain)),
                ([], []) => Ok(Iov::new(std::ptr::dangling(), 0, Desc::NONE)),
                _ => Err(Error::invalid("this operation takes one buffer")),
            }
        };
        let iovs: Result<IovList, _> = domains.iter().map(iov).collect();
        self.bufs.insert(buf, context, |key| post(&mut self.raw, &iovs?, key))
    }

    /// Posts a multi-receive. Each entry with its key ends the use of the bytes that it names, and
    /// the one with `MULTI_RECV` ends the operation.
    ///
    /// # Errors
    /// `post` failed, or an earlier panic poisoned the endpoint.
    pub fn post_multi_recv(
        &mut self,
        buf: Buf,
        context: u64,
        post: impl FnOnce(&mut R, &[Iov], usize) -> Result<(), Error>,
    ) -> Result<(), PostFailed<Buf>> {
        let key = self.bufs.vacant_key();
        self.post(buf, context, post).map(|()| self.bufs.share(key))
    }

    /// Cancels the receive or expectation with the caller's `context`, if there is one.
    pub fn cancel(&mut self, context: u64) -> bool {
        self.call(|raw, bufs| raw.cancel_by_key(context, |key| bufs.context(key).unwrap_or(0)))
    }

    /// Returns the next completion among the entries that `poll` reads.
    #[inline]
    pub fn poll(&mut self, poll: impl FnMut(&mut R) -> Option<CqEntry>) -> Option<Completion> {
        self.bufs.next(&mut self.raw, poll)
    }
}

impl<R: RawEndpoint> CqSource for SafeEp<R> {
    type Completion = Completion;

    #[inline]
    fn drain(
        &mut self,
        side: Side,
        max: usize,
        mut take: impl FnMut(Completion) -> ControlFlow<()>,
    ) {
        self.call(
            #[inline(always)]
            |raw, bufs| {
                raw.drain(side, max, |entry| {
                    bufs.complete(entry).map_or(ControlFlow::Continue(()), &mut take)
                });
            },
        );
    }

    fn arm(&mut self, side: Side, notifier: &Notifier) -> Duration {
        self.call(|raw, _| raw.arm(side, notifier))
    }

    fn wait_handles(&mut self, each: impl FnMut(WaitHandle<'_>)) {
        self.raw.wait_handles(each);
    }
}
