//! Reading completions. Nothing is posted while a poll is open, nor polled while a batch is.

use super::VerbsQp;
use crate::verbs::ah_table::Sweep;
use crate::verbs::event::{Event, Naming};
use crate::verbs::ibv::Polling;
use crate::verbs::ledger::Ledger;
use crate::{Fault, Qp, Reader, Sink};

impl VerbsQp {
    #[inline(always)]
    pub(super) fn report_fresh(&mut self, sink: &mut impl Sink) {
        let Some(first) = self.cq.poll() else {
            if self.cq.is_overrun() && !self.is_broken {
                self.break_down(sink);
            }
            return;
        };
        report(first, self.poll_batch - 1, self.naming, &mut self.ledger, sink);
        self.ledger.rx.tend(&mut self.qp);
        self.sweep_if_needed();
    }

    /// After an overrun no completion comes, so the adapter is stopped and its requests are failed.
    #[cold]
    #[inline(never)]
    fn break_down(&mut self, sink: &mut impl Sink) {
        (self.is_broken, self.ledger.rx.is_paused) = (true, true);
        let reset = self.qp.reset();
        sink.overrun();
        if let Err(error) = reset {
            return tracing::error!("the adapter keeps its requests until it is closed: {error}");
        }
        for slot in self.ledger.tx.abandon() {
            self.ledger.routes.let_go(slot.route);
            sink.completed(slot.token, Err(Fault::OVERRUN), Reader::default());
        }
    }

    #[cold]
    #[inline(never)]
    pub(super) fn report_held(&mut self, sink: &mut impl Sink) {
        for event in self.held.drain(..self.held.len().min(self.poll_batch)) {
            self.ledger.settle(event, sink);
        }
        self.ledger.rx.tend(&mut self.qp);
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

/// Reports `wc` and at most `count` more completions.
#[inline(never)]
fn report<S: Sink>(
    mut wc: Polling<'_>,
    mut count: usize,
    naming: Naming,
    ledger: &mut Ledger,
    sink: &mut S,
) {
    loop {
        if ledger.settle_usual(&wc, sink).is_none() {
            wc = settle_other(wc, naming, ledger, sink);
        }
        let Some(left) = count.checked_sub(1) else { return };
        count = left;
        let Some(next) = wc.next() else { return };
        wc = next;
    }
}

/// It takes the poll by value, which lets the usual path keep that in registers.
#[cold]
#[inline(never)]
fn settle_other<'a, S: Sink>(
    wc: Polling<'a>,
    naming: Naming,
    ledger: &mut Ledger,
    sink: &mut S,
) -> Polling<'a> {
    ledger.settle(Event::read(&wc, naming, &ledger.rx, S::TAKES_IMMEDIATES), sink);
    wc
}
