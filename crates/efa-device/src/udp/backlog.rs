//! The events that wait for the application's next poll, oldest first.

use std::collections::VecDeque;

use crate::Fault;

/// The memory allowed for each entry of the receive queue: about one packet of an adapter.
const BYTES_PER_RECEIVE: usize = 9 << 10;

#[derive(Debug)]
pub(super) enum Event {
    /// A packet from the peer with this index.
    Received(usize, Vec<u8>),
    Delivered(u64),
    /// A failed send: its token, the cause, and the packet's length prefix and head.
    Failed(u64, Fault, Vec<u8>),
    Gone(usize),
}

#[derive(Debug, Default)]
pub(super) struct Backlog {
    events: VecDeque<Event>,
    /// How many events are packets, and the capacity of their buffers.
    pub(super) packets: usize,
    bytes: usize,
}

impl Backlog {
    pub(super) fn is_empty(&self) -> bool {
        self.events.is_empty()
    }

    /// Whether an event refers to the peer with this index.
    pub(super) fn refers_to(&self, peer: usize) -> bool {
        self.events
            .iter()
            .any(|it| matches!(it, Event::Received(of, _) | Event::Gone(of) if *of == peer))
    }

    /// Whether a receive queue of `depth` has room for another packet.
    pub(super) fn has_room(&self, depth: usize) -> bool {
        self.packets < depth && self.bytes < depth.saturating_mul(BYTES_PER_RECEIVE).max(16 << 20)
    }

    pub(super) fn push(&mut self, event: Event) {
        if let Event::Received(_, packet) = &event {
            (self.packets, self.bytes) = (self.packets + 1, self.bytes + packet.capacity());
        }
        self.events.push_back(event);
    }

    pub(super) fn pop(&mut self) -> Option<Event> {
        let event = self.events.pop_front()?;
        if let Event::Received(_, packet) = &event {
            (self.packets, self.bytes) = (self.packets - 1, self.bytes - packet.capacity());
        }
        Some(event)
    }
}
