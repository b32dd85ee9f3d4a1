//! A queue pair with a minimal protocol on top: it posts again after a full queue or an RNR.
//!
//! The node also checks every request against the rules for `fill`, tokens and completions.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;

use super::buffer::Buffer;
use super::log::{Log, Sender};
use efa_device::{
    Access, Addr, AnyQp, Caps, Device, Fault, Outgoing, PostError, Qp, QpAttr, Remote, Route, Sge,
    Writer,
};

pub(super) enum Job {
    Send { head: Vec<u8>, tail: Option<Sge> },
    SendImmediate(Vec<u8>, u32),
    Read(Sge, Remote),
    Write(Sge, Remote, Option<u32>),
    WriteCopy(Vec<u8>, Remote, Option<u32>),
}

/// A job, with its token and the index of its route.
struct Entry {
    token: u64,
    route: usize,
    job: Job,
}

pub(super) struct Node {
    /// First, so that it is dropped before the buffers.
    pub(super) qp: AnyQp,
    pub(super) caps: Caps,
    pub(super) log: Log,
    /// The result of each finished job, from its post or from its completion.
    pub(super) results: BTreeMap<u64, Result<(), Fault>>,
    /// How many of its jobs have given their target something to report.
    pub(super) delivered: usize,
    pub(super) queue_fulls: usize,
    pub(super) rnrs: usize,
    routes: Vec<Option<Route>>,
    backlog: VecDeque<Entry>,
    outstanding: BTreeMap<u64, Entry>,
    next_token: u64,
    buffers: Vec<Arc<Buffer>>,
}

impl Node {
    pub(super) fn construct(device: &dyn Device, attr: &QpAttr) -> Self {
        let qp = device.qp_open(attr).expect("a queue pair opens");
        Self {
            caps: *qp.caps(),
            qp,
            log: Log::default(),
            results: BTreeMap::new(),
            delivered: 0,
            queue_fulls: 0,
            rnrs: 0,
            routes: Vec::new(),
            backlog: VecDeque::new(),
            outstanding: BTreeMap::new(),
            next_token: 0,
            buffers: Vec::new(),
        }
    }

    pub(super) fn addr(&self) -> Addr {
        self.qp.addr()
    }

    /// The origin that its packets must show.
    pub(super) fn as_sender(&self) -> Sender {
        let Addr { gid, qpn, connid, .. } = self.addr();
        (gid, qpn, self.caps.names_sender.then_some(connid))
    }

    /// Returns the index of a new route. They count from 0.
    pub(super) fn connect(&mut self, to: &Addr) -> usize {
        self.routes.push(Some(self.qp.route_alloc(to).expect("a live peer has a route")));
        self.routes.len() - 1
    }

    pub(super) fn disconnect(&mut self, route: usize) {
        self.qp.route_release(self.routes[route].take().expect("the route is held"));
    }

    pub(super) fn buffer(
        &mut self,
        device: &dyn Device,
        content: &[u8],
        access: Access,
    ) -> Arc<Buffer> {
        let buffer = Arc::new(Buffer::construct(device, content, access));
        self.buffers.push(buffer.clone());
        buffer
    }

    /// Queues a job, and returns its token.
    pub(super) fn submit(&mut self, route: usize, job: Job) -> u64 {
        let token = self.next_token;
        // Tokens are opaque, so they get to use all their bits.
        self.next_token = token.wrapping_add(0x9e37_79b9_7f4a_7c15);
        self.backlog.push_back(Entry { token, route, job });
        token
    }

    pub(super) fn send(&mut self, route: usize, bytes: &[u8]) -> u64 {
        self.submit(route, Job::Send { head: bytes.to_vec(), tail: None })
    }

    pub(super) fn is_all_posted(&self) -> bool {
        self.backlog.is_empty()
    }

    pub(super) fn is_idle(&self) -> bool {
        self.backlog.is_empty() && self.outstanding.is_empty()
    }

    /// Polls, posts and flushes, in that order: whatever stays queued has just found the queue
    /// full.
    pub(super) fn progress(&mut self) {
        self.poll();
        self.post_all();
        self.qp.flush();
    }

    pub(super) fn poll(&mut self) {
        self.qp.poll(&mut self.log);
        for (token, result, unsent) in std::mem::take(&mut self.log.completions) {
            let entry = self.outstanding.remove(&token).expect("one completion for each request");
            match (&entry.job, result) {
                (
                    Job::Send { head, .. } | Job::SendImmediate(head, _) | Job::WriteCopy(head, ..),
                    Err(Fault::RNR),
                ) => assert_eq!(unsent, *head),
                _ => assert!(unsent.is_empty(), "only RNR gives a packet back"),
            }
            if result == Err(Fault::RNR) {
                self.rnrs += 1;
                self.backlog.push_back(entry);
            } else {
                self.finish(&entry, result);
            }
        }
    }

    /// Posts until the device refuses, and does not flush.
    pub(super) fn post_all(&mut self) {
        while let Some(entry) = self.backlog.pop_front() {
            match self.post(&entry) {
                Ok(()) if self.caps.finished_once_posted => self.finish(&entry, Ok(())),
                Ok(()) => _ = self.outstanding.insert(entry.token, entry),
                Err(PostError::Failed(fault)) => self.finish(&entry, Err(fault)),
                Err(PostError::QueueFull | PostError::RouteFull) => {
                    self.queue_fulls += 1;
                    return self.backlog.push_front(entry);
                }
            }
        }
    }

    /// Forgets the jobs that the device has not accepted.
    pub(super) fn give_up(&mut self) {
        self.backlog.clear();
    }

    fn post(&mut self, &Entry { token, route, ref job }: &Entry) -> Result<(), PostError> {
        let route = self.routes[route].as_ref().expect("the route is held");
        match *job {
            Job::Read(local, from) => self.qp.read(route, local, from, token),
            Job::Write(local, to, immediate) => self.qp.write(route, local, to, immediate, token),
            Job::WriteCopy(ref bytes, to, immediate) => {
                let fill = |mut copy: Writer<'_>| copy.put_all(&bytes[..]);
                self.qp.write_copy(route, bytes.len(), to, immediate, token, fill)
            }
            Job::SendImmediate(ref bytes, immediate) => {
                let packet = Outgoing::new(bytes.len()).token(token);
                self.qp.send_immediate(route, packet, immediate, |mut to| to.put_all(&bytes[..]))
            }
            Job::Send { ref head, tail } => {
                let header_len = head.len().min(token as usize % 97);
                let packet =
                    Outgoing::new(head.len()).header_len(header_len).tail(tail).token(token);
                let mut is_filled = false;
                let result = self.qp.send(route, packet, |mut bytes| {
                    assert_eq!(bytes.remaining(), head.len());
                    bytes.put_all(&head[..]);
                    is_filled = true;
                });
                assert_eq!(is_filled, result.is_ok(), "`fill` runs if the packet is accepted");
                result
            }
        }
    }

    fn finish(&mut self, entry: &Entry, result: Result<(), Fault>) {
        let is_reported =
            !matches!(entry.job, Job::Read(..) | Job::Write(.., None) | Job::WriteCopy(.., None));
        self.delivered += usize::from(is_reported && result.is_ok());
        self.results.insert(entry.token, result);
    }
}
