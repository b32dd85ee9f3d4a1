//! The transmit side of a direct endpoint: operations that are posted to the device.

use std::collections::VecDeque;

use efa_device::internal::{DirectPort, Work};
use efa_device::{PostError, Remote, Route, Sge};
use slab::Slab;

use crate::internal::Pinned;
use crate::{Addr, Flags};

#[derive(Debug, Default)]
pub(super) struct TxQueue {
    /// The operations in flight, apart from those of the fast path. The key is the token (`wr_id`) of their requests.
    pub(super) posted: Slab<Operation>,
    /// The tokens of the split operations whose next request can be posted.
    pub(super) due: VecDeque<usize>,
}

#[derive(Debug)]
pub(super) struct Operation {
    pub(super) context: usize,
    /// The kind of operation, with the caller's `COMPLETION` and `QUIET` flags.
    pub(super) flags: Flags,
    pub(super) peer: Addr,
    pub(super) split: Option<Box<SplitRma>>,
}

/// A read or a write that needs registrations, or more than one request.
///
/// Requests are posted one at a time, so that remote CQ data arrives after all the bytes.
#[derive(Debug, Default)]
pub(super) struct SplitRma {
    pub(super) requests: VecDeque<RdmaRequest>,
    pub(super) pins: Vec<Pinned>,
    /// A route of its own, because the peer may be removed from the address vector meanwhile.
    pub(super) route: Option<Route>,
}

/// One RDMA work request.
#[derive(Clone, Copy, Debug)]
pub(super) struct RdmaRequest {
    pub(super) local: Sge,
    pub(super) remote: Remote,
    pub(super) immediate: Option<u32>,
}

impl RdmaRequest {
    /// Posts the request as a read if `flags` has `READ`, and otherwise as a write.
    #[inline]
    pub(super) fn post(
        self,
        port: &mut DirectPort,
        route: &Route,
        flags: Flags,
        token: u64,
    ) -> Result<(), PostError> {
        let Self { local, remote, immediate } = self;
        let work = match flags.contains(Flags::READ) {
            true => Work::Read { from: remote },
            false => write_work(remote, immediate, flags),
        };
        port.rdma(route, work, local, token)
    }
}

#[inline(always)]
pub(super) fn write_work(to: Remote, immediate: Option<u32>, flags: Flags) -> Work {
    Work::Write { to, immediate, is_high_pps: flags.contains(Flags::HIGH_PPS) }
}
