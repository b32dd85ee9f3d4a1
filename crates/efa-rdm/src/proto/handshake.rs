//! The handshake subprotocol (section 2).

use efa_core::{HmemP2p, Settings};
use efa_device::Caps;

use crate::EpAttr;
use crate::base_ep::BaseEp;
use crate::engine::Engine;
use crate::peer::{HandshakeState, Liveness, PeerId, PeerTable};
use crate::proto::peer_error;
use crate::proto::select::RdmaSupport;
use crate::recovery::{msg_id_sync, resync};
use crate::scheduler::control::Control;
use crate::wire::{Body, Features, Handshake, ResyncHeader};

/// The `device_version` of the first generation of adapters, which does RDMA only with its own kind.
const FIRST_GENERATION: u32 = 0xefa0;

/// Returns the `extra_info` of an endpoint on a device with these capabilities.
pub(crate) fn local_features(caps: &Caps, attr: &EpAttr, settings: &Settings) -> Features {
    let mut features = Features::DELIVERY_COMPLETE
        | Features::CONNID_HEADER
        | Features::RUNT
        | Features::READ_NACK
        | Features::PEER_ERROR
        | Features::RMA_ERROR
        | Features::RESYNC
        | Features::CONFIRM
        | Features::THROTTLE;
    let uses_rdma = attr.uses_rdma(settings);
    features.set(Features::RDMA_READ, uses_rdma && caps.rdma_read);
    features.set(Features::RDMA_WRITE, uses_rdma && caps.rdma_write);
    let is_unsolicited = caps.unsolicited_write_recv && attr.is_unsolicited(settings);
    features.set(Features::UNSOLICITED_WRITE_RECV, is_unsolicited);
    features
}

/// Returns this endpoint's HANDSHAKE packet, with a `resync` header if one is given.
pub(crate) fn packet(ep: &BaseEp, resync: Option<ResyncHeader>) -> Body {
    let device_version = Some(device_version(ep));
    Body::Handshake(Handshake {
        features: ep.features,
        device_version,
        // Builds that do not know this header would take it for the start of the resync header.
        hmem_p2p: resync
            .is_none()
            .then(|| ep.hmem.p2p != HmemP2p::Disabled && !ep.domain().stages_memory()),
        resync,
        ..Handshake::default()
    })
}

fn device_version(ep: &BaseEp) -> u32 {
    ep.domain().device().attr().caps.version
}

/// Makes a peer send its handshake, unless it has been asked before.
pub(crate) fn request(peers: &mut PeerTable, id: PeerId) {
    if peers[id].handshake == HandshakeState::NotRequested {
        peers[id].handshake = HandshakeState::Requested;
        peers.queue_control(id, Control::RequestHandshake);
    }
}

/// Does the same, and probes a peer that has been asked: if its handshake was lost, any packet makes
/// it try again.
pub(crate) fn request_again(peers: &mut PeerTable, id: PeerId) {
    let peer = &mut peers[id];
    if peer.handshake == HandshakeState::Requested && peer.liveness != Liveness::Probed {
        peer.liveness = Liveness::Probed;
        peers.queue_control(id, Control::Probe);
    }
    request(peers, id);
}

/// Records a peer's features, and releases the operations and errors that waited for them.
pub(super) fn on_handshake(engine: &mut Engine, id: PeerId, handshake: &Handshake) {
    let Engine { ep, rx, .. } = engine;
    let is_first_generation = device_version(ep) == FIRST_GENERATION;
    let are_compatible = handshake
        .device_version
        .is_none_or(|theirs| (theirs == FIRST_GENERATION) == is_first_generation);
    // efa-rs marks each staged region in its key, so its other regions can still be reached.
    let is_efa_rs = handshake.features.contains(Features::RMA_ERROR);
    let may_use_rdma = are_compatible && (is_efa_rs || handshake.hmem_p2p != Some(false));
    let peer = &mut ep.peers[id];
    let is_repeated = peer.features().is_some();
    peer.rdma = RdmaSupport::between(ep.features, handshake.features, may_use_rdma);
    peer.handshake = HandshakeState::Received(handshake.features);
    if peer.keeps_msg_ids() {
        peer.msg_id_sync.queries_left = 0;
    } else if is_repeated {
        msg_id_sync::on_second_handshake(rx, ep, id);
    }
    let peer = ep.peers.schedule(id);
    peer.update_sender_headers(ep.addr);
    peer.req_queue.extend(peer.handshake_queue.drain(..));
    peer_error::send_pending(ep, id);
    handshake.resync.iter().for_each(|header| resync::on_header(engine, id, header));
    resync::try_reconnect(&mut engine.ep, id);
}
