//! What an endpoint's futures and its task share.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard, PoisonError};

use slab::Slab;
use tokio::sync::{Notify, oneshot};

use super::Driven;
use super::orphan::Orphan;
use crate::{Binding, Buf, Completion, Cq, Error, Flags, Match, Payload, PostFailed, Side, Waiter};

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
    replies: Slab<Reply>,
    /// Receives that had matched a message when their futures were dropped, by serial.
    orphans: Vec<Orphan>,
    /// By serial: the immediates of the expectations that are met, and whose futures have not seen it.
    met: BTreeMap<u64, u64>,
    /// How many operations were ever posted.
    posted: u64,
    is_stopped: bool,
}

/// Where an operation's completion goes.
#[derive(Debug)]
struct Reply {
    sender: oneshot::Sender<Completion>,
    serial: u64,
    /// If it is a receive.
    wanted: Option<Match>,
}

/// An operation that has been posted.
#[derive(Debug)]
pub(super) struct Ticket {
    /// It is the operation's own only while `reply` is empty.
    pub(super) context: u64,
    /// Of two equal receives, the one with the lower has the earlier message. None is used twice.
    serial: u64,
    pub(super) reply: oneshot::Receiver<Completion>,
}

impl Ticket {
    pub(super) async fn completion(&mut self) -> Completion {
        (&mut self.reply).await.unwrap_or_else(|_| Completion::not_posted(Payload::None, stopped()))
    }
}

fn stopped() -> Error {
    Error::invalid("the runtime that drove this endpoint has shut down")
}

impl<E: Driven> Hub<E> {
    pub(super) fn construct(endpoint: E, waiter: Waiter) -> Self {
        let mut cq = Cq::open_with(&waiter);
        let binding = cq.bind(endpoint, Side::Both);
        let (replies, orphans, met) = Default::default();
        let state = State { cq, binding, replies, orphans, met, posted: 0, is_stopped: false };
        Self { state: Mutex::new(state), room: Notify::new(), waiter }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State<E>> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Makes the task take another turn.
    pub(super) fn wake(&self) {
        self.waiter.wake();
    }

    /// Calls `post` until it finds room.
    pub(super) async fn post<B: Into<Payload>, T>(
        &self,
        mut buf: B,
        mut post: impl FnMut(&mut State<E>, B) -> Result<T, PostFailed<B>>,
    ) -> Result<T, Completion> {
        loop {
            let room = self.room.notified();
            let posted = post(&mut self.lock(), buf);
            match posted {
                Ok(posted) => return Ok(posted),
                Err(PostFailed { buf: back, error: Error::Again }) => buf = back,
                Err(PostFailed { buf, error }) => {
                    return Err(Completion::not_posted(buf.into(), error));
                }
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
    ) -> Result<Ticket, PostFailed<B>> {
        if self.is_stopped {
            return Err(PostFailed { buf, error: stopped() });
        }
        let context = self.replies.vacant_key() as u64 + 1;
        post(self.endpoint(), buf, context)?;
        let (sender, reply) = oneshot::channel();
        self.posted += 1;
        self.replies.insert(Reply { sender, serial: self.posted, wanted: None });
        Ok(Ticket { context, serial: self.posted, reply })
    }

    /// Posts a receive, or adopts the oldest orphan that it takes, in which case `buf` comes back.
    pub(super) fn recv(
        &mut self,
        buf: Buf,
        wanted: Match,
    ) -> Result<(Ticket, Option<Buf>), PostFailed<Buf>> {
        if let Some(at) = self.orphans.iter().position(|orphan| orphan.is_for(&wanted)) {
            let adopted = self.orphans.remove(at);
            // It may have been woken for another.
            self.offer_orphans();
            return Ok((adopted.ticket, Some(buf)));
        }
        let ticket = self.post(buf, |ep, buf, context| ep.recv(buf, wanted, context))?;
        self.replies[ticket.context as usize - 1].wanted = Some(wanted);
        Ok((ticket, None))
    }

    /// Keeps the message of a receive that is past cancelling.
    pub(super) fn orphan(&mut self, wanted: Match, ticket: Ticket) {
        // Its completion, or else the endpoint, then says which message it has.
        self.hand_out(usize::MAX);
        if let Some(orphan) = Orphan::new(wanted, ticket, || self.endpoint().messages()) {
            let serial = orphan.ticket.serial;
            let at = self.orphans.partition_point(|other| other.ticket.serial < serial);
            self.orphans.insert(at, orphan);
        }
        self.offer_orphans();
    }

    /// Cancels the oldest receive that takes an orphan and has no message yet. That makes its
    /// future start again, and so adopt one.
    fn offer_orphans(&mut self) {
        let takes_one = |wanted| self.orphans.iter().any(|orphan| orphan.is_for(&wanted));
        let takers = self.replies.iter().filter(|(_, reply)| reply.wanted.is_some_and(takes_one));
        let mut takers = Vec::from_iter(takers.map(|(key, reply)| (reply.serial, key as u64 + 1)));
        takers.sort_unstable();
        _ = takers.iter().any(|&(_, context)| self.endpoint().cancel(context));
    }

    /// Returns how many there were.
    pub(super) fn discard_orphans(&mut self, is_one: impl Fn(&Orphan) -> bool) -> usize {
        self.orphans.extract_if(.., |orphan| is_one(orphan)).count()
    }

    pub(super) fn set_landed(&mut self, immediate: u64, count: u64) -> Result<(), Error> {
        self.endpoint().set_landed(immediate, count)?;
        if count == 0 {
            // A future that is dropped later must not give back what is forgotten now.
            self.hand_out(usize::MAX);
            self.met.retain(|_, other| *other != immediate);
        }
        Ok(())
    }

    /// Whether the writes that an expectation has used up are still its to give back.
    pub(super) fn take_met(&mut self, ticket: &Ticket) -> bool {
        self.met.remove(&ticket.serial).is_some()
    }

    /// Gives up to `most` completions to their futures, and returns how many there were.
    fn hand_out(&mut self, most: usize) -> usize {
        (0..most).map_while(|_| self.cq.poll().map(|done| self.deliver(done))).count()
    }

    fn deliver(&mut self, done: Completion) {
        let met = done.data.filter(|_| done.flags.contains(Flags::REMOTE_WRITE));
        let met = met.filter(|_| done.result.is_ok());
        let unheard = match self.replies.try_remove((done.context as usize).wrapping_sub(1)) {
            Some(Reply { sender, serial, .. }) => match sender.send(done) {
                Ok(()) => return self.met.extend(met.map(|immediate| (serial, immediate))),
                Err(done) => done,
            },
            None => done,
        };
        match unheard.result {
            Ok(()) | Err(Error::Canceled) => {}
            Err(error) => tracing::warn!("an operation that nobody awaits has failed: {error}"),
        }
    }
}
