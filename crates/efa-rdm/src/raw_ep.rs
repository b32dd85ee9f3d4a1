//! The endpoint with libfabric's contract for buffers.

mod peek;

use std::ops::ControlFlow;
use std::time::Duration;

use efa_core::{Addr, Av, CqEntry, CqSource, Error, Flags, Iov, Side};
use efa_device::{Caps, Port, QpAttr};
pub use peek::Peek;
use rustc_hash::FxHashMap;

use crate::engine::{Engine, Usage};
use crate::msg::{Claim, Match, Msg};

/// The longest that closing waits for the device to deliver what peers are owed.
const LINGER: Duration = Duration::from_secs(1);
/// A delivery-complete tagged eager header with the raw address and CQ data.
const MAX_EAGER_HEADER: usize = 72;

/// The longest payload that an endpoint on a device with these capabilities can inject.
pub fn inject_size(caps: &Caps) -> usize {
    caps.packet_size.saturating_sub(MAX_EAGER_HEADER).min(4096)
}

/// How to open an endpoint. What is `None` comes from the domain's [`Settings`](crate::Settings).
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EpAttr {
    /// How many sends may be queued before one is refused.
    pub tx_size: Option<usize>,
    /// How many receives may be posted before one is refused.
    pub rx_size: Option<usize>,
    /// Whether peers on this host bypass the network device.
    pub shm: Option<bool>,
    /// Whether a wait sleeps rather than spins. It costs peers on this host a fence per packet.
    pub may_sleep: bool,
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
    // Declared first: the device lets go of every buffer before anything else is dropped.
    port: Port,
    engine: Engine,
    /// By the context of the peek that made them.
    claims: FxHashMap<usize, Claim>,
}

impl RawEp {
    /// Opens an endpoint on the domain of `av`, ready for use.
    pub fn open(av: &Av, attr: &EpAttr) -> Result<Self, Error> {
        let (device, settings) = (av.domain().device(), av.domain().settings());
        if device.attr().caps.packet_size < 256 {
            return Err(Error::invalid("protocol v4 needs packets of at least 256 bytes"));
        }
        let mut qp_attr = QpAttr::default();
        qp_attr.may_sleep = attr.may_sleep;
        let shm = attr.shm.unwrap_or(settings.enable_shm_transfer);
        let port = Port::open(device.clone(), &qp_attr, shm)?;
        let engine = Engine::construct(av, port.addr(), attr);
        Ok(Self { port, engine, claims: FxHashMap::default() })
    }

    /// Closes it, as dropping does. Outstanding operations end without completions.
    ///
    /// It first waits, for at most a second, until packets that are already with the device and
    /// the answers that peers are waiting for have been delivered.
    pub fn close(self) {}

    /// The address at which peers reach it.
    pub fn addr(&self) -> Addr {
        self.port.addr()
    }

    /// Its address vector.
    #[inline]
    pub fn av(&self) -> &Av {
        self.engine.av()
    }

    /// The longest payload for [`Flags::INJECT`].
    pub fn inject_size(&self) -> usize {
        self.engine.inject_size
    }

    /// What it holds now.
    pub fn usage(&self) -> Usage {
        self.engine.usage()
    }

    /// Sends `iovs` as one message. It heeds the `flags` [`COMPLETION`](Flags::COMPLETION),
    /// [`INJECT`](Flags::INJECT), [`DELIVERY_COMPLETE`](Flags::DELIVERY_COMPLETE) and
    /// [`MORE`](Flags::MORE).
    #[inline(always)]
    pub fn send(
        &mut self,
        iovs: &[Iov],
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        self.engine.send(&mut self.port, iovs, Msg { flags: msg.flags | flags, ..msg }, context)
    }

    /// Receives one message into `iovs`. It heeds the flag [`COMPLETION`](Flags::COMPLETION).
    #[inline(always)]
    pub fn recv(
        &mut self,
        iovs: &[Iov],
        wanted: Match,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        self.engine.recv(&mut self.port, iovs, wanted, context, flags)
    }

    /// Fails the receive with this context with [`Error::Canceled`]. `false` if there is none, or
    /// a message has already matched it.
    pub fn cancel(&mut self, context: usize) -> bool {
        self.engine.cancel(context)
    }

    /// Handles what has arrived and sends what is ready. Reading completions does this too.
    #[inline]
    pub fn progress(&mut self) {
        self.engine.progress(&mut self.port);
    }

    /// Returns the next completion, if there is one. It never blocks.
    #[inline]
    pub fn poll(&mut self) -> Option<CqEntry> {
        if self.engine.completions.wants_progress(Side::Both, 1) {
            self.progress();
        }
        self.engine.completions.pop(Side::Both)
    }

    /// Returns the next completion, or [`Error::TimedOut`].
    ///
    /// It polls for a moment, and then sleeps if [`EpAttr::may_sleep`], or else yields the core
    /// between polls.
    #[inline]
    pub fn wait(&mut self, timeout: Duration) -> Result<CqEntry, Error> {
        const POLLS_BEFORE_SLEEP: u32 = 2000;
        let (mut start, mut polls) = (None, 0);
        loop {
            if let Some(entry) = self.poll() {
                return Ok(entry);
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

    /// Sleeps until progress may be possible. It must directly follow a call that made none.
    fn sleep(&mut self, timeout: Duration) {
        let timeout = timeout.min(self.engine.idle_time(&self.port));
        if !timeout.is_zero() {
            self.port.sleep(timeout);
        }
    }
}

impl CqSource for RawEp {
    type Completion = CqEntry;

    #[inline(always)]
    fn drain(&mut self, side: Side, max: usize, take: impl FnMut(CqEntry) -> ControlFlow<()>) {
        if self.engine.completions.wants_progress(side, max) {
            self.progress();
        }
        self.engine.completions.drain(side, max, take);
    }
}

impl Drop for RawEp {
    fn drop(&mut self) {
        self.engine.stop_sending();
        let deadline = self.port.now() + LINGER;
        while self.engine.owes_packets() && self.port.now() < deadline {
            self.progress();
            self.engine.stop_sending();
            self.sleep(Duration::from_millis(1));
        }
    }
}
