//! What a queue pair has posted.

use crate::{Addr, Remote, Sge};

pub(super) enum Work {
    Send {
        head: Vec<u8>,
        tail: Option<Sge>,
        immediate: Option<u32>,
    },
    Read {
        local: Sge,
        from: Remote,
    },
    /// Of `head` if there is no `local`.
    Write {
        head: Vec<u8>,
        local: Option<Sge>,
        to: Remote,
        immediate: Option<u32>,
    },
}

impl Work {
    /// The caller's memory that it names.
    pub(super) fn local(&self) -> Option<Sge> {
        match *self {
            Self::Send { tail: local, .. } | Self::Write { local, .. } => local,
            Self::Read { local, .. } => Some(local),
        }
    }

    /// The caller's memory that it reads.
    pub(super) fn source(&self) -> Option<Sge> {
        self.local().filter(|_| !matches!(self, Self::Read { .. }))
    }
}

/// A request, from its post until its completion is polled.
pub(super) struct Request {
    pub(super) from: Addr,
    pub(super) to: Addr,
    pub(super) token: u64,
    pub(super) work: Work,
    /// What its source held when it was posted.
    pub(super) snapshot: Option<Vec<u8>>,
    /// The filter has let it through.
    pub(super) is_cleared: bool,
    /// How often the receiver has not been ready for it.
    pub(super) retries: u32,
}

impl Request {
    pub(super) fn new(from: Addr, to: Addr, token: u64, work: Work) -> Self {
        Self { from, to, token, work, snapshot: None, is_cleared: false, retries: 0 }
    }
}
