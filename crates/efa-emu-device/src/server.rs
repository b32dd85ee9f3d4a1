//! The device's loop: doorbells, commands, and the ends of processes and contexts.

use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::rc::Rc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;
use rustix::buffer::spare_capacity;
use rustix::event::epoll::{self, Event, EventData, EventFlags};
use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SocketFlags, accept_with};
use rustix::pipe::{PipeFlags, pipe_with};
use serde_json::{Value, json};
use slab::Slab;

use crate::admin::{Channel, Command, VERSION};
use crate::client::{Client, Fds};
use crate::context::{Context, ContextId};
use crate::network::{Network, Progress};
use crate::{Result, ensure, errno};

/// A doorbell is plain memory, so the device has to look. It sleeps for this part of the time for
/// which it has been idle, within these bounds, and so leaves the cores to the programs.
const SLEEP_DIVISOR: u32 = 16;
const SHORTEST_SLEEP: Duration = Duration::from_micros(10);
const LONGEST_SLEEP: Duration = Duration::from_millis(2);

/// Epoll's tokens. A connection's is its index.
const LISTENER: u64 = u64::MAX;
const CONTEXT: u64 = 1 << 63;

struct Connection {
    channel: Channel,
    client: Option<Rc<Client>>,
}

struct Server {
    epoll: OwnedFd,
    connections: Slab<Connection>,
    contexts: FxHashMap<ContextId, Context>,
    network: Network,
}

/// Serves the processes that connect to `listener`, until none is left.
pub fn serve(listener: BorrowedFd<'_>) -> Result<()> {
    let mut server = Server {
        epoll: epoll::create(epoll::CreateFlags::CLOEXEC)?,
        connections: Slab::new(),
        contexts: FxHashMap::default(),
        network: Network::default(),
    };
    server.watch(listener, LISTENER, EventFlags::IN)?;
    rustix::io::ioctl_fionbio(listener, true)?;
    server.accept(listener);
    let (mut events, mut last_work) = (Vec::with_capacity(256), Instant::now());
    while !server.connections.is_empty() {
        // A request that was posted after a process was seen to end must not find it alive, and
        // one that was posted before a command must go before it.
        let has_new = server.network.fetch();
        server.take_events(&mut events)?;
        if !events.is_empty() {
            server.network.fetch();
        }
        let progress = server.network.advance(Instant::now());
        for token in events.iter().map(|event| event.data.u64()) {
            if token == LISTENER { server.accept(listener) } else { server.answer(token as usize) }
        }
        if has_new || progress != Progress::None || !events.is_empty() {
            last_work = Instant::now();
        }
        if progress != Progress::Moved {
            server
                .sleep((last_work.elapsed() / SLEEP_DIVISOR).clamp(SHORTEST_SLEEP, LONGEST_SLEEP));
        }
    }
    Ok(())
}

impl Server {
    fn watch(&self, fd: impl AsFd, token: u64, flags: EventFlags) -> Result<()> {
        epoll::add(&self.epoll, fd, EventData::new_u64(token), flags)
    }

    /// `epoll_wait` would round the time up to a millisecond.
    fn sleep(&self, time: Duration) {
        let time = Timespec { tv_sec: 0, tv_nsec: time.subsec_nanos().into() };
        _ = poll(&mut [PollFd::new(&self.epoll, PollFlags::IN)], Some(&time));
    }

