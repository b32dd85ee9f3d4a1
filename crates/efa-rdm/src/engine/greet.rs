//! Handshakes, and what waits for one.

use efa_core::{Error, Fault, FiAddr, Settings};
use efa_device::{Caps, Port};

use super::Engine;
use crate::EpAttr;
use crate::peer::{Control, PeerId};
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
        | Features::FAREWELL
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
        if self.peers[id].features.is_none() && self.peers[id].failure.is_none() {
            self.ask_for_handshake(id);
            self.transmit(port);
        }
        Ok(())
    }

    pub(super) fn ask_for_handshake(&mut self, id: PeerId) {
        if !std::mem::replace(&mut self.peers[id].is_asked, true) {
            self.peers.wake(id).control.push_back(Control::AskForHandshake);
        }
    }

    pub(super) fn on_handshake(&mut self, id: PeerId, handshake: &Handshake) {
        // One of ours greets a peer again only if it has forgotten it.
        if self.peers[id].features.is_some_and(|features| features.contains(Features::FAREWELL)) {
            self.peers[id].is_banned = true;
            self.bury(id, self.peer_error(id, Fault::DISOWNED, None));
            return self.bid_farewell(id);
        }
        // The first generation of adapters does RDMA only with its own kind.
        let (is_first, ours) = (|version| version == 0xefa0, self.device_version());
        let are_alike =
            handshake.device_version.is_none_or(|theirs| is_first(theirs) == is_first(ours));
        let peer = &mut self.peers[id];
        peer.rdma = Rdma::between(self.features, handshake.features, are_alike);
        peer.features = Some(handshake.features);
        if let Some(path) = &mut peer.path {
            path.choose_sender(self.addr, peer.features);
        }
        let (undecided, untold) =
            (std::mem::take(&mut peer.undecided), std::mem::take(&mut peer.untold));
        undecided.into_iter().for_each(|txe| self.peers.wake(id).sends.push_back(txe));
        untold.into_iter().for_each(|news| self.tell(id, news));
        self.end_doubt(id, !handshake.features.contains(Features::RMA_ERROR));
    }
}
