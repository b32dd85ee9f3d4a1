//! A work request that a queue pair has posted.

use crate::{Addr, Remote, Sge};

pub(super) enum Op {
    Send {
        head: Vec<u8>,
        tail: Option<Sge>,
        immediate: Option<u32>,
    },
    Read {
        local: Sge,
        from: Remote,
    },
    /// An RDMA write of `local`, or of `head` if there is no `local`.
    Write {
        head: Vec<u8>,
        local: Option<Sge>,
        to: Remote,
        immediate: Option<u32>,
    },
}

impl Op {
    /// Returns the application's memory that the request uses.
    pub(super) fn local(&self) -> Option<Sge> {
        match *self {
            Self::Send { tail: local, .. } | Self::Write { local, .. } => local,
            Self::Read { local, .. } => Some(local),
        }
    }

    /// Returns the application's memory that the request reads.
    pub(super) fn source(&self) -> Option<Sge> {
        self.local().filter(|_| !matches!(self, Self::Read { .. }))
    }
}

/// A request, from its post until its completion is polled.
pub(super) struct WorkRequest {
    pub(super) from: Addr,
    pub(super) to: Addr,
    pub(super) token: u64,
    pub(super) op: Op,
    /// The content of the source buffer when the request was posted.
    pub(super) snapshot: Option<Vec<u8>>,
    pub(super) passed_filter: bool,
    /// How many RNR retries the request has had.
    pub(super) retries: u32,
}

impl WorkRequest {
    pub(super) fn new(from: Addr, to: Addr, token: u64, op: Op) -> Self {
        Self { from, to, token, op, snapshot: None, passed_filter: false, retries: 0 }
    }
}
