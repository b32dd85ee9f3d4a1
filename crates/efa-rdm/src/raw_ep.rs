//! The endpoint with libfabric's contract for buffers.

mod immediates;
mod inspect;
mod peek;
pub(crate) mod rail;

use std::ops::ControlFlow;
use std::time::Duration;

use efa_core::internal::{Linger, Notifier, RawEndpoint};
use efa_core::{
    Addr, Atomic, Av, Cntr, CqEntry, CqSource, Error, EventQueue, Flags, HmemP2p, Iov, Match, Mr,
    Msg, RmaIov, Settings, Side, WaitHandle,
};
use efa_device::InOrder;
use efa_device::internal::Port;
use rustc_hash::FxHashMap;

use crate::engine::Engine;
use crate::limits::MIN_PACKET;
use crate::matching::Claim;
use crate::raw_ep::rail::RailEp;
use crate::{Usage, fast_path};

pub use peek::Peek;

/// How to open an endpoint. What is `None` comes from the domain's [`Settings`],
/// or is the C provider's default. A method of its name sets each: `EpAttr::default().shm(false)`.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct EpAttr {
    /// How many sends, reads, writes and atomics may be queued before one is refused.
    pub tx_size: Option<usize>,
    /// How many messages the endpoint takes while it is not polled. If this is set, it is also how many
    /// receives may be posted before one is refused.
    pub rx_size: Option<usize>,
    /// How many of peers' writes with data the endpoint takes while it is not polled. The settings give
    /// the minimum.
    pub cq_size: Option<usize>,
    /// Whether peers on this host bypass the network device.
    pub shm: Option<bool>,
    /// Whether a wait sleeps rather than spins. It costs peers on this host a fence per packet.
    pub may_sleep: bool,
    /// Whether to use the adapter's RDMA.
    pub use_device_rdma: Option<bool>,
    /// Promises that all peers have this adapter and these options, so that RDMA need not wait for
    /// a handshake. A target must then have inserted its initiator's address.
    pub homogeneous_peers: bool,
    /// How often the adapter itself retries a packet for which the peer has no receive; 7 is forever.
    pub rnr_retry: Option<u8>,
    /// Whether an operation that runs out of those retries fails with [`Fault::RNR`](crate::Fault::RNR) instead of being posted again.
    pub reports_rnr: bool,
    /// Whether peers' writes with data use up no receive of the adapter's, where it can do that.
    pub unsolicited_write_recv: Option<bool>,
    /// Whether to use the adapter's service level for low latency, if it has one.
    pub low_latency: bool,
    /// Promises that each aligned 128 bytes of a write are stored in order, and only once. Only the
    /// adapter's RDMA does that, so the endpoint uses no shared memory, and a write that RDMA cannot
    /// carry fails. Opening fails if the adapter lacks the ability.
    pub writes_in_order_aligned_128: bool,
    /// Whether operations may call CUDA (`FI_OPT_CUDA_API_PERMITTED`). If not, one that only such a
    /// call could carry out fails, and peers on this host are reached through the adapter. It is on
    /// by default.
    pub cuda_api_permitted: bool,
    /// Whether the adapter accesses accelerator memory itself. With [`HmemP2p::Disabled`] the endpoint
    /// uses no RDMA, since a peer cannot tell where a region is.
    pub hmem_p2p: HmemP2p,
    /// Turns every fast path off, as the variable `EFA_TEST_NO_FAST_PATHS` does. Only for tests.
    #[cfg(feature = "sim")]
    pub no_fast_paths: bool,
}

impl Default for EpAttr {
    fn default() -> Self {
        Self {
            tx_size: None,
            rx_size: None,
            cq_size: None,
            shm: None,
            may_sleep: false,
            use_device_rdma: None,
            homogeneous_peers: false,
            rnr_retry: None,
            reports_rnr: false,
            unsolicited_write_recv: None,
            low_latency: false,
            writes_in_order_aligned_128: false,
            cuda_api_permitted: true,
            hmem_p2p: HmemP2p::Enabled,
            #[cfg(feature = "sim")]
            no_fast_paths: false,
        }
    }
}

