//! Peers coming and going: all that a queue pair learns from its links.

use std::io;

use super::ShmQp;
use crate::os::{self, Shared};
use crate::shm::inbound::Inbound;
use crate::shm::note::{self, Note};
use crate::shm::outbound::Outbound;
use crate::shm::ring_reader::RingReader;
use crate::{Addr, Error, Sink};

/// What a key of the poller stands for.
#[derive(Clone, Copy, Debug)]
pub(super) enum Source {
    Listener,
    Inbound(usize),
    Outbound(usize),
    /// The process at the other end of that.
    Pulse(usize),
}

impl From<Source> for u64 {
    fn from(source: Source) -> Self {
        match source {
            Source::Listener => 0,
            Source::Inbound(index) => 1 | (index as Self) << 2,
            Source::Outbound(index) => 2 | (index as Self) << 2,
            Source::Pulse(index) => 3 | (index as Self) << 2,
        }
    }
}

impl From<u64> for Source {
    fn from(key: u64) -> Self {
        match key & 3 {
            1 => Self::Inbound((key >> 2) as usize),
            2 => Self::Outbound((key >> 2) as usize),
            3 => Self::Pulse((key >> 2) as usize),
            _ => Self::Listener,
        }
    }
}

impl ShmQp {
    pub(super) fn connect(&mut self, to: &Addr) -> Result<usize, Error> {
        let out = Outbound::construct(&self.addr, to, self.may_sleep)?;
        let index = self.outbound.vacant_key();
        let key = Source::Outbound(index).into();
        self.poller.watch(&out.link, key).map_err(Error::os("watch a local peer"))?;
        out.pulse.watch(&self.poller, Source::Pulse(index).into());
        self.outbound.insert(Some(out));
        self.routes.insert(to.id(), index);
        // The peer is likely to answer with a ring of its own.
        self.pace.hurry();
        Ok(index)
    }

    pub(super) fn poll_links(&mut self, sink: &mut impl Sink) {
        let mut keys = std::mem::take(&mut self.ready_keys);
        self.poller.ready(&mut keys);
        let mut newcomers = false;
        for key in keys.drain(..) {
            match Source::from(key) {
                Source::Listener => newcomers = true,
                Source::Inbound(index) => self.read_inbound_notes(index),
                Source::Pulse(index) => {
                    self.lost.extend(self.outbound[index].as_ref().map(|out| out.to))
                }
                Source::Outbound(index) => {
                    if let Some(out) = &mut self.outbound[index]
                        && !out.read_notes()
                    {
                        self.lost.push(out.to);
                    }
                }
            }
        }
        self.ready_keys = keys;
        // A peer may have sent its only ring just before it went, and those packets count.
        if newcomers || self.is_at_limit || !self.lost.is_empty() {
            self.accept();
            if !self.is_at_limit {
                self.pace.hurry();
            }
        }
        while let Some(peer) = self.lost.pop() {
            self.lost.retain(|other| other.id() != peer.id());
            self.bury(&peer, sink);
        }
    }

    fn read_inbound_notes(&mut self, index: usize) {
        while let Some(note) = note::recv(&mut self.inbound[index].link) {
            if !matches!(note, Note::Wake) {
                self.inbound[index].has_said_bye |= matches!(note, Note::Bye);
                return self.lost.push(self.inbound[index].from);
            }
        }
        self.watch(index);
    }

    /// A newcomer's packets count as delivered, so at a limit of ours it waits, and is not dropped.
    pub(super) fn accept(&mut self) {
        let result = self.accept_all();
        if let (Err(error), false) = (&result, self.is_at_limit) {
            tracing::warn!("a local peer waits, and its messages with it: {error}");
        }
        self.is_at_limit = result.is_err();
    }

    fn accept_all(&mut self) -> Result<(), Error> {
        (0..self.strangers.capacity()).try_for_each(|index| self.admit(index))?;
        while let Some(link) = self.listener.accept().map_err(Error::os("accept it"))? {
            self.poller.watch(&link, Source::Listener.into()).map_err(Error::os("watch it"))?;
            let index = self.strangers.insert(link);
            self.admit(index)?;
        }
        Ok(())
    }

    /// Makes an inbound ring of a stranger that has said hello, and drops one that said otherwise.
    fn admit(&mut self, stranger: usize) -> Result<(), Error> {
        let hello = match self.strangers.get_mut(stranger).and_then(note::peek) {
            None => return Ok(()),
            Some(Note::HelloWithoutRing) => {
                return Err(Error::os("take its ring")(os::descriptor_limit()));
            }
            Some(Note::Hello { from, may_sleep, ring }) => match Shared::map(&ring) {
                Err(error) if error.kind() == io::ErrorKind::OutOfMemory => {
                    return Err(Error::os("map its ring")(error));
                }
                mapped => mapped
                    .inspect_err(
                        |error| tracing::warn!(peer = %from, "dropping a local peer: {error}"),
                    )
                    .ok()
                    .map(|ring| (from, may_sleep, ring)),
            },
            Some(_) => None,
        };
        let mut link = self.strangers.remove(stranger);
        self.poller.unwatch(&link);
        if let Some((from, may_sleep, ring)) = hello {
            note::recv(&mut link);
            let reader = RingReader::construct(&ring, self.may_sleep, may_sleep);
            let key = Source::Inbound(self.inbound.vacant_key()).into();
            let watching = self.poller.watch(&link, key);
            let index = self.inbound.insert(Inbound::construct(link, from, ring, reader));
            self.watch(index);
            watching.map_err(Error::os("watch it"))?;
        }
        Ok(())
    }

    /// Reports a peer's last packets and then its end, and drops the rings to and from it.
    fn bury(&mut self, peer: &Addr, sink: &mut impl Sink) {
        let mut has_closed = false;
        self.inbound.retain(|_, inbound| {
            let is_peers = inbound.from.id() == peer.id();
            if is_peers {
                has_closed |= inbound.has_said_bye;
                inbound.drain(sink);
                self.poller.unwatch(&inbound.link);
            }
            !is_peers
        });
        let watched = self.parked.as_mut().unwrap_or(&mut self.watched);
        watched.retain(|&index| self.inbound.contains(index));
        if let Some(index) = self.routes.remove(&peer.id())
            && let Some(out) = self.outbound[index].take()
        {
            has_closed |= out.writer.is_closed(&out.ring);
            self.poller.unwatch(&out.link);
            out.pulse.unwatch(&self.poller);
            self.blocked.retain(|&other| other != index);
            self.grown.retain(|&other| other != index);
            self.forget_if_unused(index);
        }
        if has_closed { sink.closed(peer) } else { sink.gone(peer) }
    }

    /// Frees the index of a ring once its peer has gone and no route names it.
    pub(super) fn forget_if_unused(&mut self, index: usize) {
        if self.outbound[index].is_none() && self.route_counts.get(&index) == Some(&0) {
            self.route_counts.remove(&index);
            self.outbound.remove(index);
        }
    }
}
