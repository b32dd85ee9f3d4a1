//! The safe rail group.

use std::ops::ControlFlow;
use std::time::Duration;

use crate::{
    Access, Buf, Completion, CqSource, Destination, Domain, EpAttr, Error, FiAddr, Flags, Layout,
    Match, Msg, PostFailed, RailAddr, RailDesc, RawEp, RawRails, Side, Source, WaitHandle, Window,
};
use efa_core::internal::{Notifier, RawEndpoint, SafeEp};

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
    ep: SafeEp<RawRails>,
    domains: Vec<Domain>,
}

impl Rails {
    /// See [`RawRails::open`].
    pub fn open(domains: &[Domain], attr: &EpAttr) -> Result<Self, Error> {
        let raw = RawRails::open(domains, attr)?;
        // SAFETY: `RawRails` is done with an operation's ranges when it completes. The wrapper is private,
        // and each method of `Rails` that writes a buffer takes a `Destination`.
        let ep = unsafe { SafeEp::new(raw, &domains[0]) };
        Ok(Self { ep, domains: domains.to_vec() })
    }

    /// Delivers what it has accepted, closes, and drops the buffers that it has.
    ///
    /// # Errors
    /// A quiet operation is lost: see [`RawEp::close`].
    pub fn close(mut self) -> Result<(), Error> {
        self.ep.raw_mut().linger()
    }

    /// The address at which other groups reach it.
    pub fn addr(&self) -> RailAddr {
        self.ep.raw().addr()
    }

    /// See [`RawRails::rails`].
    pub fn rails(&self) -> &[RawEp] {
        self.ep.raw().rails()
    }

    /// Whether every operation's completion has been read.
    pub fn is_idle(&self) -> bool {
        self.ep.bufs().is_empty()
    }

    /// See [`RawRails::insert`].
    pub fn insert(&mut self, addr: &RailAddr) -> Result<FiAddr, Error> {
        self.ep.call(|raw, _| raw.insert(addr))
    }

    /// See [`RawRails::remove`].
    pub fn remove(&mut self, peer: FiAddr) -> Result<(), Error> {
        self.ep.call(|raw, _| raw.remove(peer))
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
        self.ep.post_on_domains(&self.domains, buf, context, |raw, iovs, key| {
            raw.write(iovs, to, msg, key, Flags::COMPLETION)
        })
    }

    /// Fills segments of one buffer from a peer's region.
    pub fn read<B: Destination>(
        &mut self,
        buf: B,
        from: (&RailDesc, Layout),
        msg: Msg,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        self.ep.post_on_domains(&self.domains, buf, context, |raw, iovs, key| {
            raw.read(iovs, from, msg, key, Flags::COMPLETION)
        })
    }

    /// [`Ep::send`](crate::Ep::send) on the first rail.
    pub fn send<B: Source>(&mut self, buf: B, msg: Msg, context: u64) -> Result<(), PostFailed<B>> {
        self.ep.post(buf, context, |raw, iovs, key| raw.send(iovs, msg, key, Flags::COMPLETION))
    }

    /// [`Ep::recv`](crate::Ep::recv) on the first rail.
    pub fn recv<B: Destination>(
        &mut self,
        buf: B,
        wanted: Match,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        self.ep.post(buf, context, |raw, iovs, key| raw.recv(iovs, wanted, key, Flags::COMPLETION))
    }

    /// See [`RawRails::discard_all`].
    pub fn discard_all(&mut self, wanted: Match) -> Result<usize, Error> {
        self.ep.call(|raw, _| raw.discard_all(wanted))
    }

    /// See [`RawRails::expect`].
    pub fn expect(&mut self, immediate: u64, count: u64, context: u64) -> Result<(), Error> {
        Ok(self.ep.post((), context, |raw, _, key| raw.expect(immediate, count, key))?)
    }

    /// See [`RawEp::landed`].
    pub fn landed(&self, immediate: u64) -> u64 {
        self.ep.raw().landed(immediate)
    }

    /// See [`RawRails::set_landed`].
    pub fn set_landed(&mut self, immediate: u64, count: u64) -> Result<(), Error> {
        self.ep.call(|raw, _| raw.set_landed(immediate, count))
    }

    /// See [`Ep::cancel`](crate::Ep::cancel).
    pub fn cancel(&mut self, context: u64) -> bool {
        self.ep.cancel(context)
    }

    /// What the first rail has unfinished, with the caller's contexts.
    #[cfg(feature = "tokio")]
    pub(crate) fn outstanding(&self) -> Vec<crate::Outstanding> {
        let mut all = crate::Endpoint::outstanding(&self.rails()[0]);
        for one in &mut all {
            one.context = one.context.and_then(|key| self.ep.bufs().context(key as usize));
        }
        all
    }

    /// Returns the next completion, if there is one. It never blocks.
    pub fn poll(&mut self) -> Option<Completion> {
        self.ep.poll(RawRails::poll)
    }

    /// See [`RawRails::wait`].
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion, Error> {
        self.ep.call(|raw, bufs| raw.wait_for(timeout, |raw| bufs.next(raw, RawRails::poll)))
    }

    /// See [`RawRails::dump`]. The contexts in the rails' own parts are internal.
    pub fn dump(&self) -> String {
        self.ep.raw().dump_with(|key| self.ep.bufs().context(key))
    }
}

impl CqSource for Rails {
    type Completion = Completion;

    fn drain(&mut self, side: Side, max: usize, take: impl FnMut(Completion) -> ControlFlow<()>) {
        self.ep.drain(side, max, take);
    }

    fn arm(&mut self, side: Side, notifier: &Notifier) -> Duration {
        self.ep.arm(side, notifier)
    }

    fn wait_handles(&mut self, each: impl FnMut(WaitHandle<'_>)) {
        self.ep.wait_handles(each);
    }
}
