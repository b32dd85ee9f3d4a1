//! What an endpoint's futures and its task share.

use std::sync::{Mutex, MutexGuard, PoisonError};

use slab::Slab;
use tokio::sync::{Notify, oneshot};

use super::Driven;
use crate::{Binding, Completion, Cq, Error, Match, Payload, Refused, Side, Waiter};

/// The most completions that the task hands out before it lets other tasks run.
const TURN: usize = 256;

#[derive(Debug)]
pub(super) struct Hub<E: Driven> {
    state: Mutex<State<E>>,
    /// For futures that have found a queue full.
    room: Notify,
    waiter: Waiter,
}

#[derive(Debug)]
pub(super) struct State<E: Driven> {
    cq: Cq<E>,
    binding: Binding,
    /// By context, less one.
    replies: Slab<oneshot::Sender<Completion>>,
    /// Receives that had matched a message when their futures were dropped, oldest first.
    pub(super) orphans: Vec<(Match, Ticket)>,
    is_stopped: bool,
}

/// An operation that has been posted.
#[derive(Debug)]
pub(super) struct Ticket {
    /// It is the operation's own only while `reply` is empty.
    pub(super) context: u64,
    pub(super) reply: oneshot::Receiver<Completion>,
}

impl Ticket {
    pub(super) async fn completion(&mut self) -> Completion {
        (&mut self.reply).await.unwrap_or_else(|_| Completion::refused(Payload::None, stopped()))
    }
}

fn stopped() -> Error {
    Error::invalid("the runtime that drove this endpoint has shut down")
}

impl<E: Driven> Hub<E> {
    pub(super) fn construct(endpoint: E, waiter: Waiter) -> Self {
        let mut cq = Cq::open_with(&waiter);
        let binding = cq.bind(endpoint, Side::Both);
        let (replies, orphans) = Default::default();
        let state = Mutex::new(State { cq, binding, replies, orphans, is_stopped: false });
        Self { state, room: Notify::new(), waiter }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State<E>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Posts an operation as soon as there is room for it.
    pub(super) async fn post<B: Into<Payload>>(
        &self,
        mut buf: B,
        mut post: impl FnMut(&mut E, B, u64) -> Result<(), Refused<B>>,
    ) -> Result<Ticket, Completion> {
        loop {
            let room = self.room.notified();
            let posted = self.lock().post(buf, &mut post);
            match posted {
                Ok(ticket) => return Ok(ticket),
                Err(Refused { buf: back, error: Error::Again }) => buf = back,
                Err(Refused { buf, error }) => return Err(Completion::refused(buf.into(), error)),
            }
            room.await;
        }
    }

    /// Drives the endpoint once. Returns whether the task may now sleep.
    pub(super) fn turn(&self) -> bool {
        let mut state = self.lock();
        let may_sleep = state.hand_out(TURN) == 0 && state.cq.prepare_to_sleep();
        drop(state);
        self.room.notify_waiters();
        may_sleep
    }

    /// Fails every future. Their buffers stay with the endpoint, whose device may still use them.
    pub(super) fn stop(&self) {
        let mut state = self.lock();
        state.is_stopped = true;
        state.replies.clear();
        drop(state);
        self.room.notify_waiters();
    }
}

impl<E: Driven> Drop for Hub<E> {
    /// So that the task ends.
    fn drop(&mut self) {
        self.waiter.wake();
    }
}

impl<E: Driven> State<E> {
    pub(super) fn endpoint(&mut self) -> &mut E {
        self.cq.endpoint(self.binding).expect("it is never unbound")
    }

    fn post<B>(
        &mut self,
        buf: B,
        post: impl FnOnce(&mut E, B, u64) -> Result<(), Refused<B>>,
    ) -> Result<Ticket, Refused<B>> {
        if self.is_stopped {
            return Err(Refused { buf, error: stopped() });
        }
        let context = self.replies.vacant_key() as u64 + 1;
        post(self.endpoint(), buf, context)?;
        let (sender, reply) = oneshot::channel();
        self.replies.insert(sender);
        Ok(Ticket { context, reply })
    }

    /// Gives up to `most` completions to their futures, and returns how many there were.
    fn hand_out(&mut self, most: usize) -> usize {
        let completions = std::iter::from_fn(|| self.cq.poll()).take(most);
        let deliver = |done: Completion| {
            match self.replies.try_remove((done.context as usize).wrapping_sub(1)) {
                Some(reply) => _ = reply.send(done),
                None => _ = done.result.inspect_err(|error| tracing::warn!("{error}")),
            };
        };
        completions.map(deliver).fold(0, |count, ()| count + 1)
    }
}
