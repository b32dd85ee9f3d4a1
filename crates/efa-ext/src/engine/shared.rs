//! What an engine's handles and its driver share.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::{Arc, Mutex, MutexGuard, OnceLock, PoisonError, RwLock, mpsc};
use std::time::Duration;

use efa_os::process::Owner;
use tokio::sync::{oneshot, watch};

use super::connection::Fenced;
use super::grant::GrantState;
use super::peer::PeerState;
use super::rail::Rail;
use super::transfer::Start;
use super::worker::Worker;
use super::{EngineStats, Message, Peer};
use crate::device::Gid;
use crate::{
    Access, Addr, Backend, Domain, Error, Memory, Place, PostFailed, RailAddr, Region, Waiter,
};

/// The most rails that carry control records.
pub(super) const MAX_CONTROL_RAILS: usize = 4;

/// What names an endpoint, and by its first one an engine.
pub(super) type AddrId = (Gid, u16, u32);

/// Work for the driver. Connections and transfers go by their numbers.
#[derive(Debug)]
pub(super) enum Command {
    AddRail(usize, Box<Rail>),
    /// Keeps the region until nothing else does, so that it is never closed in a task.
    Register(Region),
    Connect(Arc<PeerState>),
    Send(u64, Vec<u8>, oneshot::Sender<Result<(), Error>>),
    /// Tells the peer that there is room for more messages.
    Acknowledge(u64),
    Grant(Arc<PeerState>),
    Revoke(u64, u64),
    RevokeAll(u64, oneshot::Sender<Vec<Arc<GrantState>>>),
    RevokeRegion(Region),
    Fenced(u64, Fenced),
    Evict(Arc<PeerState>),
    Start(Start),
    Cancel(u64),
    Alarm(Duration, oneshot::Sender<()>),
    Stats(oneshot::Sender<EngineStats>),
    Close,
}

/// The peers that may have a message, in the order in which they are served.
#[derive(Debug, Default)]
pub(super) struct Inbox {
    peers: VecDeque<Arc<PeerState>>,
    listed: BTreeSet<u64>,
    pub(super) is_closed: bool,
}

#[derive(Debug)]
pub(super) struct Shared {
    pub(super) addr: RailAddr,
    pub(super) domains: Vec<Domain>,
    pub(super) inbox: watch::Sender<Inbox>,
    /// Changes when a transfer has drained, and at each tick.
    pub(super) drains: watch::Sender<()>,
    pub(super) registrar: Worker,
    /// A second worker, so that a long registration delays no revocation.
    pub(super) fencer: Worker,
    pub(super) waiter: Waiter,
    /// `None` once the driver takes no more.
    commands: RwLock<Option<mpsc::Sender<Command>>>,
    /// The peers that are not known to be dead.
    peers: Mutex<BTreeMap<AddrId, Arc<PeerState>>>,
    /// The address of each rail. It opens with its first region.
    rails: Vec<(OnceLock<Addr>, Mutex<()>)>,
    serial: AtomicU64,
    process: Owner,
}

impl Shared {
    pub(super) fn construct(
        domains: &[Domain],
        addr: RailAddr,
        commands: mpsc::Sender<Command>,
    ) -> Result<Self, Error> {
        let is_inline = domains[0].device().attr().backend == Backend::Sim;
        Ok(Self {
            // A peer must not take the number of a connection for that of an earlier process.
            serial: AtomicU64::new(u64::from(addr.0[0].connid) << 32 | 1),
            addr,
            domains: domains.to_vec(),
            inbox: watch::Sender::default(),
            drains: watch::Sender::default(),
            registrar: Worker::construct("efa-register", is_inline)?,
            fencer: Worker::construct("efa-fence", is_inline)?,
            waiter: Waiter::construct()?,
            commands: Some(commands).into(),
            peers: Mutex::default(),
            rails: domains.iter().map(|_| Default::default()).collect(),
            process: Owner::default(),
        })
    }

    pub(super) fn check_process(&self) -> Result<(), Error> {
        let why = "the engine belongs to the process from which this one was forked";
        self.process.is_this_process().then_some(()).ok_or_else(|| Error::invalid(why))
    }

    pub(super) fn command(&self, command: Command) -> Result<(), Error> {
        self.check_process()?;
        let commands = self.commands.read().unwrap_or_else(PoisonError::into_inner);
        let sent = commands.as_ref().and_then(|commands| commands.send(command).ok());
        sent.map(|()| self.waiter.wake()).ok_or_else(closed)
    }

    /// On return, every command that will ever be accepted is in the queue.
    pub(super) fn refuse_commands(&self) {
        *self.commands.write().unwrap_or_else(PoisonError::into_inner) = None;
    }

    /// Returns a number for a connection or a transfer. Later ones are higher.
    pub(super) fn next_number(&self) -> u64 {
        self.serial.fetch_add(1, Relaxed)
    }

