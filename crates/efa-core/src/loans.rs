//! What makes a raw endpoint safe: it keeps each operation's buffers until the operation is over.

use slab::Slab;

use crate::{Completion, CqEntry, Domain, Error, Iov, IovList, Payload, Refused, Source};

/// The buffers of a safe endpoint's outstanding operations.
#[derive(Debug, Default)]
pub struct Loans(Slab<(Payload, u64)>);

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
        // Raw context 0 is that of operations with no buffer.
        match post(iovs, self.0.vacant_key() + 1) {
            Ok(()) => self.0.insert((buf.into(), context)),
            Err(error) => return Err(Refused { buf, error }),
        };
        Ok(())
    }

    /// Joins a raw completion with its buffers.
    #[inline(always)]
    pub fn settle(&mut self, entry: CqEntry) -> Completion {
        let (payload, context) =
            self.0.try_remove(entry.context.wrapping_sub(1)).unwrap_or_default();
        Completion::new(entry, payload, context)
    }

    /// The raw contexts of the outstanding operations that were given `context`.
    pub fn find(&self, context: u64) -> impl Iterator<Item = usize> {
        self.0.iter().filter(move |(_, loan)| loan.1 == context).map(|(key, _)| key + 1)
    }
}
