//! The network's side of a queue pair.

use std::collections::{BTreeMap, VecDeque};

use super::request::Request;
use crate::{Addr, Fault, Gid};

/// Something for a poll to report.
pub(super) enum Report {
    Received { from: Addr, packet: Vec<u8>, immediate: Option<u32> },
    Written { from: Addr, len: usize, immediate: u32 },
    Completed(Request, Result<(), Fault>),
}

pub(super) struct Station {
    pub(super) connid: u32,
    pub(super) rnr_retry: u8,
    /// How many more packets it can take before it is polled.
    pub(super) receives: usize,
    /// While receiving is paused, how many more it could take otherwise.
    withheld: Option<usize>,
    /// How many routes it holds to each adapter.
    pub(super) routes: BTreeMap<Gid, usize>,
    pub(super) unflushed: Vec<Request>,
    pub(super) reports: VecDeque<Report>,
}

impl Station {
    pub(super) fn new(connid: u32, receives: usize, rnr_retry: u8) -> Self {
        let (routes, unflushed, reports) = Default::default();
        Self { connid, rnr_retry, receives, withheld: None, routes, unflushed, reports }
    }

    pub(super) fn count_routes(&mut self, to: Gid, change: isize) {
        let count = self.routes.entry(to).or_default();
        *count = count.saturating_add_signed(change);
    }

    pub(super) fn has_route(&self, to: &Gid) -> bool {
        self.routes.get(to).is_some_and(|&count| count > 0)
    }

    /// Puts a report that needs a receive in one.
    pub(super) fn receive(&mut self, report: Report) -> Result<(), Fault> {
        self.receives = self.receives.checked_sub(1).ok_or(Fault::RNR)?;
        self.reports.push_back(report);
        Ok(())
    }

    pub(super) fn pause(&mut self, is_paused: bool) {
        self.receives += self.withheld.unwrap_or(0);
        self.withheld = is_paused.then_some(0);
    }

    pub(super) fn next_report(&mut self) -> Option<Report> {
        let report = self.reports.pop_front()?;
        *self.withheld.as_mut().unwrap_or(&mut self.receives) +=
            usize::from(!matches!(report, Report::Completed(..)));
        Some(report)
    }
}
