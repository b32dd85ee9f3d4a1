//! The state of a direct endpoint that handles the completions of its queue pair (`Port`).

use efa_device::internal::Port;
use efa_device::{Origin, PostError, Reader, Route, Sink};

use super::header;
use super::peers::{Peers, Sender};
use super::rx::{HIGH_WATER, Receive, RxQueue, Unexpected};
use super::tx::{Operation, SplitRma, TxQueue};
use crate::internal::{Completions, Linger};
use crate::{Addr, CqEntry, Error, Fault, Flags, PeerError};

#[derive(Debug)]
pub(super) struct QpState {
    pub(super) peers: Peers,
    pub(super) rx: RxQueue,
    pub(super) tx: TxQueue,
    pub(super) completions: Completions,
    /// The routes of finished operations, which must be released to the port.
    pub(super) finished_routes: Vec<Route>,

    pub(super) local: Addr,
    /// The bytes before the message in each buffer (`FI_MSG_PREFIX`).
    pub(super) prefix: usize,
    pub(super) writes_take_recv: bool,
    pub(super) has_header: bool,
    /// Drop messages past [`HIGH_WATER`] instead of pausing receives, as for datagrams.
    pub(super) is_lossy: bool,
}

impl QpState {
    #[inline]
    fn on_message(&mut self, from: Origin<'_>, message: Reader<'_>, data: Option<u32>) {
        let sender = Sender::from(&from);
        match self.rx.receives.pop_front() {
            Some(receive) => self.deliver(&receive, sender, from.peer_hint, message, data),
            None if self.is_lossy && self.rx.unexpected.len() >= HIGH_WATER => {}
            None => self.rx.unexpected.push_back(Unexpected::Message {
                sender,
                data,
                bytes: message.to_vec(),
            }),
        }
    }

    #[inline]
    pub(super) fn deliver(
        &mut self,
        receive: &Receive,
        sender: Sender,
        peer_hint: &mut u32,
        message: Reader<'_>,
        data: Option<u32>,
    ) {
        let entry = receive.fill(self.prefix, message, data, self.peers.source(sender, peer_hint));
        self.completions.finish_rx(entry, receive.is_signaled);
    }

    pub(super) fn deliver_write(&mut self, receive: &Receive, entry: CqEntry) {
        self.completions.finish_rx(CqEntry { context: receive.context, ..entry }, true);
    }

    /// Completes an operation that has no request left on the device.
    #[inline(always)]
    pub(super) fn finish(&mut self, operation: Operation, result: Result<(), Fault>) {
        let Operation { context, flags, peer, split } = operation;
        if let Some(split) = split {
            self.finished_routes.extend(split.route);
        }
        let error = result.err().map(|fault| self.peer_error(peer, fault, None));
        self.completions.finish_op(context, flags, error);
    }

    /// Returns the peer of an unsignaled send or write that is still in flight.
    pub(super) fn unsignaled_peer(&self) -> Option<Addr> {
        let is_one = |it: &&Operation| !it.flags.is_signaled() && !it.flags.contains(Flags::READ);
        self.tx.posted.iter().map(|(_, it)| it).find(is_one).map(|it| it.peer)
    }

    /// Posts the next request of each split operation that is due, until the send queue is full.
    #[inline(never)]
    pub(super) fn post_next_requests(&mut self, port: &mut Port) {
        while let Some(token) = self.tx.due.pop_front() {
            let operation = &mut self.tx.posted[token];
            let Some(SplitRma { requests, route: Some(route), .. }) =
                operation.split.as_deref_mut()
            else {
                unreachable!("only an operation with more requests comes due")
            };
            match requests[0].post(port, route, operation.flags, token as u64) {
                Ok(()) => _ = requests.pop_front(),
                Err(PostError::Failed(fault)) => {
                    let operation = self.tx.posted.remove(token);
                    self.finish(operation, Err(fault));
                }
                Err(PostError::QueueFull | PostError::RouteFull) => {
                    self.tx.due.push_front(token);
                    break;
                }
            }
        }
        port.flush();
        self.finished_routes.drain(..).for_each(|route| port.route_release(route));
    }

    #[cold]
    pub(super) fn peer_error(
        &self,
        peer: Addr,
        fault: Fault,
        detail: Option<&'static str>,
    ) -> Error {
        if fault == Fault::COPY_FAILED {
            return Error::Copy;
        }
        PeerError { local: self.local, peer, fault, detail }.into()
    }
}

impl Sink for QpState {
    const TAKES_IMMEDIATES: bool = true;

    #[inline]
    fn received(&mut self, from: Origin<'_>, mut packet: Reader<'_>) {
        match if self.has_header { header::read(&mut packet) } else { Some(None) } {
            Some(data) => self.on_message(from, packet, data),
            None => tracing::warn!(qpn = from.qpn, "dropping a packet of another kind of endpoint"),
        }
    }

    fn received_immediate(&mut self, from: Origin<'_>, packet: Reader<'_>, immediate: u32) {
        self.on_message(from, packet, Some(immediate));
    }

    #[inline(always)]
    fn completed(&mut self, token: u64, result: Result<(), Fault>, _: Reader<'_>) {
        let token = token as usize;
        let Some(Operation { split, .. }) = self.tx.posted.get(token) else { return };
        if result.is_ok() && split.as_ref().is_some_and(|split| !split.requests.is_empty()) {
            return self.tx.due.push_back(token);
        }
        let operation = self.tx.posted.remove(token);
        self.finish(operation, result);
    }

    fn written(&mut self, from: Origin<'_>, len: usize, immediate: u32) {
        let source = self.peers.source(Sender::from(&from), from.peer_hint);
        let flags = Flags::RMA | Flags::REMOTE_WRITE | Flags::REMOTE_CQ_DATA;
        let entry = CqEntry { len, data: immediate.into(), source, ..CqEntry::new(0, flags) };
        if !self.writes_take_recv {
            return self.completions.finish_rx(entry, true);
        }
        match self.rx.receives.pop_front() {
            Some(receive) => self.deliver_write(&receive, entry),
            None => self.rx.unexpected.push_back(Unexpected::Write(entry)),
        }
    }

    /// Does nothing: no operation waits for an answer, and the device fails later posts.
    fn gone(&mut self, _: &Addr) {}

    fn unread(&mut self, peer: &Addr, _: Reader<'_>) {
        self.completions.record_lost(self.peer_error(*peer, Fault::RESET, Some(Linger::UNREAD)));
    }

    fn overrun(&mut self) {
        let (action, source) = ("poll the adapter", std::io::Error::other(Fault::OVERRUN));
        let error = efa_device::Error::Os { action, source };
        let entry = CqEntry::new(0, Flags::RMA | Flags::REMOTE_WRITE);
        self.completions.finish_rx(entry.failed(error.into()), true);
    }
}
