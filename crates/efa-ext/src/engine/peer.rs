//! The program's handle of another engine, and the messages from that.

use std::collections::VecDeque;
use std::fmt;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use tokio::sync::{Semaphore, oneshot, watch};

use super::Grant;
use super::grant::GrantState;
use super::shared::{Command, Shared, closed, lock};
use crate::{Error, RailAddr, Region};

/// How many bytes of messages a peer may send that the program has not taken.
pub(super) const CREDIT: usize = 4 << 20;

/// One connection to another engine. Clones are the same peer, and compare equal.
///
/// Once a peer has died or been evicted, it stays dead. Connecting to its address again gives a new
/// one, with which no earlier descriptor works.
#[derive(Clone)]
pub struct Peer {
    pub(super) state: Arc<PeerState>,
    pub(super) shared: Arc<Shared>,
}

/// What [`Engine::recv`](crate::Engine::recv) returns.
#[derive(Debug)]
#[non_exhaustive]
pub struct Message {
    /// The sender.
    pub from: Peer,
    /// A message, or the notification of a transfer.
    pub bytes: Vec<u8>,
}

#[derive(Debug)]
pub(super) struct PeerState {
    pub(super) number: u64,
    pub(super) addr: RailAddr,
    pub(super) status: watch::Sender<PeerStatus>,
    /// How many more bytes of messages the peer has room for.
    pub(super) credit: Semaphore,
    pub(super) next_grant: AtomicU64,
    /// The grants that the driver has not seen. The peer may use one before its command has come.
    pub(super) new_grants: Mutex<Vec<Arc<GrantState>>>,
}

#[derive(Debug, Default)]
pub(super) struct PeerStatus {
    /// Each has whether it used its sender's credit, which a notification does not.
    messages: VecDeque<(Vec<u8>, bool)>,
    /// The [`cost`] of `messages`.
    pub(super) held: usize,
    /// The credit of all the messages that were ever taken.
    pub(super) taken: u64,
    pub(super) failure: Option<Error>,
    /// The peer has failed, and neither it nor a transfer with it can touch any memory.
    pub(super) is_released: bool,
}

/// Returns about how much memory a message takes.
pub(super) fn cost(bytes: &[u8]) -> usize {
    bytes.len() + 64
}

impl Peer {
    /// The longest message or notification.
    pub const MAX_MESSAGE: usize = 1 << 20;

    pub(super) fn new(state: Arc<PeerState>, shared: &Arc<Shared>) -> Self {
        Self { state, shared: Arc::clone(shared) }
    }

    /// Returns the address of its engine.
    pub fn addr(&self) -> &RailAddr {
        &self.state.addr
    }

    /// Sends a message, and waits until the peer's engine has it. Messages arrive once and in order,
    /// and do not wait behind transfers. A peer that holds 4 MiB of them unread delays the next.
    ///
    /// If the future is dropped, the message arrives whole or not at all.
    ///
    /// # Errors
    /// The message is longer than [`MAX_MESSAGE`](Self::MAX_MESSAGE), the engine is closed, or the
    /// peer has died. It may have got the message first.
    pub async fn send(&self, bytes: impl Into<Vec<u8>>) -> Result<(), Error> {
        let bytes = bytes.into();
        check_len(&bytes).and_then(|()| self.shared.check_process())?;
        match self.state.credit.acquire_many(cost(&bytes) as u32).await {
            Ok(credit) => credit.forget(),
            Err(_) => return Err(self.dead().await),
        }
        let (reply, result) = oneshot::channel();
        self.shared.command(Command::Send(self.state.number, bytes, reply))?;
        match result.await {
            Ok(result) => result,
            Err(_) => Err(self.dead().await),
        }
    }

    /// Takes this peer's next message. Dropping the future loses none.
    ///
    /// # Errors
    /// The peer has died or the engine is closed, and no message is left.
    pub async fn recv(&self) -> Result<Vec<u8>, Error> {
        self.shared.check_process()?;
        let mut changes = self.state.status.subscribe();
        loop {
            let failure = changes.borrow_and_update().failure.clone();
            if let Some(result) = self.state.take_message(&self.shared).map(Ok).or(failure.map(Err))
            {
                return result;
            }
            _ = changes.changed().await;
        }
    }

