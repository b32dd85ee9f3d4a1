//! The operations of an [`AsyncEp`]. [`Driven`] is the wrapped endpoint: an [`Ep`] or a [`Rails`].
//! A *dropped receive* had matched a message when its future was dropped, and the next matching
//! `recv` takes that message over.

use std::mem::take;

use super::cancel_guard::{self, Awaited};
use super::{AsyncEp, Driven, Room};
use crate::validate;
use crate::{
    Completion, Destination, Ep, Error, FiAddr, Flags, Layout, Match, Msg, Payload, PostFailed,
    RailAddr, RailDesc, Rails, RmaIov, Source,
};

impl<E: Driven> AsyncEp<E> {
    async fn run<B: Into<Payload>>(
        &self,
        buf: B,
        msg: Msg,
        checked: Result<(), Error>,
        mut post: impl FnMut(&mut E, B, u64) -> Result<(), PostFailed<B>>,
    ) -> Completion {
        if let Err(error) = checked {
            return Completion::not_posted(buf.into(), error);
        } else if msg.flags.contains(Flags::QUIET) {
            let why = "a future ends with its completion, so its operation cannot be quiet";
            return Completion::not_posted(buf.into(), Error::invalid(why));
        }
        let mut op = match self.0.post(buf, |state, buf| state.post(buf, &mut post)).await {
            Ok(op) => op,
            Err(failed) => return failed,
        };
        // The progress task rings the doorbell: the next post may await this one, or never come.
        if msg.flags.contains(Flags::MORE) {
            self.0.wake();
        }
        op.completion().await
    }

    /// Sends `buf` as one message.
    pub async fn send<B: Source>(&self, buf: B, msg: Msg) -> Completion {
        let checked = validate::check_send(&msg);
        self.run(buf, msg, checked, |ep, buf, id| either!(ep, send(buf, msg, id))).await
    }

    /// Receives one message into `buf`, which is a [`Buf`](crate::Buf) or a [`PartMut`](crate::PartMut).
    ///
    /// Dropping the future cancels the receive. A message that has already matched goes to another
    /// matching receive, posted earlier or later, so this can be an arm of `select!`.
    pub async fn recv(&self, buf: impl Into<Room>, wanted: Match) -> Completion {
        let mut buf = buf.into();
        if let Err(error) = validate::check_match(&wanted) {
            return Completion::not_posted(buf.into(), error);
        }
        loop {
            let (op, unposted_buf) =
                match self.0.post(buf, |state, buf| state.recv(buf, wanted)).await {
                    Ok(posted) => posted,
                    Err(failed) => return failed,
                };
            let mut done = cancel_guard::completion(&self.0, op, Awaited::Message(wanted)).await;
            if let Some(unposted_buf) = unposted_buf {
                done = unposted_buf.fill_from(done);
            }
            // Post again: to take over a dropped receive, or to fail if the peer was removed.
            let is_canceled = matches!(done.result, Err(Error::Canceled));
            match is_canceled.then(|| Room::take(&mut done.payload)).flatten() {
                Some(back) => buf = back,
                None => return done,
            }
        }
    }

    /// Drops the unexpected messages that match `wanted`, including those of dropped receives, and
    /// returns how many. Their senders see them as received.
    ///
    /// # Errors
    /// `wanted` names an unknown peer, or ignores tag bits without a tag.
    pub fn discard_all(&self, wanted: Match) -> Result<usize, Error> {
        validate::check_match(&wanted)?;
        let mut state = self.0.lock();
        let count = either!(state.endpoint(), discard_all(wanted))?;
        Ok(count + state.discard_dropped(|recv| recv.matches(&wanted)))
    }

    /// Waits until `count` writes with `immediate` have arrived, earlier ones included, and
    /// subtracts them from the count. A future that is dropped subtracts none.
    ///
    /// # Errors
    /// The runtime has shut down.
    pub async fn landed(&self, immediate: u64, count: u64) -> Result<(), Error> {
        let expect = |ep: &mut E, buf, context| {
            either!(ep, expect(immediate, count, context))
                .map_err(|error| PostFailed { buf, error })
        };
        let awaited = Awaited::Writes { immediate, count };
        match self.0.post((), |state, ()| state.post((), expect)).await {
            Ok(op) => cancel_guard::completion(&self.0, op, awaited).await.result,
            Err(failed) => failed.result,
        }
    }

    /// Sets how many writes with `immediate` have landed. Pass zero on giving up waiting for them:
    /// a rail group then also ignores those still in flight, as in [`Rails::set_landed`].
    ///
    /// # Errors
    /// None at present: an `AsyncEp` always counts immediates.
    pub fn set_landed(&self, immediate: u64, count: u64) -> Result<(), Error> {
        self.0.lock().set_landed(immediate, count).map(|()| self.0.wake())
    }
}

impl AsyncEp<Ep> {
    /// Writes `buf` to a peer's memory, as [`Ep::write`] does.
    pub async fn write<B: Source>(&self, buf: B, to: RmaIov, msg: Msg) -> Completion {
        let checked = validate::check_write(&msg, Flags::INJECT);
        self.run(buf, msg, checked, |ep, buf, context| ep.write(buf, to, msg, context)).await
    }

    /// Reads a peer's memory into `buf`, as [`Ep::read`] does.
    pub async fn read<B: Destination>(&self, buf: B, from: RmaIov, msg: Msg) -> Completion {
        let checked = validate::check_read(&msg);
        self.run(buf, msg, checked, |ep, buf, context| ep.read(buf, from, msg, context)).await
    }
}

impl AsyncEp<Rails> {
    /// Inserts a peer group, and returns its number.
    ///
    /// # Errors
    /// The causes are those of [`Rails::insert`].
    pub fn insert(&self, addr: &RailAddr) -> Result<FiAddr, Error> {
        self.0.lock().endpoint().insert(addr)
    }

    /// Removes a peer group, and the messages from it that dropped receives hold.
    ///
    /// # Errors
    /// The peer is unknown, or transfers to it are outstanding.
    pub fn remove(&self, peer: FiAddr) -> Result<(), Error> {
        let mut state = self.0.lock();
        state.endpoint().remove(peer)?;
        state.discard_dropped(|recv| recv.is_from(peer));
        Ok(())
    }

    /// Writes segments of `buf` to a peer's region, as [`Rails::write`] does.
    pub async fn write<B: Source>(&self, buf: B, to: (&RailDesc, Layout), msg: Msg) -> Completion {
        // A rail group never returns `Again`, so the closure runs once.
        let (to, mut layout) = to;
        self.run(buf, msg, Ok(()), |rails, buf, id| {
            rails.write(buf, (to, take(&mut layout)), msg, id)
        })
        .await
    }

    /// Reads segments of a peer's region into `buf`, as [`Rails::read`] does.
    pub async fn read<B: Destination>(
        &self,
        buf: B,
        from: (&RailDesc, Layout),
        msg: Msg,
    ) -> Completion {
        let (from, mut layout) = from;
        self.run(buf, msg, Ok(()), |rails, buf, id| {
            rails.read(buf, (from, take(&mut layout)), msg, id)
        })
        .await
    }
}
