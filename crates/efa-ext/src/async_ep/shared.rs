//! The state that the futures of an [`Ep`](crate::Ep) or a rail group share with its progress task.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use slab::Slab;
use tokio::sync::{Notify, oneshot};

use super::Driven;
use super::dropped_recv::DroppedRecv;
use super::room::{self, Room};
use crate::{
    Binding, Completion, Cq, Endpoint, Error, Flags, Match, Payload, PostFailed, Side, Waiter,
};

/// The most completions that the progress task dispatches before it yields.
const BATCH: usize = 256;

#[derive(Debug)]
pub(super) struct Shared<E: Driven> {
    state: Mutex<State<E>>,
    /// Wakes the futures that found a queue full.
    has_room: Notify,
    waiter: Waiter,
}

#[derive(Debug)]
pub(super) struct State<E: Driven> {
    cq: Cq<E>,
    binding: Binding,
    /// Indexed by context minus one.
    responders: Slab<Responder>,
    /// Receives that had matched a message when their futures were dropped, sorted by serial.
    dropped_recvs: Vec<DroppedRecv>,
    /// The immediate of each `landed` wait that has completed unseen by its future, by serial.
    met: BTreeMap<u64, u64>,
    /// How many operations were ever posted.
    posted: u64,
    is_stopped: bool,
}

/// The channel that takes an operation's completion to its future.
#[derive(Debug)]
struct Responder {
    sender: oneshot::Sender<Completion>,
    serial: u64,
    /// The match, if the operation is a receive.
    wanted: Option<Match>,
}

/// An operation that has been posted.
#[derive(Debug)]
pub(super) struct PendingOp {
    /// The context, which another operation may reuse once `reply` holds the completion.
    pub(super) context: u64,
    /// The order of posting. Of two equal receives, the lower serial has the earlier message.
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

    /// Wakes the progress task.
    pub(super) fn wake(&self) {
        self.waiter.wake();
    }

    /// Calls `post` until it no longer fails with `Again`.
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

    /// Progresses the endpoint once, and returns whether the progress task may now sleep.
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
    /// Wakes the progress task, so that it ends.
    fn drop(&mut self) {
        self.wake();
    }
}

impl<E: Driven> State<E> {
    pub(super) fn endpoint(&mut self) -> &mut E {
        self.cq.endpoint(self.binding).expect("the endpoint is never unbound")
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

    /// Posts a receive, or takes over the oldest matching dropped one and returns `buf` unposted.
    pub(super) fn recv(
        &mut self,
        buf: Room,
        wanted: Match,
    ) -> Result<(PendingOp, Option<Room>), PostFailed<Room>> {
        if let Some(at) = self.dropped_recvs.iter().position(|recv| recv.matches(&wanted)) {
            let dropped = self.dropped_recvs.remove(at);
            // `offer_dropped` may have restarted this future for a different message.
            self.offer_dropped();
            return Ok((dropped.op, Some(buf)));
        }
        let op = self.post(buf, |ep, room, context| match room {
            Room::Buf(buf) => either!(ep, recv(buf, wanted, context)).map_err(room::failed),
            Room::Part(part) => either!(ep, recv(part, wanted, context)).map_err(room::failed),
        })?;
        self.responders[op.context as usize - 1].wanted = Some(wanted);
        Ok((op, None))
    }

    /// Keeps the message of a dropped receive that can no longer be cancelled.
    pub(super) fn keep_dropped(&mut self, wanted: Match, op: PendingOp) {
        // After this, either its completion or the endpoint says which message it matched.
        self.dispatch(usize::MAX);
        if let Some(recv) = DroppedRecv::new(wanted, op, || either!(self.endpoint(), outstanding()))
        {
            let serial = recv.op.serial;
            let at = self.dropped_recvs.partition_point(|other| other.op.serial < serial);
            self.dropped_recvs.insert(at, recv);
        }
        self.offer_dropped();
    }

    /// Cancels the oldest unmatched receive that matches the message of a dropped one. Its future
    /// then posts again, and so gets the message.
    fn offer_dropped(&mut self) {
        let matches_dropped = |wanted| self.dropped_recvs.iter().any(|recv| recv.matches(&wanted));
        let candidates =
            self.responders.iter().filter(|(_, reply)| reply.wanted.is_some_and(matches_dropped));
        let mut candidates =
            Vec::from_iter(candidates.map(|(key, reply)| (reply.serial, key as u64 + 1)));
        candidates.sort_unstable();
        _ = candidates.iter().any(|&(_, context)| either!(self.endpoint(), cancel(context)));
    }

    /// Discards the dropped receives that satisfy `should_discard`, and returns how many.
    pub(super) fn discard_dropped(
        &mut self,
        should_discard: impl Fn(&DroppedRecv) -> bool,
    ) -> usize {
        self.dropped_recvs.extract_if(.., |recv| should_discard(recv)).count()
    }

    pub(super) fn set_landed(&mut self, immediate: u64, count: u64) -> Result<(), Error> {
        either!(self.endpoint(), set_landed(immediate, count))?;
        if count == 0 {
            // A future that is dropped later must not add back the writes that are forgotten now.
            self.dispatch(usize::MAX);
            self.met.retain(|_, other| *other != immediate);
        }
        Ok(())
    }

    /// Whether a completed `landed` wait may still add its writes back to the count.
    pub(super) fn take_completed_wait(&mut self, op: &PendingOp) -> bool {
        self.met.remove(&op.serial).is_some()
    }

    /// Passes up to `most` completions to their futures, and returns how many.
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