    /// Lets this peer access one region or several, as they were registered for. That takes no
    /// system call, so make a grant for each request.
    ///
    /// # Errors
    /// The peer has died, or a region is closed, allows peers nothing or is not of this engine.
    pub fn grant(&self, regions: impl AsRef<[Region]>) -> Result<Grant, Error> {
        Grant::construct(self, regions.as_ref())
    }

    /// [Revokes](Grant::revoke) all the grants that this peer has. It stays connected.
    pub async fn revoke_all(&self) {
        let (reply, grants) = oneshot::channel();
        _ = self.shared.command(Command::RevokeAll(self.state.number, reply));
        match grants.await {
            Ok(grants) => {
                for grant in grants {
                    grant.fenced().await;
                }
            }
            Err(_) => self.released().await,
        }
    }

    /// Ends the connection without the peer's help: fails its transfers and the waits for its pages,
    /// revokes its grants, and drops its messages. The eviction starts with the call. When the future
    /// completes, nothing of the peer's can touch any memory of this process.
    pub fn evict(&self) -> impl Future<Output = ()> + Send + use<> {
        self.shared.forget(&self.state);
        _ = self.shared.command(Command::Evict(Arc::clone(&self.state)));
        let peer = self.clone();
        async move { peer.released().await }
    }

    /// Returns why the peer is dead, if it is.
    pub fn failure(&self) -> Option<Error> {
        self.state.status.borrow().failure.clone()
    }

    /// Waits until the peer has died, closed or been evicted, and returns which.
    pub async fn dead(&self) -> Error {
        if let Err(error) = self.shared.check_process() {
            return error;
        }
        _ = self.state.status.subscribe().wait_for(|status| status.failure.is_some()).await;
        self.failure().unwrap_or_else(closed)
    }

    async fn released(&self) {
        if self.shared.check_process().is_ok() {
            _ = self.state.status.subscribe().wait_for(|status| status.is_released).await;
        }
    }
}

pub(super) fn check_len(message: &[u8]) -> Result<(), Error> {
    let (len, limit) = (message.len(), Peer::MAX_MESSAGE);
    if len > limit { Err(Error::TooLong { len, limit }) } else { Ok(()) }
}

impl PeerState {
    pub(super) fn new(number: u64, addr: RailAddr) -> Self {
        let (status, next_grant, new_grants) = Default::default();
        Self { number, addr, status, credit: Semaphore::new(CREDIT), next_grant, new_grants }
    }

    pub(super) fn take_new_grants(&self) -> Vec<Arc<GrantState>> {
        std::mem::take(&mut lock(&self.new_grants))
    }

    pub(super) fn has_message(&self) -> bool {
        !self.status.borrow().messages.is_empty()
    }

    pub(super) fn deliver(&self, bytes: Vec<u8>, uses_credit: bool) {
        self.status.send_modify(|status| {
            status.held += cost(&bytes);
            status.messages.push_back((bytes, uses_credit));
        });
    }

    pub(super) fn take_message(&self, shared: &Shared) -> Option<Vec<u8>> {
        const STEP: u64 = CREDIT as u64 / 8;
        let (mut message, mut has_made_room) = (None, false);
        self.status.send_if_modified(|status| {
            message = status.messages.pop_front().map(|(bytes, uses_credit)| {
                let before = status.taken;
                status.held -= cost(&bytes);
                status.taken += u64::from(uses_credit) * cost(&bytes) as u64;
                has_made_room = before / STEP != status.taken / STEP;
                bytes
            });
            false
        });
        if has_made_room {
            _ = shared.command(Command::Acknowledge(self.number));
        }
        message
    }

    pub(super) fn fail(&self, error: Error, drops_messages: bool) {
        self.status.send_modify(|status| {
            status.failure.get_or_insert(error);
            if drops_messages {
                (status.messages, status.held) = Default::default();
            }
        });
        self.credit.close();
    }
}

impl PartialEq for Peer {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.state, &other.state)
    }
}

impl Eq for Peer {}

impl std::hash::Hash for Peer {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.state.number.hash(hasher);
    }
}

impl fmt::Debug for Peer {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Peer({})", self.addr())
    }
}
