//! Holds the packets of messages that have overtaken an earlier one (section 3.2).

use efa_device::Reader;
use rustc_hash::FxHashMap;

use crate::peer::{Peer, PeerId};
use crate::pke_pool::{PkeList, PkePool};

/// Out-of-order packets, by sender and `msg_id`. Unlike a window, it takes any distance.
#[derive(Debug, Default)]
pub(crate) struct ReorderBuffer {
    messages: FxHashMap<(PeerId, u32), PkeList>,
    pub(crate) pkes: PkePool,
}

impl ReorderBuffer {
    /// Keeps a copy of `packet` until its message is next.
    pub(crate) fn hold(&mut self, peer: &mut Peer, key: (PeerId, u32), packet: Reader<'_>) {
        let packets = self.messages.entry(key).or_insert_with(|| {
            peer.reordered += 1;
            PkeList::default()
        });
        self.pkes.alloc(packets, 0, packet);
    }

    /// Takes the packets of the message that `peer` is expected to send next.
    #[inline]
    pub(crate) fn take_next(&mut self, peer: &mut Peer, id: PeerId) -> Option<PkeList> {
        if peer.reordered == 0 {
            return None;
        }
        self.messages.remove(&(id, peer.next_recv_id)).inspect(|_| peer.reordered -= 1)
    }

    /// Drops all of one peer's packets.
    pub(crate) fn clear_peer(&mut self, peer: &mut Peer, id: PeerId) {
        for (_, packets) in self.messages.extract_if(|(peer, _), _| *peer == id) {
            self.pkes.release(packets, |_, _| {});
        }
        peer.reordered = 0;
    }

    /// Returns the sender of each held message, and the bytes that its packets take.
    pub(crate) fn iter(&self) -> impl Iterator<Item = (PeerId, usize)> {
        self.messages.iter().map(|(key, packets)| (key.0, self.pkes.bytes_of(packets)))
    }

    /// Returns the sender of each held message.
    pub(crate) fn senders(&self) -> impl Iterator<Item = PeerId> {
        self.messages.keys().map(|key| key.0)
    }

    pub(crate) fn msg_ids(&self, id: PeerId) -> impl Iterator<Item = u32> {
        self.messages.keys().filter(move |key| key.0 == id).map(|key| key.1)
    }

    /// Returns how many messages are held.
    pub(crate) fn len(&self) -> usize {
        self.messages.len()
    }

    /// Frees the memory that no message uses.
    pub(crate) fn shrink(&mut self) {
        self.messages.shrink_to_fit();
        self.pkes.shrink();
    }
}
