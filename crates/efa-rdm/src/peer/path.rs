//! The route to a peer, with what was decided once so that no packet has to decide it.

use efa_core::Addr;
use efa_device::{Caps, Route};

use crate::wire::{Features, Sender};

/// How packets reach one peer.
#[derive(Debug)]
pub(crate) struct Path {
    pub(crate) route: Route,
    pub(crate) caps: Caps,
    /// The optional headers by which packets identify this endpoint.
    pub(crate) sender: Sender,
    /// For a shared-memory path: the path through the adapter, which carries RDMA if the kernel
    /// does not allow a direct copy.
    pub(crate) adapter: Option<Box<Path>>,
}

impl Path {
    pub(crate) fn new(route: Route, caps: Caps) -> Self {
        Self { route, caps, sender: Sender::default(), adapter: None }
    }

    /// Returns the path that RDMA requests take.
    pub(crate) fn for_rdma(&self) -> &Self {
        self.adapter.as_deref().unwrap_or(self)
    }

    /// Whether only a failed packet can show that the peer has exited.
    pub(crate) fn needs_probes(&self) -> bool {
        !self.caps.finished_once_posted
    }

    /// Sends the raw address until the peer's handshake has come (section 2.2), and then what that
    /// handshake requests (sections 4.3 and 4.4).
    pub(super) fn set_sender(&mut self, local: Addr, features: Option<Features>) {
        let requests = |request| features.is_none_or(|features| features.contains(request));
        self.sender = if self.caps.names_sender {
            Sender::default()
        } else if requests(Features::CONSTANT_HEADER_LENGTH) {
            Sender { raw_addr: Some(local), connid: None }
        } else {
            Sender {
                raw_addr: None,
                connid: requests(Features::CONNID_HEADER).then_some(local.connid),
            }
        };
    }
}
