//! All of a direct endpoint but its port: what the device's reports act on.

use efa_device::internal::Port;
use efa_device::{Origin, PostError, Reader, Route, Sink};

use super::frame;
use super::inbox::{HIGH_WATER, Inbox, Receive, Waiting};
use super::outbox::{Operation, Outbox, Plan};
use super::peers::{Peers, Sender};
use crate::internal::{Completions, Linger};
use crate::{Addr, CqEntry, Error, Fault, Flags, PeerError};

#[derive(Debug)]
pub(super) struct Ledger {
    pub(super) peers: Peers,
    pub(super) inbox: Inbox,
    pub(super) outbox: Outbox,
    pub(super) completions: Completions,
    /// Of finished operations, for the port to take back.
    pub(super) spent_routes: Vec<Route>,

    pub(super) local: Addr,
    pub(super) prefix: usize,
    pub(super) writes_take_recv: bool,
    pub(super) is_framed: bool,
    /// A datagram that finds too many waiting is dropped, rather than hold up its sender.
    pub(super) is_lossy: bool,
}

impl Ledger {
    #[inline(always)]
    fn arrive(&mut self, from: Origin<'_>, message: Reader<'_>, data: Option<u32>) {
        let sender = Sender::from(&from);
        match self.inbox.receives.pop_front() {
            Some(receive) => self.deliver(&receive, sender, from.peer_hint, message, data),
            None if self.is_lossy && self.inbox.waiting.len() >= HIGH_WATER => {}
            None => self.inbox.waiting.push_back(Waiting::Message {
                sender,
                data,
                bytes: message.to_vec(),
            }),
        }
    }

    #[inline(always)]
    pub(super) fn deliver(
        &mut self,
        receive: &Receive,
        sender: Sender,
        peer_hint: &mut u32,
        message: Reader<'_>,
        data: Option<u32>,
    ) {
        let entry = receive.fill(self.prefix, message, data, self.peers.source(sender, peer_hint));
        self.completions.finish_rx(entry, receive.is_wanted);
    }

    pub(super) fn deliver_write(&mut self, receive: &Receive, entry: CqEntry) {
        self.completions.finish_rx(CqEntry { context: receive.context, ..entry }, true);
    }

    /// Ends an operation of which the device has nothing.
    #[inline(always)]
    pub(super) fn finish(&mut self, operation: Operation, result: Result<(), Fault>) {
        let Operation { context, flags, peer, plan } = operation;
        if let Some(plan) = plan {
            self.spent_routes.extend(plan.route);
        }
        let error = result.err().map(|fault| self.blame(peer, fault, None));
        self.completions.finish_op(context, flags, error);
    }

    /// The peer of an unfinished send or write that the caller takes for done.
    pub(super) fn unreported(&self) -> Option<Addr> {
        let is_one = |it: &&Operation| !it.flags.is_signaled() && !it.flags.contains(Flags::READ);
        self.outbox.posted.iter().map(|(_, it)| it).find(is_one).map(|it| it.peer)
    }

    /// Posts the next pieces, as far as the device takes them.
    #[inline(never)]
    pub(super) fn follow_plans(&mut self, port: &mut Port) {
        while let Some(token) = self.outbox.due.pop_front() {
            let operation = &mut self.outbox.posted[token];
            let Some(Plan { pieces, route: Some(route), .. }) = operation.plan.as_deref_mut()
            else {
                unreachable!("only an operation with more pieces comes due")
            };
            match pieces[0].post(port, route, operation.flags, token as u64) {
                Ok(()) => _ = pieces.pop_front(),
                Err(PostError::Failed(fault)) => {
                    let operation = self.outbox.posted.remove(token);
                    self.finish(operation, Err(fault));
                }
                Err(PostError::QueueFull | PostError::RouteFull) => {
                    self.outbox.due.push_front(token);
                    break;
                }
            }
        }
        port.flush();
        self.spent_routes.drain(..).for_each(|route| port.route_release(route));
    }

    #[cold]
    pub(super) fn blame(&self, peer: Addr, fault: Fault, detail: Option<&'static str>) -> Error {
        if fault == Fault::COPY_FAILED {
            return Error::Copy;
        }
        PeerError { local: self.local, peer, fault, detail }.into()
    }
}

impl Sink for Ledger {
    const TAKES_IMMEDIATES: bool = true;

    #[inline(always)]
    fn received(&mut self, from: Origin<'_>, mut packet: Reader<'_>) {
        match if self.is_framed { frame::read(&mut packet) } else { Some(None) } {
            Some(data) => self.arrive(from, packet, data),
            None => tracing::warn!(qpn = from.qpn, "dropping a packet of another kind of endpoint"),
        }
    }

    fn received_immediate(&mut self, from: Origin<'_>, packet: Reader<'_>, immediate: u32) {
        self.arrive(from, packet, Some(immediate));
    }

    #[inline(always)]
    fn completed(&mut self, token: u64, result: Result<(), Fault>, _: Reader<'_>) {
        let token = token as usize;
        let Some(Operation { plan, .. }) = self.outbox.posted.get(token) else { return };
        if result.is_ok() && plan.as_ref().is_some_and(|plan| !plan.pieces.is_empty()) {
            return self.outbox.due.push_back(token);
        }
        let operation = self.outbox.posted.remove(token);
        self.finish(operation, result);
    }

    fn written(&mut self, from: Origin<'_>, len: usize, immediate: u32) {
        let source = self.peers.source(Sender::from(&from), from.peer_hint);
        let flags = Flags::RMA | Flags::REMOTE_WRITE | Flags::REMOTE_CQ_DATA;
        let entry = CqEntry { len, data: immediate.into(), source, ..CqEntry::new(0, flags) };
        if !self.writes_take_recv {
            return self.completions.finish_rx(entry, true);
        }
        match self.inbox.receives.pop_front() {
            Some(receive) => self.deliver_write(&receive, entry),
            None => self.inbox.waiting.push_back(Waiting::Write(entry)),
        }
    }

    /// No operation waits for a peer's answer. Later ones fail by themselves.
    fn gone(&mut self, _: &Addr) {}

    fn unread(&mut self, peer: &Addr, _: Reader<'_>) {
        self.completions.record_lost(self.blame(*peer, Fault::RESET, Some(Linger::UNREAD)));
    }

    fn overrun(&mut self) {
        let (action, source) = ("poll the adapter", std::io::Error::other(Fault::OVERRUN));
        let error = efa_device::Error::Os { action, source };
        let entry = CqEntry::new(0, Flags::RMA | Flags::REMOTE_WRITE);
        self.completions.finish_rx(entry.failed(error.into()), true);
    }
}
