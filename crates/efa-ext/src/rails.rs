//! The safe rail group. A rail group uses one endpoint (a *rail*) on each of several adapters as
//! one. A write has *landed* once its data is in memory, and an *expectation* waits for a number of
//! those.

use std::ops::ControlFlow;
use std::time::Duration;

use crate::{
    Access, Buf, Completion, CqSource, Destination, Domain, EpAttr, Error, FiAddr, Flags, Layout,
    Match, Msg, PostFailed, RailAddr, RailDesc, RawEp, RawRails, Side, Source, WaitHandle, Window,
};
use efa_core::internal::{Notifier, RawEndpoint, SafeEp};

/// A rail group: an endpoint on each of several adapters (its *rails*), used as one. It moves large
/// or scattered memory to other groups.
///
/// A write or a read is split into pieces, which are posted in batches on the least loaded rail. It
/// never fails with `Again`, and has one completion, once every piece has ended. A write with
/// [data](Msg::data) counts once at its target, when all of it is there. Transfers are unordered.
///
/// [The crate's example](crate) writes two pages.
#[derive(Debug)]
pub struct Rails {
    ep: SafeEp<RawRails>,
    domains: Vec<Domain>,
}

impl Rails {
    /// Opens an endpoint on each of `domains`, as [`RawRails::open`] does.
    ///
    /// # Errors
    /// There are not 1 to 64 domains, or an endpoint cannot be opened.
    pub fn open(domains: &[Domain], attr: &EpAttr) -> Result<Self, Error> {
        let raw = RawRails::open(domains, attr)?;
        // SAFETY: `RawRails` is done with an operation's ranges when it completes. The wrapper is
        // private, and each method of `Rails` that writes a buffer takes a `Destination`.
        let ep = unsafe { SafeEp::new(raw, &domains[0]) };
        Ok(Self { ep, domains: domains.to_vec() })
    }

    /// Delivers accepted operations, closes the group, and drops the buffers that it still has.
    ///
    /// # Errors
    /// A quiet operation did not reach its peer: see [`RawEp::close`].
    pub fn close(mut self) -> Result<(), Error> {
        self.ep.raw_mut().linger()
    }

    /// Returns the address at which other groups reach this one.
    pub fn addr(&self) -> RailAddr {
        self.ep.raw().addr()
    }

    /// Returns each rail's endpoint, for its [statistics](crate::EpOps).
    pub fn rails(&self) -> &[RawEp] {
        self.ep.raw().rails()
    }

    /// Whether every operation's completion has been read.
    pub fn is_idle(&self) -> bool {
        self.ep.bufs().is_empty()
    }

    /// Inserts a peer group, starts the handshakes, and returns its number.
    ///
    /// # Errors
    /// A rail's address is invalid, or belongs to another group that is already inserted.
    pub fn insert(&mut self, addr: &RailAddr) -> Result<FiAddr, Error> {
        self.ep.call(|raw, _| raw.insert(addr))
    }

    /// Removes a peer group, with the effects that [`RawRails::remove`] lists.
    ///
    /// # Errors
    /// The peer is unknown, or transfers to it are outstanding.
    pub fn remove(&mut self, peer: FiAddr) -> Result<(), Error> {
        self.ep.call(|raw, _| raw.remove(peer))
    }

    /// Allocates `len` zero bytes, registered with every rail. Others are registered at first use.
    ///
    /// # Errors
    /// [`Error::OutOfMemory`], or a device cannot register the memory.
    pub fn buf(&self, len: usize) -> Result<Buf, Error> {
        let buf = Buf::new(&self.domains[0], len)?;
        self.domains.iter().try_for_each(|domain| buf.register(domain)).map(|()| buf)
    }

    /// Opens `buf` to peers on every rail. They access it by its [`RailDesc`].
    ///
    /// # Errors
    /// A device cannot register the buffer.
    pub fn window(&self, buf: Buf, access: Access) -> Result<Window, PostFailed<Buf>> {
        Window::open_with(&self.domains, buf, access)
    }

    /// Writes segments of one buffer to a peer's region. With `()` it sends only remote CQ data.
    ///
    /// # Errors
    /// `buf` is several buffers or cannot be registered, or [`RawRails::write`] fails.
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
    ///
    /// # Errors
    /// `buf` is several buffers or cannot be registered, or [`RawRails::read`] fails.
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

    /// Sends `buf` as one message, on the first rail.
    ///
    /// # Errors
    /// The causes are those of [`RawRails::send`].
    pub fn send<B: Source>(&mut self, buf: B, msg: Msg, context: u64) -> Result<(), PostFailed<B>> {
        self.ep.post(buf, context, |raw, iovs, key| raw.send(iovs, msg, key, Flags::COMPLETION))
    }

    /// Receives one message into `buf`, on the first rail.
    ///
    /// # Errors
    /// The causes are those of [`RawRails::recv`].
    pub fn recv<B: Destination>(
        &mut self,
        buf: B,
        wanted: Match,
        context: u64,
    ) -> Result<(), PostFailed<B>> {
        self.ep.post(buf, context, |raw, iovs, key| raw.recv(iovs, wanted, key, Flags::COMPLETION))
    }

    /// Drops the unexpected messages that match `wanted`, and returns how many.
    ///
    /// # Errors
    /// `wanted` names an unknown peer, or ignores tag bits without a tag.
    pub fn discard_all(&mut self, wanted: Match) -> Result<usize, Error> {
        self.ep.call(|raw, _| raw.discard_all(wanted))
    }

    /// Completes once `count` writes with `immediate` have landed, on any rails.
    ///
    /// # Errors
    /// An earlier panic has poisoned the group.
    pub fn expect(&mut self, immediate: u64, count: u64, context: u64) -> Result<(), Error> {
        Ok(self.ep.post((), context, |raw, _, key| raw.expect(immediate, count, key))?)
    }

    /// Returns how many writes with `immediate` have landed and met no expectation yet.
    pub fn landed(&self, immediate: u64) -> u64 {
        self.ep.raw().landed(immediate)
    }

    /// Sets the count of `immediate`. Zero abandons a request: see [`RawRails::set_landed`].
    ///
    /// # Errors
    /// None at present: a group always counts immediates.
    pub fn set_landed(&mut self, immediate: u64, count: u64) -> Result<(), Error> {
        self.ep.call(|raw, _| raw.set_landed(immediate, count))
    }

    /// Cancels the unmatched receive or expectation with `context`. Returns whether there was one.
    pub fn cancel(&mut self, context: u64) -> bool {
        self.ep.cancel(context)
    }

    /// Returns the first rail's outstanding operations, with the caller's contexts.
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

    /// Waits for the next completion. It sleeps if [`EpAttr::may_sleep`].
    ///
    /// # Errors
    /// [`Error::TimedOut`] if none arrives in time.
    pub fn wait(&mut self, timeout: Duration) -> Result<Completion, Error> {
        self.ep.call(|raw, bufs| raw.wait_for(timeout, |raw| bufs.next(raw, RawRails::poll)))
    }

    /// Describes the group as [`RawRails::dump`] does. Contexts in the rails' parts are internal.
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
