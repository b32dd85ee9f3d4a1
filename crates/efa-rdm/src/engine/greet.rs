//! Handshakes, and what waits for one.

use efa_core::{Error, FiAddr, Settings};
use efa_device::Caps;
use efa_device::internal::Port;

use super::Engine;
use crate::EpAttr;
use crate::peer::{Control, PeerHandshake, PeerId};
use crate::rdma::Rdma;
use crate::wire::{Features, Handshake};

/// What an endpoint on a device with these capabilities tells its peers.
pub(super) fn features(caps: &Caps, attr: &EpAttr, settings: &Settings) -> Features {
    let mut features = Features::DELIVERY_COMPLETE
        | Features::CONNID_HEADER
        | Features::RUNT
        | Features::READ_NACK
        | Features::PEER_ERROR
        | Features::RMA_ERROR
        | Features::RESYNC
        | Features::CONFIRM
        | Features::THROTTLE;
    let uses_rdma = attr.use_device_rdma.unwrap_or(settings.use_device_rdma);
    features.set(Features::RDMA_READ, uses_rdma && caps.rdma_read);
    features.set(Features::RDMA_WRITE, uses_rdma && caps.rdma_write);
    let is_unsolicited = caps.unsolicited_write_recv && attr.is_unsolicited(settings);
    features.set(Features::UNSOLICITED_WRITE_RECV, is_unsolicited);
    features
}

impl Engine {
    pub(super) fn handshake(&self) -> Handshake {
        let device_version = Some(self.device_version());
        Handshake { features: self.features, device_version, ..Handshake::default() }
    }

    fn device_version(&self) -> u32 {
        self.av().domain().device().attr().caps.version
    }

    pub(crate) fn greet(&mut self, port: &mut Port, peer: FiAddr) -> Result<(), Error> {
        let id = self.peers.resolve(peer)?;
        self.resync_again(id);
        if self.peers[id].state.is_open() {
            self.ask_for_handshake(id);
        }
        self.transmit(port);
        Ok(())
    }

    pub(super) fn ask_for_handshake(&mut self, id: PeerId) {
        if self.peers[id].handshake == PeerHandshake::NotRequested {
            self.peers[id].handshake = PeerHandshake::Requested;
            self.peers.wake(id).control.push_back(Control::AskForHandshake);
        }
    }

    pub(super) fn on_handshake(&mut self, id: PeerId, handshake: &Handshake) {
        let is_repeated = self.peers[id].features().is_some();
        // The first generation of adapters does RDMA only with its own kind.
        let (is_first, ours) = (|version| version == 0xefa0, self.device_version());
        let are_alike =
            handshake.device_version.is_none_or(|theirs| is_first(theirs) == is_first(ours));
        let peer = &mut self.peers[id];
        peer.rdma = Rdma::between(self.features, handshake.features, are_alike);
        peer.handshake = PeerHandshake::Received(handshake.features);
        if peer.keeps_msg_ids() {
            peer.numbering.queries_left = 0;
        } else if is_repeated {
            self.on_forgotten(id);
        }
        let peer = self.peers.wake(id);
        peer.choose_sender(self.addr);
        peer.sends.extend(peer.undecided.drain(..));
        std::mem::take(&mut peer.untold).into_iter().for_each(|news| self.tell(id, news));
        handshake.resync.iter().for_each(|header| self.on_resync(id, header));
        self.try_reconnect(id);
    }
}
