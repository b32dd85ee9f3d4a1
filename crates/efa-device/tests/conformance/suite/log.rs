//! A sink that records every event.

use efa_device::{Addr, Fault, Gid, Origin, Reader, Sink};

/// An [`Origin`] without its peer hint.
pub(super) type Sender = (Gid, u16, Option<u32>);

#[derive(Default)]
pub(super) struct Log {
    pub(super) packets: Vec<(Sender, Vec<u8>)>,
    /// Each immediate, with the index of its packet.
    pub(super) immediates: Vec<(usize, u32)>,
    /// The length and the immediate of each write.
    pub(super) writes: Vec<(Sender, usize, u32)>,
    pub(super) completions: Vec<(u64, Result<(), Fault>, Vec<u8>)>,
    pub(super) gone: Vec<Addr>,
    /// The sender that was given the peer hint `n` is at index `n - 1`.
    senders: Vec<Sender>,
}

impl Log {
    pub(super) fn arrivals(&self) -> usize {
        self.packets.len() + self.writes.len()
    }

    pub(super) fn payloads(&self) -> Vec<&[u8]> {
        self.packets.iter().map(|(_, bytes)| &bytes[..]).collect()
    }

    fn identify(&mut self, from: Origin<'_>) -> Sender {
        let sender = (*from.gid, from.qpn, from.connid);
        let is_gone = |peer: &Addr| (peer.gid, peer.qpn, Some(peer.connid)) == sender;
        assert!(!self.gone.iter().any(is_gone), "a packet came after its sender was gone");
        if *from.peer_hint == 0 {
            self.senders.push(sender);
            *from.peer_hint = self.senders.len() as u32;
        }
        let owner = self.senders.get(*from.peer_hint as usize - 1);
        assert_eq!(owner, Some(&sender), "the peer_hint was not left for this sender");
        sender
    }
}

impl Sink for Log {
    const TAKES_IMMEDIATES: bool = true;

    fn received_immediate(&mut self, from: Origin<'_>, packet: Reader<'_>, immediate: u32) {
        self.immediates.push((self.packets.len(), immediate));
        self.received(from, packet);
    }

    fn received(&mut self, from: Origin<'_>, packet: Reader<'_>) {
        let sender = self.identify(from);
        self.packets.push((sender, packet.to_vec()));
    }

    fn completed(&mut self, token: u64, result: Result<(), Fault>, unsent: Reader<'_>) {
        self.completions.push((token, result, unsent.to_vec()));
    }

    fn written(&mut self, from: Origin<'_>, len: usize, immediate: u32) {
        let sender = self.identify(from);
        self.writes.push((sender, len, immediate));
    }

    fn gone(&mut self, peer: &Addr) {
        self.gone.push(*peer);
    }
}
