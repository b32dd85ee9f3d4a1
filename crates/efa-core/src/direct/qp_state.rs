//! The state of a direct endpoint that handles the completions of its queue pair (`DirectPort`).

use efa_device::internal::{Arrival, DirectPort, DirectSink, Done, Report, Request};
use efa_device::{Origin, PostError, Reader, Route, Sink};

use super::header;
use super::peers::{Peers, Sender};
use super::rx::{HIGH_WATER, Receive, RxQueue, Unexpected};
use super::tx::{Operation, SplitRma, TxQueue};
use crate::internal::{Completions, Linger};
use crate::{Addr, CqEntry, Error, Fault, FiAddr, Flags, PeerError};

const WRITTEN: Flags = Flags::RMA.union(Flags::REMOTE_WRITE).union(Flags::REMOTE_CQ_DATA);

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
    /// The adapter's completion queue was overrun, so nothing more arrives.
    pub(super) is_overrun: bool,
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

    /// Returns how many operations are in flight, and the peer of an unsignaled send or write.
    pub(super) fn in_flight(&self, port: &DirectPort) -> (usize, Option<Addr>) {
        let (mut count, mut unsignaled) = (0, None);
        let mut add = |flags: Flags, peer: &Addr| {
            count += 1;
            if !flags.is_signaled() && !flags.contains(Flags::READ) {
                unsignaled = Some(*peer);
            }
        };
        self.tx.posted.iter().for_each(|(_, it)| add(it.flags, &it.peer));
        port.requests(|request, peer| add(Flags::from_bits_retain(request.detail), peer));
        (count, unsignaled)
    }

    /// Whether anything waits for a poll to make room on the device.
    #[inline]
    pub(super) fn has_queued_work(&self) -> bool {
        !self.tx.due.is_empty() || !self.finished_routes.is_empty() || !self.rx.backlog.is_empty()
    }

    /// Returns the entry for a success. The `detail` of a send, a read or a write is its flags, and
    /// that of a receive is its buffer's address.
    #[inline(always)]
    pub(super) fn entry_of(&mut self, done: Done<'_>) -> CqEntry {
        let (entry, Arrival { len, immediate, from }) = match done {
            Done::Sent(Request { context, detail, .. }) => {
                return CqEntry::new(context, Flags::from_bits_retain(detail) - Flags::COMPLETION);
            }
            Done::Received(Request { context, detail, .. }, arrival) => {
                let mut flags = Flags::MSG | Flags::RECV;
                flags.set(Flags::REMOTE_CQ_DATA, arrival.immediate.is_some());
                (CqEntry { buf: detail as usize, ..CqEntry::new(context, flags) }, arrival)
            }
            Done::Written(receive, arrival) => {
                (CqEntry::new(receive.map_or(0, |it| it.context), WRITTEN), arrival)
            }
        };
        let source = match from {
            Some(from) => self.peers.source(Sender::from(&from), from.peer_hint),
            None => FiAddr::UNKNOWN,
        };
        CqEntry { len, data: immediate.unwrap_or(0).into(), source, ..entry }
    }

    /// Posts the next request of each split operation that is due, until the send queue is full.
    #[inline(never)]
    pub(super) fn post_next_requests(&mut self, port: &mut DirectPort) {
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

        let entry = CqEntry { len, data: immediate.into(), source, ..CqEntry::new(0, WRITTEN) };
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
        self.is_overrun = true;
        let entry = CqEntry::new(0, Flags::RMA | Flags::REMOTE_WRITE);
        self.completions.finish_rx(entry.failed(overrun_error()), true);
    }
}

impl DirectSink for QpState {
    #[inline]
    fn done(&mut self, done: Done<'_>) {
        let (is_tx, report) = match &done {
            Done::Sent(request) => (true, request.report),
            Done::Received(request, _) => (false, request.report),
            Done::Written(..) => (false, Report::Signaled),
        };
        let (entry, is_wanted) = (self.entry_of(done), report == Report::Signaled);
        if is_tx {
            self.completions.finish_tx(entry, is_wanted);
        } else {
            self.completions.finish_rx(entry, is_wanted);
        }
    }

    fn send_failed(&mut self, Request { context, detail, .. }: Request, peer: Addr, fault: Fault) {
        let error = self.peer_error(peer, fault, None);
        self.completions.finish_op(context, Flags::from_bits_retain(detail), Some(error));
    }

    fn recv_failed(&mut self, Request { context, detail, .. }: Request, fault: Fault) {
        let error = match fault {
            Fault::TOO_LONG => Error::Truncated { overflow: 0 },
            // An error CQE names no sender.
            _ => self.peer_error(Addr::default(), fault, None),
        };
        let entry =
            CqEntry { buf: detail as usize, ..CqEntry::new(context, Flags::MSG | Flags::RECV) };
        self.completions.finish_rx(entry.failed(error), true);
    }

    fn staged_ended(&mut self, result: Result<(), Fault>) {
        self.rx.staged -= 1;
        if let Err(fault) = result
            && self.rx.receives.len() > self.rx.staged
            && let Some(Receive { context, .. }) = self.rx.receives.pop_front()
        {
            self.recv_failed(Request { context, ..Request::default() }, fault);
        }
    }
}

pub(super) fn overrun_error() -> Error {
    efa_device::Error::os("poll the adapter")(std::io::Error::other(Fault::OVERRUN)).into()
}
