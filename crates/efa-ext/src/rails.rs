//! The safe rail group.

use std::ops::ControlFlow;
use std::time::Duration;

use crate::{
    Access, Buf, Completion, CqSource, Destination, Domain, EpAttr, Error, FiAddr, Flags, Iov,
    Layout, Match, Msg, PostFailed, RailAddr, RailDesc, RawEp, RawRails, Side, Source, WaitHandle,
    Window,
};
use efa_core::internal::{InflightBufs, Notifier, RawEndpoint};

/// Several adapters as one endpoint, for moving large or scattered memory to other groups.
///
/// A write or a read is cut into pieces, which go in batches to whichever rail is least loaded. It
/// is never refused for lack of room, and has one completion, once every piece has landed or after
/// one has failed and the others have ended. A write with [data](Msg::data) counts as one at its
/// target, when all of it is there. Transfers have no order among themselves.
///
/// [The crate's example](crate) writes two pages.
#[derive(Debug)]
pub struct Rails {
    // Declared first, so that it has let go of the buffers before they are dropped.
    raw: RawRails,
    inflight: InflightBufs,
    domains: Vec<Domain>,
}

impl Rails {
    /// See [`RawRails::open`].
    pub fn open(domains: &[Domain], attr: &EpAttr) -> Result<Self, Error> {
        let raw = RawRails::open(domains, attr)?;
        Ok(Self { raw, inflight: InflightBufs::default(), domains: domains.to_vec() })
    }

    /// Delivers what it has accepted, closes, and drops the buffers that it has.
    ///
    /// # Errors
    /// A quiet operation is lost: see [`RawEp::close`].
    pub fn close(mut self) -> Result<(), Error> {
        self.raw.linger()
    }

    /// The address at which other groups reach it.
    pub fn addr(&self) -> RailAddr {
        self.raw.addr()
    }

    /// See [`RawRails::rails`].
    pub fn rails(&self) -> &[RawEp] {
        self.raw.rails()
    }

    /// Whether every operation's completion has been read.
    pub fn is_idle(&self) -> bool {
        self.inflight.is_empty()
    }

    /// See [`RawRails::insert`].
    pub fn insert(&mut self, addr: &RailAddr) -> Result<FiAddr, Error> {
        self.inflight.guard(|_| self.raw.insert(addr))
    }

    /// See [`RawRails::remove`].
    pub fn remove(&mut self, peer: FiAddr) -> Result<(), Error> {
        self.inflight.guard(|_| self.raw.remove(peer))
    }

    /// Allocates `len` zero bytes and registers them with every rail. Any other buffer is
    /// registered by its first transfer.
    pub fn buf(&self, len: usize) -> Result<Buf, Error> {
        let buf = Buf::new(&self.domains[0], len)?;
        self.domains.iter().try_for_each(|domain| buf.register(domain)).map(|()| buf)
    }

    /// Opens `buf` to peers on every rail. They name it by its [`RailDesc`].
    pub fn window(&self, buf: Buf, access: Access) -> Result<Window, PostFailed<Buf>> {
        Window::open_with(&self.domains, buf, access)
    }

    /// Writes segments of one buffer to a peer's region. With `()` and no segments it only
    /// brings its data.
    pub fn write<B: Source>(
        &mut self,
        buf: B,
        to: (&RailDesc, Layout),
        msg: Msg,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let post = |iovs: &[Iov], key| self.raw.write(iovs, to, msg, key, Flags::COMPLETION);
        // SAFETY: a write only reads, and is over with its completion or with `raw`.
        unsafe { self.inflight.lend_to_all(&self.domains, buf, context, post) }
    }

    /// Fills segments of one buffer from a peer's region.
    pub fn read<B: Destination>(
        &mut self,
        buf: B,
        from: (&RailDesc, Layout),
        msg: Msg,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let post = |iovs: &[Iov], key| self.raw.read(iovs, from, msg, key, Flags::COMPLETION);
        // SAFETY: `buf` is exclusive, and a read is over with its completion or with `raw`.
        unsafe { self.inflight.lend_to_all(&self.domains, buf, context, post) }
    }

    /// [`Ep::send`](crate::Ep::send) on the first rail.
    pub fn send<B: Source>(&mut self, buf: B, msg: Msg, context: u64) -> Result<(), PostFailed<B>> {
        let post = |iovs: &[Iov], key| self.raw.send(iovs, msg, key, Flags::COMPLETION);
        // SAFETY: as for `write`.
        unsafe { self.inflight.lend(&self.domains[0], buf, context, post) }
    }

    /// [`Ep::recv`](crate::Ep::recv) on the first rail.
    pub fn recv<B: Destination>(
        &mut self,
        buf: B,
        wanted: Match,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        let post = |iovs: &[Iov], key| self.raw.recv(iovs, wanted, key, Flags::COMPLETION);
        // SAFETY: as for `read`.
        unsafe { self.inflight.lend(&self.domains[0], buf, context, post) }
    }

    /// See [`RawRails::discard_all`].
    pub fn discard_all(&mut self, wanted: Match) -> Result<usize, Error> {
        self.inflight.guard(|_| self.raw.discard_all(wanted))
    }

    /// See [`RawRails::expect`].
    pub fn expect(&mut self, immediate: u64, count: u64, context: u64) -> Result<(), Error> {
        let post = |_: &[Iov], key| self.raw.expect(immediate, count, key);
        // SAFETY: there is no buffer.
        Ok(unsafe { self.inflight.lend(&self.domains[0], (), context, post) }?)
    }

    /// See [`RawEp::landed`].
    pub fn landed(&self, immediate: u64) -> u64 {
        self.raw.landed(immediate)
    }

    /// See [`RawRails::set_landed`].
    pub fn set_landed(&mut self, immediate: u64, count: u64) -> Result<(), Error> {
        self.inflight.guard(|_| self.raw.set_landed(immediate, count))
    }

    /// See [`Ep::cancel`](crate::Ep::cancel).
    pub fn cancel(&mut self, context: u64) -> bool {
        self.inflight.guard(|inflight| {
            self.raw.cancel_by_key(context, |key| inflight.context(key).unwrap_or_default())
        })
    }

    /// What the first rail has unfinished, with the caller's contexts.
    #[cfg(feature = "tokio")]
    pub(crate) fn messages(&self) -> Vec<crate::Outstanding> {
        let mut all = crate::Endpoint::outstanding(&self.rails()[0]);
        for one in &mut all {
            one.context = one.context.and_then(|key| self.inflight.context(key as usize));
        }
        all
    }

    /// Returns the next completion, if there is one. It never blocks.
    pub fn poll(&mut self) -> Option<Completion> {
        self.inflight.next(|| self.raw.poll())
    }

    /// See [`RawRails::wait`].
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion, Error> {
        self.inflight
            .guard(|inflight| self.raw.wait_for(timeout, |raw| inflight.next(|| raw.poll())))
    }

    /// See [`RawRails::dump`]. The contexts in the rails' own parts are internal.
    pub fn dump(&self) -> String {
        self.raw.dump_with(|key| self.inflight.context(key))
    }
}

impl CqSource for Rails {
    type Completion = Completion;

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