impl EpAttr {
    /// Returns the default attributes, but with [`may_sleep`](Self::may_sleep).
    pub fn sleeping() -> Self {
        Self { may_sleep: true, ..Self::default() }
    }

    pub(crate) fn uses_rdma(&self, settings: &Settings) -> bool {
        self.use_device_rdma.unwrap_or(settings.use_device_rdma)
            && self.hmem_p2p != HmemP2p::Disabled
    }

    pub(crate) fn is_unsolicited(&self, settings: &Settings) -> bool {
        self.unsolicited_write_recv.unwrap_or(settings.use_unsolicited_write_recv)
    }
}

efa_device::setters!(EpAttr {
    tx_size: Option<usize>,
    rx_size: Option<usize>,
    cq_size: Option<usize>,
    shm: Option<bool>,
    may_sleep: bool,
    use_device_rdma: Option<bool>,
    homogeneous_peers: bool,
    rnr_retry: Option<u8>,
    reports_rnr: bool,
    unsolicited_write_recv: Option<bool>,
    low_latency: bool,
    writes_in_order_aligned_128: bool,
    cuda_api_permitted: bool,
    hmem_p2p: HmemP2p,
});

/// The memory of one atomic. Each list that it uses has the same number of elements.
#[derive(Clone, Copy, Debug)]
pub struct AtomicIovs<'a> {
    /// The operation and its datatype.
    pub atomic: Atomic,
    /// The operands, which are copied before the call returns.
    pub operands: &'a [Iov],
    /// The values to compare, or none. They too are copied before the call returns.
    pub compares: &'a [Iov],
    /// Where the old values go, if they are wanted.
    pub results: Option<&'a [Iov]>,
    /// The remote ranges to change. Lengths are in bytes.
    pub target: &'a [RmaIov],
}

/// A reliable datagram endpoint that borrows its buffers.
///
/// Each operation exists here once; [`Ep`](crate::Ep) and the C ABI both call it. Its buffers are
/// [`Iov`]s, and making one is the `unsafe` promise to leave it alone until the operation is over.
///
/// A call fails only for a reason of its own, such as [`Error::Again`]. What depends on the peer
/// is reported by a completion, even for operations that asked for none.
#[derive(Debug)]
pub struct RawEp {
    // Declared first, so that the device stops using every buffer before anything else is dropped.
    port: Port,
    pub(crate) engine: Engine,
    /// The claims of `post_peek`, by context.
    claims: FxHashMap<usize, Claim>,
    may_sleep: bool,
    has_lingered: bool,
}

impl RawEp {
    /// Opens an endpoint on the domain of `av`, ready for use.
    ///
    /// # Errors
    /// The device cannot open a queue pair, its packets are smaller than 256 bytes, or it cannot
    /// keep writes in order as `attr` asks.
    pub fn open(av: &Av, attr: &EpAttr) -> Result<Self, Error> {
        let (device, settings) = (av.domain().device(), av.domain().settings());
        if device.attr().caps.packet_size < MIN_PACKET {
            return Err(Error::invalid("protocol v4 needs packets of at least 256 bytes"));
        }
        let mut qp_attr = settings.qp_attr_for(attr.rx_size, attr.cq_size);
        qp_attr.may_sleep = attr.may_sleep;
        qp_attr.rnr_retry = attr.rnr_retry.unwrap_or(qp_attr.rnr_retry);
        qp_attr.unsolicited_write_recv = attr.is_unsolicited(settings);
        qp_attr.low_latency = attr.low_latency;

        if attr.writes_in_order_aligned_128
            && !(attr.uses_rdma(settings) && device.is_in_order_aligned_128(InOrder::Write)?)
        {
            return Err(Error::invalid(
                "writes in order need the RDMA of an adapter that stores aligned 128 bytes in order",
            ));
        }
        // A packet in shared memory is filled by a copy, which for GPU memory is a call to CUDA.
        let needs_adapter = attr.writes_in_order_aligned_128
            || (!attr.cuda_api_permitted && Mr::may_reach_accelerators(device.attr()));
        let shm = attr.shm.unwrap_or(settings.enable_shm_transfer) && !needs_adapter;
        let mut port = Port::open(device.clone(), &qp_attr, shm)?;
        port.publish_keys(efa_core::internal::key_table(av.domain()));
        if attr.homogeneous_peers {
            av.hold_handles()?;
        }
        let mut engine = Engine::construct(av, port.addr(), attr);
        engine.ep.completions.start_op_counts();
        Ok(Self {
            port,
            engine,
            claims: FxHashMap::default(),
            may_sleep: attr.may_sleep,
            has_lingered: false,
        })
    }

