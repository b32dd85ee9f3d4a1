//! What makes a raw endpoint safe: it keeps each operation's buffers until the operation is over.

use std::mem::ManuallyDrop;
use std::ops::ControlFlow;

use crate::internal::{IovList, on_unwind};
use crate::{
    Buf, Completion, CqEntry, CqSource, Desc, Domain, Error, Flags, Iov, Payload, PostFailed, Side,
    Source,
};

/// The buffers of a safe endpoint's outstanding operations.
#[derive(Debug, Default)]
pub struct InflightBufs {
    /// Not a `Slab`, whose insert is a call that copies the loan once more.
    slots: Vec<Loan>,
    vacant: Vec<usize>,
    /// See [`guard`](Self::guard). No slot is then vacant.
    is_poisoned: bool,
}

#[derive(Debug, Default)]
struct Loan {
    payload: Payload,
    context: u64,
    state: State,
}

#[derive(Debug, Default, PartialEq)]
enum State {
    #[default]
    Vacant,
    Lent,
    /// To a multi-receive, whose bytes may be read only where a completion says.
    Multi,
    /// Until all inflight are dropped.
    Withheld,
}

impl InflightBufs {
    /// Calls `post` with the ranges of `buf` and a raw context, and keeps `buf` if it succeeds.
    ///
    /// # Safety
    /// `post` writes the ranges only if `B` is a [`Destination`](crate::Destination). If it fails,
    /// nothing uses them afterwards. If it succeeds, nothing uses them once an entry with that raw
    /// context is [settled](Self::settle) or `self` is dropped. Every other call that drives the
    /// raw endpoint is [guarded](Self::guard).
    #[inline(always)]
    pub unsafe fn lend<B: Source>(
        &mut self,
        domain: &Domain,
        buf: B,
        context: u64,
        post: impl FnOnce(&[Iov], usize) -> Result<(), Error>,
    ) -> Result<(), PostFailed<B>> {
        let (one, many): ([Iov; 1], IovList);
        // SAFETY: `buf` is owned here until the operation is over, as the caller promises.
        let iovs: &[Iov] = unsafe {
            match buf.ranges() {
                ([only], []) => {
                    one = [only.iov(domain)];
                    &one
                }
                (own, shared) => {
                    let own = own.iter().map(|buf| buf.iov(domain));
                    many = own.chain(shared.iter().map(|buf| buf.iov(domain))).collect();
                    &many
                }
            }
        };
        self.keep(
            buf,
            context,
            #[inline(always)]
            |key| post(iovs, key),
        )
    }

    /// The same for an operation on several domains. `post` gets the one range of `buf` as each of
    /// them knows it, after it has been registered with those that did not.
    ///
    /// # Safety
    /// As for [`lend`](Self::lend).
    pub unsafe fn lend_to_all<B: Source>(
        &mut self,
        domains: &[Domain],
        buf: B,
        context: u64,
        post: impl FnOnce(&[Iov], usize) -> Result<(), Error>,
    ) -> Result<(), PostFailed<B>> {
        // SAFETY: as for `lend`.
        let iov = |domain| unsafe {
            match buf.ranges() {
                ([only], []) => only.register(domain).map(|()| only.iov(domain)),
                ([], [only]) => only.register(domain).map(|()| only.iov(domain)),
                ([], []) => Ok(Iov::new(std::ptr::dangling(), 0, Desc::NONE)),
                _ => Err(Error::invalid("this operation takes one buffer")),
            }
        };
        let iovs: Result<IovList, _> = domains.iter().map(iov).collect();
        self.keep(buf, context, |key| post(&iovs?, key))
    }

    #[inline(always)]
    fn keep<B: Source>(
        &mut self,
        buf: B,
        context: u64,
        post: impl FnOnce(usize) -> Result<(), Error>,
    ) -> Result<(), PostFailed<B>> {
        let key = self.vacant_key();
        // A post that panics may have started, so that leaks the buffer.
        let buf = ManuallyDrop::new(buf);
        on_unwind(
            self,
            #[inline(always)]
            |inflight| {
                let Some(loan) = inflight.slots.get_mut(key) else {
                    return Err(PostFailed {
                        buf: ManuallyDrop::into_inner(buf),
                        error: *poisoned(),
                    });
                };
                // Raw context 0 is that of operations with no buffer.
                if let Err(error) = post(key + 1) {
                    return Err(PostFailed { buf: ManuallyDrop::into_inner(buf), error });
                }
                inflight.vacant.pop();
                (loan.context, loan.state) = (context, State::Lent);
                let payload = ManuallyDrop::into_inner(buf).into();
                // The old value is always `None`; `forget` skips the drop check on the hot path.
                std::mem::forget(std::mem::replace(&mut loan.payload, payload));
                Ok(())
            },
            move |inflight| inflight.poison(context),
        )
    }

