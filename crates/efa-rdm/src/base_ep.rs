//! The state that every subprotocol uses: the endpoint's options, its peers and its completions.

use efa_core::internal::{Completions, HmemPolicy};
use efa_core::{Addr, Av, Domain, Error, Fault, FiAddr, Settings};
use efa_device::internal::Port;

use crate::hmem::local_read::LocalReads;
use crate::peer::{Path, PeerId, PeerTable};
use crate::proto::handshake;
use crate::proto::rail::Rail;
use crate::proto::select::RdmaSupport;
use crate::recovery::monitor::Monitor;
use crate::wire::Features;
use crate::{EpAttr, Traffic};

/// What the transmit side, the receive side and recovery share.
#[derive(Debug)]
pub(crate) struct BaseEp {
    pub(crate) addr: Addr,
    pub(crate) settings: Settings,
    /// The `extra_info` that this endpoint sends in its handshakes.
    pub(crate) features: Features,
    pub(crate) inject_size: usize,
    /// A payload up to this size is copied into its packet, whether or not it is an inject.
    pub(crate) copy_size: usize,
    /// An operation that meets RNR fails, and is not posted again.
    pub(crate) reports_rnr: bool,
    /// Each aligned 128 bytes of a write must be in one RDMA request.
    pub(crate) writes_in_order: bool,
    pub(crate) hmem: HmemPolicy,
    pub(crate) local_reads: LocalReads,
    pub(crate) peers: PeerTable,
    pub(crate) monitor: Monitor,
    pub(crate) completions: Completions,
    pub(crate) traffic: Traffic,
    /// Present if this endpoint is a rail of a group.
    pub(crate) rail: Option<Box<Rail>>,
    /// Whether peers' RDMA writes add to `immediates`, and get no completions.
    pub(crate) collects_immediates: bool,
    pub(crate) immediates: Vec<u32>,
    /// Whether RMA to a local peer's unmapped memory goes by the adapter or in packets.
    pub(crate) avoids_kernel_copies: bool,
    /// How many packets were dropped as malformed or unexpected.
    pub(crate) bad_packets: u64,
}

impl BaseEp {
    pub(crate) fn construct(av: &Av, addr: Addr, attr: &EpAttr) -> Self {
        let caps = &av.domain().device().attr().caps;
        let mut settings = av.domain().settings().clone();
        settings.rx_window_size = settings.rx_window_size.max(1);
        settings.backlog_soft_limit =
            settings.backlog_soft_limit.min(settings.backlog_hard_limit / 2);
        let features = handshake::local_features(caps, attr, &settings);
        let assumed =
            attr.homogeneous_peers.then(|| RdmaSupport::between(features, features, true));
        Self {
            addr,
            features,
            inject_size: crate::inject_size(caps),
            copy_size: crate::inject_size(caps).min(settings.max_memcpy_size),
            settings,
            reports_rnr: attr.reports_rnr,
            writes_in_order: attr.writes_in_order_aligned_128,
            hmem: HmemPolicy { cuda_api_permitted: attr.cuda_api_permitted, p2p: attr.hmem_p2p },
            local_reads: LocalReads::default(),
            peers: PeerTable::construct(av, addr, assumed.unwrap_or_default()),
            monitor: Monitor::default(),
            completions: Completions::default(),
            traffic: Traffic::default(),
            rail: None,
            collects_immediates: false,
            immediates: Vec::new(),
            avoids_kernel_copies: false,
            bad_packets: 0,
        }
    }

    #[inline]
    pub(crate) fn domain(&self) -> &Domain {
        self.peers.av().domain()
    }

    /// Returns the peer at an index of the address vector, and creates its state on first use.
    #[inline]
    pub(crate) fn resolve(&mut self, fi_addr: FiAddr) -> Result<PeerId, Error> {
        self.peers.cached(fi_addr).map(Ok).unwrap_or_else(|| {
            // A new peer may make a sweep of the peer table due.
            self.monitor.is_armed = true;
            self.peers.resolve(fi_addr)
        })
    }

    /// Builds an error that names this endpoint, the peer and the cause.
    #[cold]
    pub(crate) fn error(&self, peer: PeerId, fault: Fault, detail: Option<&'static str>) -> Error {
        efa_core::PeerError::new(self.addr, self.peers[peer].addr, fault, detail).into()
    }

    /// Counts a call that found a queue full, and returns `FI_EAGAIN` for it.
    #[cold]
    pub(crate) fn again(&mut self) -> Error {
        self.traffic.refused_calls += 1;
        Error::Again
    }

    /// Opens the route to a peer.
    pub(crate) fn path_alloc(
        &mut self,
        port: &mut Port,
        id: PeerId,
    ) -> Result<(), efa_device::Error> {
        let peer = &mut self.peers[id];
        let route = port.route_alloc(&peer.addr)?;
        let (caps, adapter) = (*port.caps(&route), port.adapter_route(&route, &peer.addr));
        let mut path = Path::new(route, caps);
        path.adapter = adapter.map(|(route, caps)| Box::new(Path::new(route, caps)));
        self.monitor.add_path(&path);
        peer.path = Some(path);
        peer.update_sender_headers(self.addr);
        Ok(())
    }

    /// Opens the route to a peer early, if that has not been done. Returns whether there is one.
    pub(crate) fn ensure_path(&mut self, port: &mut Port, id: PeerId) -> bool {
        let peer = &self.peers[id];
        peer.state.is_open() && (peer.path.is_some() || self.path_alloc(port, id).is_ok())
    }

    pub(crate) fn path_release(&mut self, port: &mut Port, id: PeerId) {
        if let Some(Path { route, adapter, .. }) = self.peers[id].path.take() {
            port.route_release(route);
            adapter.into_iter().for_each(|path| port.route_release(path.route));
        }
    }
}

/// Returns the `prov_errno` that stands for `error` on the wire.
pub(crate) fn fault_of(error: &Error) -> Fault {
    match error {
        Error::Peer(why) => why.fault,
        Error::Copy => Fault::COPY_FAILED,
        _ => Fault::ABORTED,
    }
}
