//! The transmit side of a direct endpoint: operations that are posted to the device.

use std::collections::VecDeque;

use efa_device::internal::Port;
use efa_device::{PostError, Qp, Remote, Route, Sge};
use slab::Slab;

use crate::internal::Pinned;
use crate::{Addr, Fault, Flags};

#[derive(Debug, Default)]
pub(super) struct TxQueue {
    /// By token.
    pub(super) posted: Slab<Operation>,
    /// The tokens of those whose next piece is to be posted.
    pub(super) due: VecDeque<usize>,
}

#[derive(Debug)]
pub(super) struct Operation {
    pub(super) context: usize,
    /// Its kind, and [`Flags::COMPLETION`] if its success is to be reported.
    pub(super) flags: Flags,
    pub(super) peer: Addr,
    pub(super) split: Option<Box<SplitRma>>,
}

/// A read or a write that needs registrations, or more than one request.
///
/// Its requests go one after another, so that a write's data reaches the target after all its bytes.
#[derive(Debug, Default)]
pub(super) struct SplitRma {
    pub(super) requests: VecDeque<RdmaRequest>,
    pub(super) pins: Vec<Pinned>,
    /// Its own, since the peer may be removed from the address vector meanwhile.
    pub(super) route: Option<Route>,
}

/// One RDMA request.
#[derive(Clone, Copy, Debug)]
pub(super) struct RdmaRequest {
    pub(super) local: Sge,
    pub(super) remote: Remote,
    pub(super) immediate: Option<u32>,
}

impl RdmaRequest {
    /// Posts it as a read or a write, as `flags` say.
    #[inline(always)]
    pub(super) fn post(
        self,
        port: &mut Port,
        route: &Route,
        flags: Flags,
        token: u64,
    ) -> Result<(), PostError> {
        let qp = port.net(route).ok_or(PostError::Failed(Fault::UNSUPPORTED))?;
        if flags.contains(Flags::READ) {
            qp.read(route, self.local, self.remote, token)
        } else {
            qp.write(route, self.local, self.remote, self.immediate, token)
        }
    }
}