    /// Makes a `call` that drives the raw endpoint. After a panic in it, that endpoint may report
    /// an operation whose buffers it still uses. So from then on no buffer is given back or taken.
    #[inline(always)]
    pub fn guard<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> T {
        on_unwind(self, call, |inflight| inflight.poison(0))
    }

    /// `context` is that of the operation that was being posted.
    #[cold]
    #[inline(never)]
    fn poison(&mut self, context: u64) {
        self.vacant.last().into_iter().for_each(|&key| self.slots[key].context = context);
        self.is_poisoned = true;
        self.vacant.clear();
        self.slots.iter_mut().for_each(|loan| loan.state = State::Withheld);
    }

    /// The slot that the next loan takes. If it is poisoned, there is no such slot.
    #[inline(always)]
    fn vacant_key(&mut self) -> usize {
        self.vacant.last().copied().unwrap_or_else(|| self.grow())
    }

    #[cold]
    fn grow(&mut self) -> usize {
        let key = self.slots.len();
        if !self.is_poisoned {
            self.slots.push(Loan::default());
            self.vacant.push(key);
        }
        key
    }

    /// The same for a multi-receive. Each of its completions gets the bytes of its own message, as
    /// a [`SharedBuf`](crate::SharedBuf).
    ///
    /// # Safety
    /// As for [`lend`](Self::lend), where each entry ends the use of the bytes that it names, and
    /// the one with [`Flags::MULTI_RECV`] that of all.
    pub unsafe fn lend_multi(
        &mut self,
        domain: &Domain,
        buf: Buf,
        context: u64,
        post: impl FnOnce(&[Iov], usize) -> Result<(), Error>,
    ) -> Result<(), PostFailed<Buf>> {
        let key = self.vacant_key();
        // SAFETY: by the caller.
        unsafe { self.lend(domain, buf, context, post) }?;
        if let Payload::Buf(buf) = std::mem::take(&mut self.slots[key].payload) {
            self.slots[key] = Loan { payload: buf.share().into(), context, state: State::Multi };
        }
        Ok(())
    }

    /// The first completion that is wanted among the raw ones that `poll` gives.
    #[inline(always)]
    pub fn next(&mut self, mut poll: impl FnMut() -> Option<CqEntry>) -> Option<Completion> {
        loop {
            let entry = self.guard(
                #[inline(always)]
                |_| poll(),
            )?;
            if let Some(completion) = self.settle(entry) {
                return Some(completion);
            }
        }
    }

    /// [`CqSource::drain`] for the safe endpoint around `raw`.
    #[inline(always)]
    pub fn drain(
        &mut self,
        raw: &mut impl CqSource<Completion = CqEntry>,
        side: Side,
        max: usize,
        mut take: impl FnMut(Completion) -> ControlFlow<()>,
    ) {
        self.guard(
            #[inline(always)]
            |inflight| {
                raw.drain(side, max, |entry| {
                    inflight.settle(entry).map_or(ControlFlow::Continue(()), &mut take)
                });
            },
        );
    }

    /// Joins a raw completion with its buffers. `None`, and they are dropped, for a
    /// [quiet](crate::Msg::quiet) success.
    #[inline(always)]
    pub fn settle(&mut self, mut entry: CqEntry) -> Option<Completion> {
        let key = entry.context.wrapping_sub(1);
        let (context, payload) = match self.slots.get_mut(key) {
            Some(loan @ Loan { state: State::Lent, .. }) => {
                self.vacant.push(key);
                loan.state = State::Vacant;
                (loan.context, std::mem::take(&mut loan.payload))
            }
            Some(&mut Loan { state: State::Multi, context, .. }) => {
                (context, self.cut_message(key, entry.buf, entry.len, entry.flags))
            }
            Some(&mut Loan { state: State::Withheld, context, .. }) => {
                std::hint::cold_path();
                entry.error = Some(poisoned());
                entry.flags -= Flags::QUIET;
                (context, Payload::None)
            }
            _ => (0, Payload::None),
        };
        if entry.flags.contains(Flags::QUIET) {
            return None;
        }
        Some(Completion::new(entry, payload, context))
    }

    /// One message's part of a multi-receive.
    #[inline(never)]
    fn cut_message(&mut self, key: usize, at: usize, len: usize, flags: Flags) -> Payload {
        let message = match &self.slots[key].payload {
            Payload::Shared(whole) => whole.at(at, len).into(),
            _ => Payload::None,
        };
        if flags.contains(Flags::MULTI_RECV) {
            self.slots[key] = Loan::default();
            self.vacant.push(key);
        }
        message
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.vacant.len() == self.slots.len()
    }

    /// What the operation with this raw context was given.
    pub fn context(&self, key: usize) -> Option<u64> {
        let loan = self.slots.get(key.wrapping_sub(1))?;
        (loan.state != State::Vacant).then_some(loan.context)
    }
}

#[cold]
#[inline(never)]
fn poisoned() -> Box<Error> {
    let why = "a panic has interrupted this endpoint, which keeps its buffers until it is closed";
    Box::new(Error::invalid(why))
}