    /// Destroys what has been closed, and leaves in `events` what has something to read.
    fn take_events(&mut self, events: &mut Vec<Event>) -> Result<()> {
        events.clear();
        match epoll::wait(&self.epoll, spare_capacity(events), Some(&Timespec::default())) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(error) => return Err(error),
        }
        let is_closed =
            |event: &mut Event| { event.flags }.intersects(EventFlags::HUP | EventFlags::ERR);
        for token in events.extract_if(.., is_closed).map(|event| event.data.u64()) {
            match token & CONTEXT {
                0 => self.disconnect(token as usize),
                _ => self.forget(token & !CONTEXT),
            }
        }
        Ok(())
    }

    fn accept(&mut self, listener: BorrowedFd<'_>) {
        let socket = accept_with(listener, SocketFlags::CLOEXEC | SocketFlags::NONBLOCK);
        let Ok(channel) = socket.and_then(Channel::construct) else { return };
        if self.watch(&channel, self.connections.vacant_key() as u64, EventFlags::IN).is_ok() {
            self.connections.insert(Connection { channel, client: None });
        }
    }

    fn disconnect(&mut self, index: usize) {
        let Some(client) = self.connections.remove(index).client else { return };
        let is_its = |_: &ContextId, context: &mut Context| Rc::ptr_eq(&context.client, &client);
        for (_, context) in self.contexts.extract_if(is_its) {
            self.network.adapters.entry(context.node).or_default().forget(&context);
        }
        let is_on_host = |it: &Rc<Client>| it.attr.host == client.attr.host;
        let mut others = self.connections.iter().filter_map(|(_, it)| it.client.as_ref());
        if client.attr.power_off && !others.any(is_on_host) {
            self.network.hosts_off.insert(client.attr.host);
        }
    }

    fn forget(&mut self, id: ContextId) {
        if let Some(context) = self.contexts.remove(&id) {
            self.network.adapters.entry(context.node).or_default().forget(&context);
        }
    }

    fn answer(&mut self, index: usize) {
        let result = match self.connections[index].channel.receive() {
            Err(Errno::AGAIN | Errno::CONNRESET) => return,
            Err(error) => Err(error),
            Ok((command, fds)) => self.execute(index, command, &mut fds.into_iter()),
        };
        let (answer, fd) = match result {
            Ok((value, fd)) => (Ok(value), fd),
            Err(error) => (Err(error.raw_os_error()), None),
        };
        let channel = &self.connections[index].channel;
        // The process waits for an answer, even if the descriptor cannot be sent.
        if let Err(error) = channel.send(&answer, fd.as_ref().map(AsFd::as_fd).as_slice()) {
            _ = channel.send(&Err::<(), _>(error.raw_os_error()), &[]);
        }
    }

    fn execute(
        &mut self,
        index: usize,
        command: Command,
        fds: &mut Fds,
    ) -> Result<(Value, Option<OwnedFd>)> {
        let client = self.connections[index].client.clone().ok_or(Errno::PROTO);
        Ok(match command {
            Command::Version(version) => (json!(ensure(version == VERSION, Errno::PROTO)?), None),
            Command::Attach(attr) => {
                self.network.hosts_off.remove(&attr.host);
                self.connections[index].client = Some(Rc::new(Client::construct(attr, fds)?));
                (Value::Null, None)
            }
            Command::Open(adapter) => {
                let context = Context::construct(&client?, adapter)?;
                let file = context.file.try_clone().map_err(errno)?;
                self.contexts.insert(context.id, context);
                (Value::Null, Some(file.into()))
            }
            Command::AsyncEventAlloc(id) => {
                let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
                self.watch(&writer, CONTEXT | id, EventFlags::empty())?;
                owned(&mut self.contexts, id, &client?)?.async_events = Some(writer);
                (Value::Null, Some(reader))
            }
            Command::Verb(id, verb) => {
                let context = owned(&mut self.contexts, id, &client?)?;
                let adapter = self.network.adapters.entry(context.node).or_default();
                (adapter.execute(context, verb, fds)?, None)
            }
            Command::Quiesce => {
                let later = Instant::now() + Duration::from_secs(3600);
                while self.network.advance(later) != Progress::None {}
                (json!(client?.stats.borrow().to_string()), None)
            }
        })
    }
}

/// A forked child has its parent's descriptors, and must not act on its parent's objects.
fn owned<'a>(
    contexts: &'a mut FxHashMap<ContextId, Context>,
    id: ContextId,
    client: &Rc<Client>,
) -> Result<&'a mut Context> {
    contexts.get_mut(&id).filter(|it| Rc::ptr_eq(&it.client, client)).ok_or(Errno::ACCESS)
}
