//! Connection management: connecting, accepting, and detecting that a peer has gone. A *link* is
//! the socket with which a ring begins. A reader may *decline* a ring, and its writer then uses the
//! network.

use std::io;
use std::sync::atomic::Ordering::Relaxed;

use efa_os::ipc::{Shared, is_near_descriptor_limit};

use super::ShmQp;
use crate::shm::control::{self, Control, Hello};
use crate::shm::exit_watches::WatchId;
use crate::shm::inbound::Inbound;
use crate::shm::outbound::Outbound;
use crate::shm::ring::{ENDED, Ring, UNLINKED, WRITER_CLOSED};
use crate::shm::ring_reader::RingReader;
use crate::{Addr, Error, Fault, Origin, Reader, Sink};

/// How many readers are recorded as alive at each check of the links, which bounds its cost.
const LIVE_READERS_PER_CHECK: usize = 16;

/// Stands for the sink that a closing queue pair does not have.
pub(super) enum NoSink {}

impl Sink for NoSink {
    fn received(&mut self, _: Origin<'_>, _: Reader<'_>) {}
    fn completed(&mut self, _: u64, _: Result<(), Fault>, _: Reader<'_>) {}
    fn written(&mut self, _: Origin<'_>, _: usize, _: u32) {}
    fn gone(&mut self, _: &Addr) {}
}

/// What a key of the poller stands for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Listener,
    Inbound(usize),
    Outbound(usize),
    /// The process at the other end of that outbound ring.
    PidFd(usize),
    Exit(WatchId),
    WakeSocket,
}

impl From<Source> for u64 {
    fn from(source: Source) -> Self {
        match source {
            Source::Listener => 0,
            Source::Inbound(index) => 1 | (index as Self) << 3,
            Source::Outbound(index) => 2 | (index as Self) << 3,
            Source::PidFd(index) => 3 | (index as Self) << 3,
            Source::Exit(WatchId(index)) => 4 | (index as Self) << 3,
            Source::WakeSocket => 5,
        }
    }
}

impl From<u64> for Source {
    fn from(key: u64) -> Self {
        match key & 7 {
            1 => Self::Inbound((key >> 3) as usize),
            2 => Self::Outbound((key >> 3) as usize),
            3 => Self::PidFd((key >> 3) as usize),
            4 => Self::Exit(WatchId((key >> 3) as usize)),
            5 => Self::WakeSocket,
            _ => Self::Listener,
        }
    }
}

impl ShmQp {
    pub(super) fn connect(&mut self, to: &Addr) -> Result<usize, Error> {
        let known = self.inbound.iter().map(|(_, it)| it).find(|it| it.from.id() == to.id());
        let is_watched = known.is_some_and(|inbound| inbound.channel.watch().is_some());
        // An address that was learnt from a packet lacks its mask, which that peer's hello had.
        let to = &known.filter(|_| to.host == 0).map_or(*to, |inbound| inbound.from);
        if to.host == 0 && self.addr.host != 0 {
            let why = "its address does not say which host it is on";
            return Err(Error::Unreachable { addr: *to, why });
        }
        let (may_sleep, has_network) = (self.may_sleep, self.has_network);
        let hello = Hello { from: self.addr, may_sleep, has_network, contact: self.contact() };
        let mut out = Outbound::construct(&hello, to)?;
        let index = self.outbound.vacant_key();
        let watch = |link| self.poller.watch(link, Source::Outbound(index).into());
        out.channel.link.iter().try_for_each(watch).map_err(Error::os("watch a local peer"))?;
        out.pid_fd.take_if(|_| is_watched);
        out.pid_fd.iter().for_each(|it| it.watch(&self.poller, Source::PidFd(index).into()));
        self.outbound.insert(Some(out));
        self.routes.insert(to.id(), index);
        // The peer is likely to answer with a ring of its own.
        self.link_timer.expire();
        Ok(index)
    }

