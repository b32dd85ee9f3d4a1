//! All adapters of a world, and the turns in which their queue pairs' requests are carried out.

mod backlog;
mod record;
mod transfer;

use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::time::Instant;

pub use self::backlog::{Backlog, Request};
use self::transfer::{Source, Transfer};
use crate::Node;
use crate::adapter::Adapter;
use crate::qp::Qp;

#[derive(Default)]
pub struct Network {
    pub adapters: BTreeMap<Node, Adapter>,
    /// The hosts that `--power-off` has taken off the network.
    pub hosts_off: BTreeSet<u32>,
    /// Holds data on its way from one process to another.
    buffer: Vec<u8>,
}

impl Network {
    /// Reads every doorbell. Returns whether any announced a request.
    pub fn fetch(&mut self) -> bool {
        let qps = self.adapters.values_mut().flat_map(|adapter| adapter.qps.iter_mut());
        qps.fold(false, |has_new, qp| qp.fetch() | has_new)
    }

    /// Gives each queue pair a turn, and raises the events that are due. What `--reorder` holds
    /// back stays until `now` is its time. Returns whether anything moved or is held back.
    pub fn advance(&mut self, now: Instant) -> Progress {
        let mut busy = Vec::new();
        for (&node, adapter) in &mut self.adapters {
            let qps = adapter.qps.iter_mut().filter(|qp| !qp.backlog.is_empty());
            busy.extend(qps.map(|qp| (node, qp.qpn)));
        }
        let progress = busy.into_iter().filter_map(|(node, qpn)| self.serve(node, qpn, now)).max();
        let cqs = self.adapters.values_mut().flat_map(|adapter| adapter.cqs.iter_mut());
        cqs.for_each(|cq| cq.notify());
        progress.unwrap_or(Progress::None)
    }

    fn qp(&mut self, node: Node, qpn: u16) -> Option<&mut Qp> {
        self.adapters.get_mut(&node)?.qps.get_mut(qpn.into())
    }

    fn serve(&mut self, node: Node, qpn: u16, now: Instant) -> Option<Progress> {
        let qp = self.qp(node, qpn)?;
        // The target may be the same queue pair.
        let (source, mut backlog) = (Source::of(node, qp), std::mem::take(&mut qp.backlog));
        let (client, mut arrivals) = (Rc::clone(&source.client), Vec::new());
        let (progress, finished) = backlog.serve(now, &source, |request| {
            Transfer { network: self, source: &source, request, arrivals: &mut arrivals }.attempt()
        });
        if client.attr.reorder.is_some() {
            client.dice.borrow_mut().shuffle(&mut arrivals);
        }
        for (node, qpn, cqe) in arrivals {
            self.qp(node, qpn)?.complete_recv(cqe);
        }
        let qp = self.qp(node, qpn)?;
        qp.backlog = backlog;
        for (wqe, status) in finished {
            match status {
                None if !wqe.wants_completion() => qp.finish_send(wqe.raw(), status),
                _ => qp.complete_send(wqe.raw(), status),
            }
        }
        Some(progress)
    }
}

/// What a turn achieved.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Progress {
    /// There is no request, or each waits for a receive.
    None,
    /// Something is held back for a short time.
    Delayed,
    Moved,
}
