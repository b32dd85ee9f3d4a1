//! What an endpoint's futures and its task share.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use slab::Slab;
use tokio::sync::{Notify, oneshot};

use super::Driven;
use super::dropped_recv::DroppedRecv;
use crate::{Binding, Buf, Completion, Cq, Error, Flags, Match, Payload, PostFailed, Side, Waiter};

/// The most completions that the task hands out before it lets other tasks run.
const BATCH: usize = 256;

#[derive(Debug)]
pub(super) struct Shared<E: Driven> {
    state: Mutex<State<E>>,
    /// For futures that have found a queue full.
    has_room: Notify,
    waiter: Waiter,
}

#[derive(Debug)]
pub(super) struct State<E: Driven> {
    cq: Cq<E>,
    binding: Binding,
    /// By context, less one.
    responders: Slab<Responder>,
    /// Receives that had matched a message when their futures were dropped, by serial.
    dropped_recvs: Vec<DroppedRecv>,
    /// By serial: the immediates of the expectations that are met, and whose futures have not seen it.
    met: BTreeMap<u64, u64>,
    /// How many operations were ever posted.
    posted: u64,
    is_stopped: bool,
}

/// Where an operation's completion goes.
#[derive(Debug)]
struct Responder {
    sender: oneshot::Sender<Completion>,
    serial: u64,
    /// If it is a receive.
    wanted: Option<Match>,
}

/// An operation that has been posted.
#[derive(Debug)]
pub(super) struct PendingOp {
    /// It is the operation's own only while `reply` is empty.
    pub(super) context: u64,
    /// Of two equal receives, the one with the lower has the earlier message. None is used twice.
    serial: u64,
    pub(super) reply: oneshot::Receiver<Completion>,
}

impl PendingOp {
    pub(super) async fn completion(&mut self) -> Completion {
        (&mut self.reply).await.unwrap_or_else(|_| Completion::not_posted(Payload::None, stopped()))
    }
}

fn stopped() -> Error {
    Error::invalid("the runtime that drove this endpoint has shut down")
}

impl<E: Driven> Shared<E> {
    pub(super) fn construct(endpoint: E, waiter: Waiter) -> Self {
        let mut cq = Cq::open_with(&waiter);
        let binding = cq.bind(endpoint, Side::Both);
        let (responders, dropped_recvs, met) = Default::default();
        let state =
            State { cq, binding, responders, dropped_recvs, met, posted: 0, is_stopped: false };
        Self { state: Mutex::new(state), has_room: Notify::new(), waiter }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State<E>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the task take another progress.
    pub(super) fn wake(&self) {
        self.waiter.wake();
    }

    /// Calls `post` until it finds has_room.
    pub(super) async fn post<B: Into<Payload>, T>(
        &self,
        mut buf: B,
        mut post: impl FnMut(&mut State<E>, B) -> Result<T, PostFailed<B>>,
    ) -> Result<T, Completion> {
        loop {
            let has_room = self.has_room.notified();
            let posted = post(&mut self.lock(), buf);
            match posted {
                Ok(posted) => return Ok(posted),
                Err(PostFailed { buf: back, error: Error::Again }) => buf = back,
                Err(PostFailed { buf, error }) => {
                    return Err(Completion::not_posted(buf.into(), error));
                }
            }
            has_room.await;
        }
    }

    /// Drives the endpoint once. Returns whether the task may now sleep.
    pub(super) fn progress(&self) -> bool {
        let mut state = self.lock();
        let may_sleep = state.dispatch(BATCH) == 0 && state.cq.prepare_to_sleep();
        drop(state);
        self.has_room.notify_waiters();
        may_sleep
    }

    /// Fails every future. Their buffers stay with the endpoint, whose device may still use them.
    pub(super) fn stop(&self) {
        let mut state = self.lock();
        state.is_stopped = true;
        state.responders.clear();
        drop(state);
        self.has_room.notify_waiters();
    }
}

impl<E: Driven> Drop for Shared<E> {
    /// So that the task ends.
    fn drop(&mut self) {
        self.wake();
    }
}

impl<E: Driven> State<E> {
    pub(super) fn endpoint(&mut self) -> &mut E {
        self.cq.endpoint(self.binding).expect("it is never unbound")
    }