    pub(super) fn poll_links(&mut self, sink: &mut impl Sink) {
        let mut keys = std::mem::take(&mut self.ready_keys);
        self.poller.ready(&mut keys);
        let has_events = !keys.is_empty();
        let mut has_new_links = std::mem::take(&mut self.must_accept);
        for key in keys.drain(..) {
            match Source::from(key) {
                Source::Listener => has_new_links = true,
                Source::Inbound(index) => self.read_inbound_control(index),
                Source::PidFd(index) => self
                    .dead_peers
                    .extend(self.outbound.get(index).and_then(|out| Some(out.as_ref()?.to))),
                Source::Outbound(index) => self.read_outbound_control(index),
                Source::Exit(watch) => self.on_exit(watch),
                Source::WakeSocket => self.wake_socket.clear(),
            }
        }
        self.ready_keys = keys;
        // An end is announced before its wake-up, so this must follow the clearing of the socket.
        self.find_ended_rings();
        self.wake_socket.flush();
        // A peer may have connected and sent just before it went, and those packets count.
        if has_new_links || self.is_at_limit || !self.dead_peers.is_empty() {
            self.accept(Some(&mut *sink));
            if !self.is_at_limit {
                self.link_timer.expire();
            }
        }
        while let Some(peer) = self.dead_peers.pop() {
            self.dead_peers.retain(|other| other.id() != peer.id());
            self.remove_peer(&peer, sink);
        }
        if !has_events {
            self.record_live_readers();
        }
    }

    /// Records that readers are alive. Called when the poller shows that no peer has gone.
    fn record_live_readers(&mut self) {
        let count = self.outbound.capacity();
        for _ in 0..count.min(LIVE_READERS_PER_CHECK) {
            self.next_live = (self.next_live + 1) % count;
            if let Some(Some(out)) = self.outbound.get_mut(self.next_live) {
                out.writer.record_live_reader();
                out.drop_closed_mappings();
            }
        }
    }

    fn read_inbound_control(&mut self, index: usize) {
        let Inbound { channel, ring, from, .. } = &mut self.inbound[index];
        let mut messages = std::iter::from_fn(|| control::recv(channel.link.as_mut()?));
        let has_link_ended = messages.any(|message| !matches!(message, Control::Wake));
        let is_unlinked = ring.is(UNLINKED) && channel.bypass.is_some();
        if ring.is(ENDED) || has_link_ended && !is_unlinked {
            return self.dead_peers.push(*from);
        } else if is_unlinked {
            channel.unlink(&self.poller);
        }
        self.start_polling(index);
    }

    fn read_outbound_control(&mut self, index: usize) {
        let Some(Some(out)) = self.outbound.get_mut(index) else { return };
        let (to, mut offer, mut has_ended) = (out.to, None, false);
        while !has_ended && let Some(message) = out.next_control() {
            match message {
                Control::Unlink { contact, .. } => offer = Some(contact),
                Control::Doorbell { .. } | Control::Wake => {}
                _ => has_ended = true,
            }
        }
        if has_ended || out.ring.is(ENDED) {
            if !self.remove_if_declined(index) {
                self.dead_peers.push(to);
            }
        } else if let Some(Err(error)) = offer.map(|contact| self.unlink(index, contact)) {
            tracing::debug!(peer = %to, "keeping the socket to a local peer: {error}");
        }
    }

    /// Accepts pending connections. Their packets count as delivered, so at the descriptor limit a
    /// connection waits, and is not dropped. Near the limit, its packets go to `sink` and its ring
    /// is then declined.
    pub(super) fn accept(&mut self, sink: Option<&mut impl Sink>) {
        let result = self.accept_all(sink);
        if let (Err(error), false) = (&result, self.is_at_limit) {
            tracing::warn!("a local peer waits, and its messages with it: {error}");
        }
        self.is_at_limit = result.is_err();
    }

    fn accept_all(&mut self, mut sink: Option<&mut impl Sink>) -> Result<(), Error> {
        (0..self.pending_links.capacity())
            .try_for_each(|index| self.finish_accept(index, sink.as_deref_mut()))?;
        while let Some(link) = self.listener.accept().map_err(Error::os("accept its connection"))? {
            self.poller
                .watch(&link, Source::Listener.into())
                .map_err(Error::os("watch its connection"))?;
            let index = self.pending_links.insert(link);
            self.finish_accept(index, sink.as_deref_mut())?;
        }
        Ok(())
    }

