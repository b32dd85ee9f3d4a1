//! `FI_MULTI_RECV`: a buffer that takes one message after another until it is nearly full.

use std::num::NonZeroU32;

use efa_core::internal::IovList;
use efa_core::{Error, Iov};

/// Identifies a multi-receive buffer within its endpoint.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MultiRecvId(NonZeroU32);

impl MultiRecvId {
    pub(crate) fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    pub(crate) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A multi-receive buffer. Messages take their parts in order but may complete in any order, so the
/// buffer is released with whichever completes last.
#[derive(Debug)]
pub(crate) struct MultiRecv {
    /// The part that no message has taken, or `None` once the buffer is full.
    rest: Option<Iov>,
    /// How many of its messages have not finished.
    pub(crate) unfinished: u32,
    /// Why the buffer was cancelled or failed before it was full.
    pub(crate) error: Option<Error>,
}

impl MultiRecv {
    pub(crate) fn construct(iov: Iov) -> Self {
        Self { rest: Some(iov), unfinished: 0, error: None }
    }

    /// Returns the part for a message of `len` bytes. With less than `min` left, the buffer is full.
    pub(crate) fn consume(&mut self, len: usize, min: usize) -> IovList {
        self.unfinished += 1;
        let Some(whole) = self.rest else { return IovList::new() };
        let len = len.min(whole.size());
        self.rest = whole.part(len, whole.size() - len).filter(|rest| rest.size() >= min.max(1));
        whole.part(0, len).into_iter().collect()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.rest.is_none()
    }

    /// Whether the buffer is the caller's again.
    pub(crate) fn is_done(&self) -> bool {
        self.unfinished == 0 && (self.is_full() || self.error.is_some())
    }
}
