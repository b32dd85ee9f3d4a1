//! Reading completions. Nothing is posted while a poll is open, nor polled while a batch is.

use super::VerbsQp;
use crate::verbs::ah_table::Sweep;
use crate::verbs::event::{Event, Naming};
use crate::verbs::ibv::Polling;
use crate::verbs::ledger::Ledger;
use crate::{Qp, Sink};

impl VerbsQp {
    #[inline(always)]
    pub(super) fn report_fresh(&mut self, sink: &mut impl Sink) {
        let Some(first) = self.cq.poll() else {
            if self.cq.is_overrun() && !std::mem::replace(&mut self.has_reported_overrun, true) {
                sink.overrun();
            }
            return;
        };
        let is_drained = report(first, self.poll_batch, self.naming, &mut self.ledger, sink);
        self.ledger.rx.tend(&mut self.qp, is_drained);
        self.sweep_if_needed();
    }

    #[cold]
    #[inline(never)]
    pub(super) fn report_held(&mut self, sink: &mut impl Sink) {
        for event in self.held.drain(..self.held.len().min(self.poll_batch)) {
            self.ledger.settle(event, sink);
        }
        // Once a sleeper's first packet is out of the way, the adapter may have no more.
        self.ledger.rx.tend(&mut self.qp, self.held.is_empty());
        self.sweep_if_needed();
    }

    /// Keeps up to `count` completions for later polls.
    pub(super) fn hold(&mut self, count: u32) {
        for _ in 0..count {
            let Some(wc) = self.cq.poll() else { return };
            let mut event = Event::read(&wc, self.naming, &self.ledger.rx, true);
            if let Event::Received { from, .. } | Event::Written { from, .. } = &mut event {
                *from = self.ledger.senders.by_name(*from);
            }
            self.held.push_back(event);
        }
    }

    /// Keeps all the completions that are there now.
    pub(super) fn hold_all(&mut self) {
        self.flush();
        self.hold(2 * self.cq_depth);
    }

    #[inline(always)]
    pub(super) fn sweep_if_needed(&mut self) {
        if self.ledger.routes.needs_sweep {
            self.sweep(Sweep::IfAlone);
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn sweep(&mut self, when: Sweep) {
        self.ledger.routes.needs_sweep = false;
        self.ledger.routes.table.clone().sweep(when, || self.hold_all());
    }
}

/// Reports at most `count` completions from `wc` on, and says whether that was all.
#[inline(never)]
fn report<S: Sink>(
    mut wc: Polling<'_>,
    mut count: usize,
    naming: Naming,
    ledger: &mut Ledger,
    sink: &mut S,
) -> bool {
    loop {
        ledger.settle(Event::read(&wc, naming, &ledger.rx, S::TAKES_IMMEDIATES), sink);
        count -= 1;
        if count == 0 {
            return false;
        }
        let Some(next) = wc.next() else { return true };
        wc = next;
    }
}