    /// Turns a pending link into an inbound ring once its hello has arrived. Any other message
    /// closes it.
    fn finish_accept(&mut self, pending: usize, sink: Option<&mut impl Sink>) -> Result<(), Error> {
        let hello = match self.pending_links.get_mut(pending).and_then(control::peek) {
            None => return Ok(()),
            Some(Control::HelloWithoutRing) => {
                return Err(Error::os("take its ring")(efa_os::process::descriptor_limit()));
            }
            Some(Control::Hello { hello, ring }) => match Shared::<Ring>::map(&ring) {
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                    return Err(Error::os("map its ring")(error));
                }
                Err(error) => {
                    tracing::warn!(peer = %hello.from, "dropping a local peer: {error}");
                    None
                }
                Ok(ring) => Some((hello, ring)),
            },
            Some(_) => None,
        };
        let mut link = self.pending_links.remove(pending);
        self.poller.unwatch(&link);
        if let Some((Hello { from, may_sleep, has_network, contact }, ring)) = hello {
            control::recv(&mut link);
            let is_closing = sink.is_none();
            let may_decline = has_network && self.has_network && self.paused.is_none();
            if let Some(sink) = sink.filter(|_| may_decline && is_near_descriptor_limit(&link)) {
                let (reader, cells) = RingReader::construct_to_decline(&ring);
                Inbound::construct(link, from, ring, reader).drain(Some(cells), sink);
                return Ok(());
            }

            ring.rx_depth.0.store(self.rx_depth, Relaxed);
            let reader = RingReader::construct(&ring, self.may_sleep, may_sleep);
            let key = Source::Inbound(self.inbound.vacant_key()).into();
            let registered = self.poller.watch(&link, key);
            let index = self.inbound.insert(Inbound::construct(link, from, ring, reader));
            self.start_polling(index);
            registered.map_err(Error::os("watch its connection"))?;
            if !is_closing && let Err(error) = self.offer_to_unlink(index, contact) {
                tracing::debug!(peer = %from, "keeping the socket from a local peer: {error}");
            }
        }
        Ok(())
    }

    /// Reports a peer's last packets and then its end, and drops the rings to and from it.
    fn remove_peer(&mut self, peer: &Addr, sink: &mut impl Sink) {
        let (mut has_closed, mut has_sent) = (false, false);
        self.inbound.retain(|_, inbound| {
            let is_peers = inbound.from.id() == peer.id();
            if is_peers {
                (has_closed, has_sent) = (has_closed || inbound.ring.is(WRITER_CLOSED), true);
                inbound.drain(None, sink);
                inbound.channel.end(&inbound.ring, 0);
                inbound.channel.unwatch(&self.poller, &mut self.exit_watches);
            }
            !is_peers
        });
        let polled = self.paused.as_mut().unwrap_or(&mut self.polled);
        polled.retain(|&index| self.inbound.contains(index));
        if let Some(out) =
            self.routes.get(&peer.id()).copied().and_then(|index| self.remove_outbound(index))
        {
            has_closed |= out.writer.is_closed(&out.ring);
            if !has_closed && !out.writer.is_declined(&out.ring) {
                out.writer.unread(&out.ring).for_each(|packet| sink.unread(peer, packet));
            }
        }
        match (has_sent || !self.has_network, has_closed) {
            (true, true) => sink.closed(peer),
            (true, false) => sink.gone(peer),
            (false, _) => sink.unreachable(peer, has_closed),
        }
    }

    /// Takes an outbound ring out of use. Its routes fail from now on.
    fn remove_outbound(&mut self, index: usize) -> Option<Outbound> {
        self.drop_pid_fd(index);
        let mut out = self.outbound[index].take()?;
        self.routes.remove(&out.to.id());
        out.channel.end(&out.ring, 0);
        out.channel.unwatch(&self.poller, &mut self.exit_watches);
        self.blocked.retain(|&other| other != index);
        self.grown.retain(|&other| other != index);
        self.forget_if_unused(index);
        Some(out)
    }

    /// Closes an outbound ring if its reader, which is still alive, has declined it. Returns
    /// whether it has.
    pub(super) fn remove_if_declined(&mut self, index: usize) -> bool {
        let is_declined = |out: &Outbound| self.has_network && out.writer.is_declined(&out.ring);
        self.outbound[index].as_ref().is_some_and(is_declined) && {
            self.declined_routes.insert(index);
            let removed = self.remove_outbound(index);
            self.declined_peers.extend(removed.map(|out| out.to.id()));
            true
        }
    }

    /// Frees the index of a ring once its peer has gone and no route names it.
    pub(super) fn forget_if_unused(&mut self, index: usize) {
        if self.outbound[index].is_none() && self.route_counts.get(&index) == Some(&0) {
            self.route_counts.remove(&index);
            self.declined_routes.remove(&index);
            self.outbound.remove(index);
        }
    }
}
