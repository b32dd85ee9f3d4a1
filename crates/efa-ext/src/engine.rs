//! The transfer engine. The handles in this module's files run in the program's tasks, and pass
//! commands to the [`Driver`], which alone touches the endpoints.
//!
//! | Term | Meaning |
//! |---|---|
//! | *rail* | One adapter, with its endpoint for reads and writes |
//! | *connection* | The driver's state for one [`Peer`] |
//! | *channel* | A connection's ordered stream of control *records*, in *frames* on any working rail |
//! | *link* | A local rail and a rail of the peer |
//! | *share* | What one [`Transfer`] moves under one grant. It is posted in *batches* of *pieces* |
//! | *fence* | Replacing a region's keys, so that nothing which a peer has started can land |

mod channel;
mod connection;
#[allow(unsafe_code)]
mod control_ep;
mod descriptor;
mod driver;
mod grant;
mod landings;
mod link;
mod peer;
mod rail;
mod record;
mod request;
#[allow(unsafe_code)]
mod share;
mod shared;
mod stats;
mod stream;
mod transfer;
mod worker;

use std::sync::Arc;
use std::thread;
use std::time::Duration;

use tokio::sync::oneshot;

pub use self::descriptor::Descriptor;
pub use self::driver::Driver;
pub use self::grant::Grant;
pub use self::peer::{Message, Peer};
pub use self::request::Request;
use self::shared::{Command, Shared, closed};
pub use self::stats::{Counters, EngineStats, PeerStats, RailStats};
pub use self::transfer::Transfer;
use crate::{Access, Domain, Error, Fabric, Memory, Place, PostFailed, RailAddr, Region, Settings};

/// The longest that `udp` tries a rail before its work moves to the others.
const RAIL_TIMEOUT: Duration = Duration::from_secs(2);

/// How to open an engine. A method of its name sets each field.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct EngineAttr {
    /// How long a peer may be silent on every rail before it counts as dead. The default is
    /// `FI_EFA_PEER_TIMEOUT`, and the least is a second.
    pub peer_timeout: Option<Duration>,
}

crate::device::setters!(EngineAttr {
    peer_timeout: Option<Duration>,
});

/// Moves the application's own memory between processes, over all suitable adapters. Clones share
/// one engine.
///
/// A thread of its own makes progress, so its futures work under any executor. All of them are
/// `Send`, and may be dropped at any moment.
///
/// ```
/// # use efa_ext::*;
/// # #[tokio::main(flavor = "current_thread")] async fn main() -> Result<(), Error> {
/// let (prefill, decode) = (Engine::open(&EngineAttr::default())?, Engine::open(&EngineAttr::default())?);
/// let source = prefill.register(vec![7_u8; 4096], Access::empty()).await?;
/// let cache = decode.register(vec![0_u8; 8192], Access::REMOTE_WRITE).await?;
/// let grant = decode.connect(prefill.addr())?.grant(&cache)?;
///
/// let (peer, pages) = (prefill.connect(decode.addr())?, Layout::pages(4096, [(0, 1)]));
/// let request = Request::write(&peer, &source, grant.descriptor(), &pages).immediate(1);
/// prefill.start(&request)?.await?;
///
/// grant.landed(1, 1, None).await?;
/// assert!(cache.part(4096..8192)?.values::<u8>()?.all(|byte| byte == 7));
/// # Ok(()) }
/// ```
#[derive(Clone, Debug)]
pub struct Engine {
    shared: Arc<Shared>,
    /// Counts the clones.
    handles: Option<Arc<()>>,
}

impl Engine {
    /// Opens an engine on every device, with the settings of the environment.
    ///
    /// # Errors
    /// A setting is wrong, or a device, an endpoint or a thread cannot be opened.
    pub fn open(attr: &EngineAttr) -> Result<Self, Error> {
        let settings = Settings::from_env()?;
        let attr = attr.clone().peer_timeout(attr.peer_timeout.unwrap_or(settings.peer_timeout));
        let timeout = settings.peer_timeout.min(RAIL_TIMEOUT);
        let fabric = Fabric::open(settings.peer_timeout(timeout))?;
        Self::open_with(&Place::Anywhere.nearest(&fabric)?, &attr)
    }

    /// Opens an engine with a rail on each of `domains`.
    ///
    /// # Errors
    /// There are not 1 to 64 domains, or an endpoint or a thread cannot be opened.
    pub fn open_with(domains: &[Domain], attr: &EngineAttr) -> Result<Self, Error> {
        let (engine, driver) = Self::open_with_driver(domains, attr)?;
        let started = thread::Builder::new().name("efa-engine".into()).spawn(|| driver.run());
        started.map_err(crate::device::Error::os("start an engine's thread"))?;
        Ok(engine)
    }

