//! A receive that takes messages one after another until it is nearly full.

use std::num::NonZeroU32;

use efa_core::internal::IovList;
use efa_core::{Error, Iov};

/// Names one within its endpoint.
#[derive(Clone, Copy, Debug)]
pub(crate) struct MultiId(NonZeroU32);

impl MultiId {
    pub(crate) fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    pub(crate) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// Messages take their places in order but may finish in any, so the buffer goes back with
/// whichever is last.
#[derive(Debug)]
pub(crate) struct MultiRecv {
    /// What no message has taken. `None` once it takes no more.
    rest: Option<Iov>,
    /// How many of its messages have not finished.
    pub(crate) unfinished: u32,
    /// Why it was withdrawn before it was full.
    pub(crate) failure: Option<Error>,
}

impl MultiRecv {
    pub(crate) fn construct(iov: Iov) -> Self {
        Self { rest: Some(iov), unfinished: 0, failure: None }
    }

    /// The place of a message of `len` bytes. With less than `least` left, it is then full.
    pub(crate) fn carve(&mut self, len: usize, least: usize) -> IovList {
        self.unfinished += 1;
        let Some(whole) = self.rest else { return IovList::new() };
        let len = len.min(whole.size());
        self.rest = whole.part(len, whole.size() - len).filter(|rest| rest.size() >= least.max(1));
        whole.part(0, len).into_iter().collect()
    }

    pub(crate) fn is_full(&self) -> bool {
        self.rest.is_none()
    }

    /// Whether the buffer is the caller's again.
    pub(crate) fn is_over(&self) -> bool {
        self.unfinished == 0 && (self.is_full() || self.failure.is_some())
    }
}