    /// Delivers the operations that were accepted, and closes. Operations that are outstanding then end without
    /// completions. Dropping does the same, and only logs an error.
    ///
    /// It waits for as long as peers keep taking packets. For one that takes none, it waits 15 times
    /// `FI_EFA_PEER_TIMEOUT` with an inject, that timeout with an answer that the peer waits for, and
    /// a second with an operation that was to have a completion.
    ///
    /// # Errors
    /// An operation whose success is never reported, such as an inject, has not reached its peer, and
    /// the caller has read no completion that says so. The endpoint is closed all the same.
    pub fn close(mut self) -> Result<(), Error> {
        self.linger()
    }

    /// Returns the raw address at which peers reach this endpoint.
    pub fn addr(&self) -> Addr {
        self.port.addr()
    }

    /// Returns the endpoint's address vector.
    #[inline]
    pub fn av(&self) -> &Av {
        self.engine.ep.peers.av()
    }

    /// Returns the longest payload for [`Flags::INJECT`].
    pub fn inject_size(&self) -> usize {
        self.engine.ep.inject_size
    }

    /// Returns what the endpoint holds now.
    pub fn usage(&self) -> Usage {
        self.engine.usage()
    }

    /// Sends `iovs` as one message. It heeds the `flags` [`COMPLETION`](Flags::COMPLETION),
    /// [`INJECT`](Flags::INJECT), [`DELIVERY_COMPLETE`](Flags::DELIVERY_COMPLETE) and
    /// [`MORE`](Flags::MORE).
    ///
    /// # Errors
    /// [`Error::Again`] if the transmit queue is full, [`Error::TooLong`] for an inject over
    /// [`inject_size`](Self::inject_size), and [`Error::Invalid`] for an unknown peer or too many `iovs`.
    #[inline(always)]
    pub fn send(
        &mut self,
        iovs: &[Iov],
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        fast_path::send(&mut self.engine, &mut self.port, iovs, msg.with(flags), context)
    }

    /// Injects by the inline fast path alone. Returns `None`, with no side effect, if that declines.
    #[inline(always)]
    pub(crate) fn try_fast_inject(&mut self, iov: Iov, msg: Msg) -> Option<()> {
        fast_path::try_send::<true>(
            &mut self.engine,
            &mut self.port,
            iov,
            msg.with(Flags::INJECT),
            0,
        )
    }

    /// Writes `iovs` to ranges of a peer that have as many bytes, with the `flags` of a send.
    ///
    /// Reads and writes have no order, among themselves or with messages.
    ///
    /// # Errors
    /// Those of [`send`](Self::send), and [`Error::Invalid`] if the two sides differ in length.
    #[inline(always)]
    pub fn write(
        &mut self,
        iovs: &[Iov],
        to: &[RmaIov],
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        fast_path::write(&mut self.engine, &mut self.port, iovs, to, msg.with(flags), context)
    }

