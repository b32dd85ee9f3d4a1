//! The state that the simulated adapter keeps for a queue pair.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::request::WorkRequest;
use crate::{Addr, Fault};

/// A completion queue entry.
pub(super) enum Cqe {
    Received { from: Addr, packet: Vec<u8>, immediate: Option<u32> },
    Written { from: Addr, len: usize, immediate: u32 },
    Completed(WorkRequest, Result<(), Fault>),
}

#[derive(Default)]
pub(super) struct QpState {
    pub(super) connid: u32,
    pub(super) rnr_retry: u8,
    /// The number of posted receives.
    pub(super) receives: usize,
    /// While receiving is paused, the receives that have been consumed and not posted again.
    deferred_receives: Option<usize>,
    /// The address handle of each route, by the route's index.
    pub(super) handles: BTreeMap<u32, Arc<()>>,
    pub(super) unflushed: Vec<WorkRequest>,
    pub(super) cq: VecDeque<Cqe>,
}

impl QpState {
    pub(super) fn new(connid: u32, receives: usize, rnr_retry: u8) -> Self {
        Self { connid, rnr_retry, receives, ..Self::default() }
    }

    /// Consumes a posted receive, and queues its completion.
    pub(super) fn receive(&mut self, cqe: Cqe) -> Result<(), Fault> {
        self.receives = self.receives.checked_sub(1).ok_or(Fault::RNR)?;
        self.cq.push_back(cqe);
        Ok(())
    }

    pub(super) fn pause(&mut self, is_paused: bool) {
        self.receives += self.deferred_receives.unwrap_or(0);
        self.deferred_receives = is_paused.then_some(0);
    }

    pub(super) fn next_cqe(&mut self) -> Option<Cqe> {
        let cqe = self.cq.pop_front()?;
        *self.deferred_receives.as_mut().unwrap_or(&mut self.receives) +=
            usize::from(!matches!(cqe, Cqe::Completed(..)));
        Some(cqe)
    }
}
