//! What makes a raw endpoint safe: it keeps each operation's buffers until the operation is over.

use std::ops::ControlFlow;

use slab::Slab;

use crate::{
    Buf, Completion, CqEntry, CqSource, Desc, Domain, Error, Flags, Iov, IovList, Payload, Refused,
    Side, Source,
};

/// The buffers of a safe endpoint's outstanding operations.
#[derive(Debug, Default)]
#[doc(hidden)]
pub struct Loans(Slab<Loan>);

#[derive(Debug, Default)]
struct Loan {
    payload: Payload,
    context: u64,
    /// It is a multi-receive, whose bytes may be read only where a completion says.
    is_multi: bool,
}

impl Loans {
    /// Calls `post` with the ranges of `buf` and a raw context, and keeps `buf` if it succeeds.
    ///
    /// # Safety
    /// `post` writes the ranges only if `B` is a [`Destination`](crate::Destination). If it fails,
    /// nothing uses them afterwards. If it succeeds, nothing uses them once an entry with that raw
    /// context is [settled](Self::settle) or `self` is dropped.
    #[inline(always)]
    pub unsafe fn lend<B: Source>(
        &mut self,
        domain: &Domain,
        buf: B,
        context: u64,
        post: impl FnOnce(&[Iov], usize) -> Result<(), Error>,
    ) -> Result<(), Refused<B>> {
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
        self.keep(buf, context, |key| post(iovs, key))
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
    ) -> Result<(), Refused<B>> {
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
    ) -> Result<(), Refused<B>> {
        // Raw context 0 is that of operations with no buffer.
        match post(self.0.vacant_key() + 1) {
            Ok(()) => self.0.insert(Loan { payload: buf.into(), context, is_multi: false }),
            Err(error) => return Err(Refused { buf, error }),
        };
        Ok(())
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
    ) -> Result<(), Refused<Buf>> {
        let key = self.0.vacant_key();
        // SAFETY: by the caller.
        unsafe { self.lend(domain, buf, context, post) }?;
        if let Payload::Buf(buf) = std::mem::take(&mut self.0[key].payload) {
            self.0[key] = Loan { payload: buf.share().into(), context, is_multi: true };
        }
        Ok(())
    }

    /// The first completion that is wanted among the raw ones that `poll` gives.
    #[inline(always)]
    pub fn next(&mut self, mut poll: impl FnMut() -> Option<CqEntry>) -> Option<Completion> {
        loop {
            if let Some(completion) = self.settle(poll()?) {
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
        raw.drain(side, max, |entry| {
            self.settle(entry).map_or(ControlFlow::Continue(()), &mut take)
        });
    }

    /// Joins a raw completion with its buffers. `None`, and they are dropped, for a
    /// [quiet](Completion::QUIET) success.
    #[inline(always)]
    pub fn settle(&mut self, entry: CqEntry) -> Option<Completion> {
        Some(self.join(entry))
            .filter(|done| done.context != Completion::QUIET || done.result.is_err())
    }

    #[inline(always)]
    fn join(&mut self, entry: CqEntry) -> Completion {
        let key = entry.context.wrapping_sub(1);
        if self.0.get(key).is_some_and(|loan| loan.is_multi) {
            return self.settle_multi(key, entry);
        }
        let Loan { payload, context, .. } = self.0.try_remove(key).unwrap_or_default();
        Completion::new(entry, payload, context)
    }

    #[inline(never)]
    fn settle_multi(&mut self, key: usize, entry: CqEntry) -> Completion {
        let Loan { payload, context, .. } = &self.0[key];
        let (context, message) = match payload {
            Payload::Shared(whole) => (*context, whole.at(entry.buf, entry.len).into()),
            _ => (*context, Payload::None),
        };
        if entry.flags.contains(Flags::MULTI_RECV) {
            self.0.remove(key);
        }
        Completion::new(entry, message, context)
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// What the operation with this raw context was given.
    pub fn context(&self, key: usize) -> Option<u64> {
        self.0.get(key.wrapping_sub(1)).map(|loan| loan.context)
    }

    /// The raw contexts of the outstanding operations that were given `context`.
    pub fn find(&self, context: u64) -> impl Iterator<Item = usize> {
        self.0.iter().filter(move |(_, loan)| loan.context == context).map(|(key, _)| key + 1)
    }
}