    /// Fills `iovs` from ranges of a peer that have as many bytes.
    ///
    /// # Errors
    /// [`Error::Again`] if the transmit queue is full, and [`Error::Invalid`] for an unknown peer, too
    /// many ranges, or sides that differ in length.
    #[inline(always)]
    pub fn read(
        &mut self,
        iovs: &[Iov],
        from: &[RmaIov],
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        fast_path::read(&mut self.engine, &mut self.port, iovs, from, msg.with(flags), context)
    }

    /// Changes elements of a peer's memory, each in one step, with the `flags` of a send.
    ///
    /// Atomics and messages to one peer take effect in the order of their calls.
    ///
    /// # Errors
    /// Those of [`read`](Self::read), [`Error::TooLong`] over [`atomic_size`](crate::atomic_size), and
    /// [`Error::Unsupported`] for an operation that must fetch and has no `results`.
    #[inline(always)]
    pub fn atomic(
        &mut self,
        iovs: &AtomicIovs<'_>,
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        fast_path::atomic(&mut self.engine, &mut self.port, iovs, msg.with(flags), context)
    }

    /// Lets `cntr` count the operations of these `kinds`, which are among [`Cntr::KINDS`].
    ///
    /// Peers' reads and writes that the adapter serves are counted only if they bring data.
    ///
    /// # Errors
    /// `kinds` has a flag that cannot be counted, or one that already has a counter.
    pub fn bind_cntr(&mut self, cntr: &Cntr, kinds: Flags) -> Result<(), Error> {
        self.engine.ep.completions.bind_cntr(cntr, kinds)?;
        if kinds.intersects(Flags::REMOTE_READ | Flags::REMOTE_WRITE) {
            self.port.count_accesses();
        }
        Ok(())
    }

    /// Reports to `eq`, with `context`, the errors that belong to no local operation, such as a
    /// refused access whose requester cannot be told.
    pub fn bind_eq(&mut self, eq: &EventQueue, context: usize) {
        self.engine.ep.completions.bind_eq(eq, context);
    }

    /// Sets how little room makes a multi-receive full. See [`MIN_MULTI_RECV`](crate::MIN_MULTI_RECV).
    pub fn set_min_multi_recv(&mut self, least: usize) {
        self.engine.rx.recvs.min_multi_recv = least;
    }

    /// Receives one message into `iovs`. It heeds the `flags` [`COMPLETION`](Flags::COMPLETION)
    /// and [`MULTI_RECV`](Flags::MULTI_RECV).
    ///
    /// # Errors
    /// [`Error::Again`] if the receive queue is full, and [`Error::Invalid`] for an unknown source, too
    /// many `iovs`, or a multi-receive that is tagged or has several.
    #[inline(always)]
    pub fn recv(
        &mut self,
        iovs: &[Iov],
        wanted: Match,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        fast_path::recv(&mut self.engine, &mut self.port, iovs, wanted, context, flags)
    }

    /// Fails the receive or the expectation with this context with [`Error::Canceled`]. `false` if
    /// there is none, or a message has already matched it.
    pub fn cancel(&mut self, context: usize) -> bool {
        self.cancel_by_key(context as u64, |context| context as u64)
    }

    /// Starts the operations that were posted with [`Flags::MORE`].
    #[inline]
    pub fn flush(&mut self) {
        self.engine.flush(&mut self.port);
    }

    /// Handles what has arrived and sends what is ready. Reading completions does this too.
    #[inline]
    pub fn progress(&mut self) {
        self.engine.progress(&mut self.port);
    }

