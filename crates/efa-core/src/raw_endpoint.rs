//! What all raw endpoints share: cancelling, and delivering accepted operations before they close.

use std::time::Duration;

use efa_device::internal::{DirectPort, Port};

use crate::{CqEntry, CqSource, Error, Settings};

/// What the safe wrapper and the C ABI need from every kind of raw endpoint.
pub trait RawEndpoint: CqSource<Completion = CqEntry> {
    /// Does everything that `close` does except free the endpoint. Later calls do nothing.
    ///
    /// # Errors
    /// An unsignaled operation, such as an inject, did not reach its peer.
    fn linger(&mut self) -> Result<(), Error>;

    /// Calls [`linger`](Self::linger) and logs its error, for `Drop`.
    fn linger_or_warn(&mut self) {
        if let Err(error) = self.linger() {
            tracing::warn!("{error}");
        }
    }

    /// Cancels one receive or expectation whose context `key_of` maps to `key`, if there is one.
    fn cancel_by_key(&mut self, key: u64, key_of: impl Fn(usize) -> u64) -> bool;
}

/// The calls by which an endpoint waits for its queue pair, which both kinds of port have.
pub trait PortWait {
    /// Returns the device's clock.
    fn now(&self) -> Duration;
    /// Arms the port. `false` means "do not sleep, poll again".
    fn arm(&mut self) -> bool;
    /// Backs off between polls that have found nothing for `waited`.
    fn pause(&mut self, waited: Duration);
    /// Makes the next poll look for peers on this host that have come or gone.
    fn check_peers(&mut self);
}

macro_rules! port_wait {
    ($($port:ident),*) => {$(
        impl PortWait for $port {
            fn now(&self) -> Duration {
                $port::now(self)
            }

            fn arm(&mut self) -> bool {
                $port::arm(self)
            }

            fn pause(&mut self, waited: Duration) {
                $port::pause(self, waited);
            }

            fn check_peers(&mut self) {
                $port::check_peers(self);
            }
        }
    )*};
}

port_wait!(Port, DirectPort);

/// The kind of operation that a closing endpoint waits for, which sets how long it waits.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Linger {
    /// A signaled operation. The program knows that it has not completed.
    Signaled,
    /// An answer that a peer is waiting for, or an operation that waits for the peer's program.
    Awaited,
    /// An unsignaled operation, such as an inject. The program assumes that it succeeded.
    Unsignaled,
}

impl Linger {
    /// The error text when the wait for an unsignaled operation times out.
    pub const UNDELIVERED: &str = "the endpoint closed with operations undelivered: the peer lives, but has stopped receiving";
    /// The error text when a peer on this host died with packets unread.
    pub const UNREAD: &str = "the peer exited without reading all that was sent to it";

    /// Returns the longest wait without progress. A dead peer ends the wait sooner, by failing its
    /// packets. The limit keeps two live programs that do not poll from waiting for each other.
    pub fn limit(self, settings: &Settings) -> Duration {
        let least = Duration::from_secs(1);
        match self {
            Self::Signaled => least,
            Self::Awaited => settings.peer_timeout.max(least),
            Self::Unsignaled => settings.peer_timeout.max(least).saturating_mul(15),
        }
    }

    /// Calls `step` until it returns `None`, or makes no progress for its time limit. `step`
    /// progresses the endpoint, and returns that limit and the amount of work left.
    pub fn wait<P: PortWait>(
        port: &mut P,
        mut step: impl FnMut(&mut P) -> Option<(Duration, usize)>,
    ) {
        const LONG: Duration = Duration::from_secs(5);
        let (mut least, mut since, mut has_warned) = (usize::MAX, port.now(), false);
        port.check_peers();
        while let Some((limit, left)) = step(port) {
            if left < least {
                (least, since) = (left, port.now());
            }
            let waited = port.now().saturating_sub(since);
            if waited >= limit {
                return;
            } else if waited >= LONG && !std::mem::replace(&mut has_warned, true) {
                tracing::warn!(
                    "closing waits up to {limit:?} for a peer to take packets: is it polling?"
                );
            }
            port.pause(waited);
        }
    }
}