    /// Opens an engine that makes progress only when the caller drives it.
    ///
    /// # Errors
    /// Those of [`open_with`](Self::open_with).
    pub fn open_with_driver(
        domains: &[Domain],
        attr: &EngineAttr,
    ) -> Result<(Self, Driver), Error> {
        let (driver, shared) = Driver::construct(domains, attr)?;
        Ok((Self { shared, handles: Some(Arc::default()) }, driver))
    }

    /// Revokes every grant, finishes the transfers and messages that have started, tells the peers,
    /// and closes the engine for all its clones. Dropping the last clone starts the same, but a
    /// process that exits does not wait for it.
    pub async fn close(self) {
        if self.shared.command(Command::Close).is_ok() {
            _ = self.shared.inbox.subscribe().wait_for(|inbox| inbox.is_closed).await;
        }
    }

    /// Returns the address at which other engines reach this one. A process that restarts has a new one.
    pub fn addr(&self) -> &RailAddr {
        &self.shared.addr
    }

    /// Registers `memory` with the rails that are nearest to its GPU or NUMA node. `access` is what
    /// peers with a [grant](Peer::grant) may do.
    ///
    /// # Errors
    /// The engine is closed, a rail cannot be opened, or [`Region::open`] fails. The error has the memory.
    pub async fn register(
        &self,
        memory: impl Into<Memory>,
        access: Access,
    ) -> Result<Region, PostFailed<Memory>> {
        self.register_at(memory.into(), access, None).await
    }

    /// Registers `memory` with the rails that are nearest to `place`. [`Place::Anywhere`] takes all.
    ///
    /// # Errors
    /// Those of [`register`](Self::register), or sysfs does not list the place.
    pub async fn register_near(
        &self,
        memory: impl Into<Memory>,
        access: Access,
        place: Place,
    ) -> Result<Region, PostFailed<Memory>> {
        self.register_at(memory.into(), access, Some(place)).await
    }

    async fn register_at(
        &self,
        memory: Memory,
        access: Access,
        place: Option<Place>,
    ) -> Result<Region, PostFailed<Memory>> {
        if let Err(error) = self.shared.check_process() {
            return Err(PostFailed { buf: memory, error });
        }
        let shared = Arc::clone(&self.shared);
        let registered = self.shared.registrar.call(move || shared.register(memory, access, place));
        registered
            .await
            .unwrap_or_else(|error| Err(PostFailed { buf: Vec::<u8>::new().into(), error }))
    }

    /// Revokes the grants of `region`, waits until its transfers have drained, and gives the memory
    /// back. No operation and no peer can touch it then.
    ///
    /// # Errors
    /// A [`Part`](crate::Part) still uses the region, or it is closed already.
    pub async fn deregister(&self, region: Region) -> Result<Memory, PostFailed<Region>> {
        let close = async {
            self.shared.check_process()?;
            _ = self.shared.command(Command::RevokeRegion(region.clone()));
            let mut drains = self.shared.drains.subscribe();
            loop {
                let (attempt, is_closed) = (region.clone(), self.shared.inbox.borrow().is_closed);
                match self.shared.registrar.call(move || attempt.close()).await? {
                    Err(_) if region.can_drain() && !is_closed => _ = drains.changed().await,
                    result => return Ok(result?),
                }
            }
        };
        close.await.map_err(|error| PostFailed { buf: region, error })
    }

    /// Returns the peer at `addr`, and starts to connect unless it is connected. The other side need
    /// not call this: it gets its [`Peer`] with the first [message](Self::recv).
    ///
    /// # Errors
    /// The engine is closed, or `addr` is its own or is no engine's.
    pub fn connect(&self, addr: &RailAddr) -> Result<Peer, Error> {
        self.shared.check_process()?;
        Ok(Peer::new(self.shared.connect(addr)?, &self.shared))
    }

    /// Starts a transfer.
    ///
    /// # Errors
    /// The engine is closed, a page is out of bounds, a region is locked or does not allow the
    /// access, or a descriptor is not from its peer.
    pub fn start(&self, request: &Request) -> Result<Transfer, Error> {
        Transfer::construct(&self.shared, request)
    }

    /// Takes the next message of any peer. Dropping the future loses none.
    ///
    /// # Errors
    /// The engine is closed.
    pub async fn recv(&self) -> Result<Message, Error> {
        self.shared.check_process()?;
        let mut changes = self.shared.inbox.subscribe();
        loop {
            let is_closed = changes.borrow_and_update().is_closed;
            if let Some(message) = self.shared.take_message() {
                return Ok(message);
            } else if is_closed {
                return Err(closed());
            }
            _ = changes.changed().await;
        }
    }

    /// Returns the counters of each rail and each peer.
    ///
    /// # Errors
    /// The engine is closed.
    pub async fn stats(&self) -> Result<EngineStats, Error> {
        let (reply, stats) = oneshot::channel();
        self.shared.command(Command::Stats(reply))?;
        stats.await.map_err(|_| closed())
    }
}

impl Drop for Engine {
    fn drop(&mut self) {
        if self.handles.take().and_then(Arc::into_inner).is_some() {
            _ = self.shared.command(Command::Close);
        }
    }
}