    pub(super) fn post<B>(
        &mut self,
        buf: B,
        post: impl FnOnce(&mut E, B, u64) -> Result<(), PostFailed<B>>,
    ) -> Result<PendingOp, PostFailed<B>> {
        if self.is_stopped {
            return Err(PostFailed { buf, error: stopped() });
        }
        let context = self.responders.vacant_key() as u64 + 1;
        post(self.endpoint(), buf, context)?;
        let (sender, reply) = oneshot::channel();
        self.posted += 1;
        self.responders.insert(Responder { sender, serial: self.posted, wanted: None });
        Ok(PendingOp { context, serial: self.posted, reply })
    }

    /// Posts a receive, or adopts the oldest dropped_recv that it takes, in which case `buf` comes back.
    pub(super) fn recv(
        &mut self,
        buf: Buf,
        wanted: Match,
    ) -> Result<(PendingOp, Option<Buf>), PostFailed<Buf>> {
        if let Some(at) = self.dropped_recvs.iter().position(|recv| recv.is_for(&wanted)) {
            let adopted = self.dropped_recvs.remove(at);
            // It may have been woken for another.
            self.offer_dropped();
            return Ok((adopted.op, Some(buf)));
        }
        let op = self.post(buf, |ep, buf, context| ep.recv(buf, wanted, context))?;
        self.responders[op.context as usize - 1].wanted = Some(wanted);
        Ok((op, None))
    }

    /// Keeps the message of a receive that is past cancelling.
    pub(super) fn keep_dropped(&mut self, wanted: Match, op: PendingOp) {
        // Its completion, or else the endpoint, then says which message it has.
        self.dispatch(usize::MAX);
        if let Some(recv) = DroppedRecv::new(wanted, op, || self.endpoint().outstanding_ops()) {
            let serial = recv.op.serial;
            let at = self.dropped_recvs.partition_point(|other| other.op.serial < serial);
            self.dropped_recvs.insert(at, recv);
        }
        self.offer_dropped();
    }

    /// Cancels the oldest receive that takes an dropped_recv and has no message yet. That makes its
    /// future start again, and so adopt one.
    fn offer_dropped(&mut self) {
        let takes_one = |wanted| self.dropped_recvs.iter().any(|recv| recv.is_for(&wanted));
        let takers =
            self.responders.iter().filter(|(_, reply)| reply.wanted.is_some_and(takes_one));
        let mut takers = Vec::from_iter(takers.map(|(key, reply)| (reply.serial, key as u64 + 1)));
        takers.sort_unstable();
        _ = takers.iter().any(|&(_, context)| self.endpoint().cancel(context));
    }

    /// Returns how many there were.
    pub(super) fn discard_dropped(&mut self, is_one: impl Fn(&DroppedRecv) -> bool) -> usize {
        self.dropped_recvs.extract_if(.., |recv| is_one(recv)).count()
    }

    pub(super) fn set_landed(&mut self, immediate: u64, count: u64) -> Result<(), Error> {
        self.endpoint().set_landed(immediate, count)?;
        if count == 0 {
            // A future that is dropped later must not give back what is forgotten now.
            self.dispatch(usize::MAX);
            self.met.retain(|_, other| *other != immediate);
        }
        Ok(())
    }

    /// Whether the writes that an expectation has used up are still its to give back.
    pub(super) fn take_met(&mut self, op: &PendingOp) -> bool {
        self.met.remove(&op.serial).is_some()
    }

    /// Gives up to `most` completions to their futures, and returns how many there were.
    fn dispatch(&mut self, most: usize) -> usize {
        (0..most).map_while(|_| self.cq.poll().map(|done| self.deliver(done))).count()
    }

    fn deliver(&mut self, done: Completion) {
        let met = done.data.filter(|_| done.flags.contains(Flags::REMOTE_WRITE));
        let met = met.filter(|_| done.result.is_ok());
        let unawaited = match self.responders.try_remove((done.context as usize).wrapping_sub(1)) {
            Some(Responder { sender, serial, .. }) => match sender.send(done) {
                Ok(()) => return self.met.extend(met.map(|immediate| (serial, immediate))),
                Err(done) => done,
            },
            None => done,
        };
        match unawaited.result {
            Ok(()) | Err(Error::Canceled) => {}
            Err(error) => tracing::warn!("an operation that nobody awaits has failed: {error}"),
        }
    }
}