    /// Returns the next completion, if there is one. It never blocks.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<CqEntry> {
        if self.engine.ep.completions.wants_progress(Side::Both, 1) {
            self.progress_out_of_line();
        }
        self.engine.ep.completions.pop(Side::Both)
    }

    #[inline(never)]
    fn progress_out_of_line(&mut self) {
        self.engine.progress(&mut self.port);
    }

    /// Waits for the next completion.
    ///
    /// It polls for a moment, and then sleeps if [`EpAttr::may_sleep`], or else yields the core
    /// between polls.
    ///
    /// # Errors
    /// [`Error::TimedOut`] if no completion comes within `timeout`.
    #[inline]
    pub fn wait(&mut self, timeout: Duration) -> Result<CqEntry, Error> {
        self.wait_for(timeout, Self::poll)
    }

    /// Drives the endpoint until `cntr` has counted `threshold` successes, or one more failure.
    /// Returns whether it was the former. Only this endpoint's counts can end a sleep.
    ///
    /// # Errors
    /// [`Error::TimedOut`] if neither happens within `timeout`.
    pub fn wait_cntr(
        &mut self,
        cntr: &Cntr,
        threshold: u64,
        timeout: Duration,
    ) -> Result<bool, Error> {
        let errors = cntr.errors_before_wait();
        self.wait_for(timeout, |ep| {
            ep.progress();
            let is_reached = cntr.value() >= threshold;
            (is_reached || cntr.errors() != errors).then_some(is_reached)
        })
    }

    #[inline]
    pub(crate) fn wait_for<T>(
        &mut self,
        timeout: Duration,
        mut poll: impl FnMut(&mut Self) -> Option<T>,
    ) -> Result<T, Error> {
        const POLLS_BEFORE_SLEEP: u32 = 2000;
        let (mut start, mut polls) = (None, 0);
        loop {
            if let Some(found) = poll(self) {
                return Ok(found);
            }
            polls += 1;
            if polls % 64 == 0 || polls > POLLS_BEFORE_SLEEP || timeout.is_zero() {
                let now = self.port.now();
                let left = timeout.saturating_sub(now - *start.get_or_insert(now));
                if left.is_zero() {
                    return Err(Error::TimedOut);
                }
                if polls > POLLS_BEFORE_SLEEP {
                    polls = POLLS_BEFORE_SLEEP;
                    self.sleep(left);
                }
            }
        }
    }

    /// Runs `change`, and then posts the packets that it has queued.
    fn transmit_after<T>(&mut self, change: impl FnOnce(&mut Engine) -> T) -> T {
        let result = change(&mut self.engine);
        self.engine.transmit(&mut self.port);
        result
    }

    /// Sleeps until progress may be possible. It must directly follow a call that made none.
    fn sleep(&mut self, timeout: Duration) {
        let timeout = timeout.min(self.engine.next_deadline().saturating_sub(self.port.now()));
        if !timeout.is_zero() {
            self.port.sleep(timeout);
        }
    }
}

impl CqSource for RawEp {
    type Completion = CqEntry;

    #[inline(always)]
    fn drain(&mut self, side: Side, max: usize, take: impl FnMut(CqEntry) -> ControlFlow<()>) {
        if self.engine.ep.completions.wants_progress(side, max) {
            self.progress();
        }
        self.engine.ep.completions.drain(side, max, take);
    }

    fn arm(&mut self, side: Side, notifier: &Notifier) -> Duration {
        self.progress();
        let due = self.engine.next_deadline();
        self.engine.ep.completions.arm(&mut self.port, due, side, notifier)
    }

    fn wait_handles(&mut self, each: impl FnMut(WaitHandle<'_>)) {
        self.port.wait_handles().for_each(each);
    }
}

impl RawEndpoint for RawEp {
    fn linger(&mut self) -> Result<(), Error> {
        if !self.may_linger() {
            return Ok(());
        }
        self.has_lingered = true;
        let engine = &mut self.engine;
        Linger::wait(&mut self.port, |port| {
            engine.progress(port);
            engine.left_to_deliver()
        });
        engine.ep.completions.log_op_counts();
        engine.linger_result()
    }

    fn cancel_by_key(&mut self, name: u64, name_of: impl Fn(usize) -> u64) -> bool {
        let is_found = self.engine.rx.recvs.cancel(name, &name_of, &mut self.engine.ep.completions)
            || self.engine.ep.completions.cancel_expectation(name, name_of);
        self.engine.wake_waiters(&mut self.port);
        is_found
    }
}

impl Drop for RawEp {
    fn drop(&mut self) {
        self.linger_or_warn();
    }
}