    /// Returns the living peer at `addr`, which is new if there is none.
    pub(super) fn connect(&self, addr: &RailAddr) -> Result<Arc<PeerState>, Error> {
        let id = addr.0[0].id();
        if id == self.addr.0[0].id() {
            return Err(Error::invalid("an engine cannot connect to itself"));
        } else if addr.0.len() > MAX_CONTROL_RAILS {
            return Err(Error::invalid("this is the address of a rail group, not of an engine"));
        }
        let mut peers = lock(&self.peers);
        if let Some(peer) = peers.get(&id) {
            return Ok(Arc::clone(peer));
        }
        let peer = Arc::new(PeerState::new(self.next_number(), addr.clone()));
        self.command(Command::Connect(Arc::clone(&peer)))?;
        peers.insert(id, Arc::clone(&peer));
        Ok(peer)
    }

    /// Makes the next [`connect`](Self::connect) to the address of `peer` give a new one.
    pub(super) fn forget(&self, peer: &PeerState) {
        let (mut peers, id) = (lock(&self.peers), peer.addr.0[0].id());
        if peers.get(&id).is_some_and(|known| known.number == peer.number) {
            peers.remove(&id);
        }
    }

    /// Registers `memory` near `place`, or else near where it is. It blocks.
    pub(super) fn register(
        &self,
        memory: Memory,
        access: Access,
        place: Option<Place>,
    ) -> Result<Region, PostFailed<Memory>> {
        let all = &self.domains;
        let domains = match place {
            Some(place) => place.nearest_among(all),
            None if all.len() == 1 => Ok(all.clone()),
            None => Place::of(&memory).nearest_among(all).or_else(|why| {
                tracing::warn!("using every rail for {memory:?}: {why}");
                Ok(all.clone())
            }),
        };
        let region = match domains {
            Ok(domains) => Region::open(&domains, memory, access)?,
            Err(error) => return Err(PostFailed { buf: memory, error }),
        };
        match self.rails_of(&region).and_then(|_| self.command(Command::Register(region.clone()))) {
            Ok(()) => Ok(region),
            Err(error) => {
                Err(PostFailed { buf: region.close().expect("nothing else has it"), error })
            }
        }
    }

    /// Returns each of this engine's rails that has `region`: its index, its address, and its place
    /// among the region's domains.
    pub(super) fn rails_of(&self, region: &Region) -> Result<Vec<(usize, Addr, usize)>, Error> {
        let places =
            self.domains.iter().map(|it| region.domains().iter().position(|own| own == it));
        let rails = places.enumerate().filter_map(|(index, place)| {
            place.map(|place| self.rail(index).map(|addr| (index, addr, place)))
        });
        let rails = rails.collect::<Result<Vec<_>, _>>()?;
        let why = "the region is not registered with this engine";
        if rails.is_empty() { Err(Error::invalid(why)) } else { Ok(rails) }
    }

    fn rail(&self, index: usize) -> Result<Addr, Error> {
        let (addr, opening) = &self.rails[index];
        let _opening = addr.get().is_none().then(|| lock(opening));
        if let Some(addr) = addr.get() {
            return Ok(*addr);
        }
        let rail = Box::new(Rail::construct_for_data(&self.domains[index])?);
        let new = rail.ep.addr();
        self.command(Command::AddRail(index, rail)).map(|()| *addr.get_or_init(|| new))
    }

    /// Offers the messages of `peer` to [`Engine::recv`](crate::Engine::recv).
    pub(super) fn list(&self, peer: &Arc<PeerState>) {
        self.inbox.send_modify(|inbox| inbox.list(peer));
    }

    /// Forgets the listed peers whose messages have all been taken. The program may have dropped its
    /// handle of a dead one, so beyond a limit the oldest of those lose their messages.
    pub(super) fn trim_inbox(&self) {
        const MAX_HELD_OF_DEAD: usize = 64 << 20;
        let mut dropped = Vec::new();
        self.inbox.send_if_modified(|Inbox { peers, listed, .. }| {
            let mut held = 0;
            for peer in peers.iter().rev().filter(|peer| peer.status.borrow().failure.is_some()) {
                held += peer.status.borrow().held + size_of::<PeerState>();
                if held > MAX_HELD_OF_DEAD && peer.has_message() {
                    peer.fail(closed(), true);
                    dropped.push(peer.addr.clone());
                }
            }
            peers.retain(|peer| peer.has_message() || !listed.remove(&peer.number));
            false
        });
        for addr in dropped {
            tracing::warn!(
                "dropped the unread messages of the dead peer {addr}: such messages fill 64 MiB"
            );
        }
    }

    pub(super) fn take_message(self: &Arc<Self>) -> Option<Message> {
        let mut message = None;
        self.inbox.send_if_modified(|inbox| {
            while message.is_none()
                && let Some(peer) = inbox.peers.pop_front()
            {
                inbox.listed.remove(&peer.number);
                let bytes = peer.take_message(self);
                peer.has_message().then(|| inbox.list(&peer));
                message = bytes.map(|bytes| Message { from: Peer::new(peer, self), bytes });
            }
            false
        });
        message
    }
}

impl Inbox {
    fn list(&mut self, peer: &Arc<PeerState>) {
        self.peers.extend(self.listed.insert(peer.number).then(|| Arc::clone(peer)));
    }
}

pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(super) fn closed() -> Error {
    Error::invalid("the engine is closed")
}
