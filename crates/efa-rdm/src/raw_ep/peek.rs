//! Peeking at unexpected messages, claiming them and discarding them.

use efa_core::{CqEntry, Error, Flags, Iov, Match};

use crate::RawEp;
use crate::engine::Engine;
use crate::matching::{Claim, Envelope, Pattern, Recv};
use crate::work_request::kind_flag;

/// What [`RawEp::post_peek`] does with the message that it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Peek {
    /// Leaves the message queued: `FI_PEEK`.
    Look,
    /// Reserves it for [`RawEp::post_claim`] with the same context: `FI_PEEK | FI_CLAIM`.
    Claim,
    /// Drops it: `FI_PEEK | FI_DISCARD`.
    Discard,
}

impl RawEp {
    /// Describes the message that a receive for `wanted` would take now.
    ///
    /// # Errors
    /// `wanted` names a source that is not in the address vector.
    pub fn peek(&mut self, wanted: Match) -> Result<Option<Envelope>, Error> {
        self.progress();
        self.engine.rx.peek(&mut self.engine.ep, wanted)
    }

    /// Reserves the message that a receive for `wanted` would take now.
    ///
    /// # Errors
    /// `wanted` names a source that is not in the address vector.
    pub fn claim(&mut self, wanted: Match) -> Result<Option<Claim>, Error> {
        self.progress();
        self.engine.rx.claim(&mut self.engine.ep, wanted)
    }

    /// Receives a claimed message, which uses up the claim.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the claim is used up or is another endpoint's, or for too many `iovs`.
    pub fn recv_claimed(
        &mut self,
        iovs: &[Iov],
        claim: &Claim,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        let recv = Recv::new(iovs.into(), context, flags);
        self.transmit_after(|Engine { ep, rx, .. }| rx.recv_claimed(ep, claim, recv))
    }

    /// Drops a claimed message. Its sender sees it as received.
    ///
    /// # Errors
    /// [`Error::Invalid`] if the claim is used up or is another endpoint's.
    pub fn discard(&mut self, claim: &Claim) -> Result<(), Error> {
        self.transmit_after(|Engine { ep, rx, .. }| rx.recv_claimed(ep, claim, Recv::DISCARD))
    }

    /// Drops the unexpected messages that match `wanted`, and returns how many. Their senders see
    /// them as received.
    ///
    /// # Errors
    /// `wanted` names a source that is not in the address vector.
    pub fn discard_all(&mut self, wanted: Match) -> Result<usize, Error> {
        self.progress();
        let pattern = Pattern::resolve(&mut self.engine.ep, wanted)?;
        Ok(self.transmit_after(|Engine { ep, rx, .. }| rx.discard(ep, wanted.tag, pattern)))
    }

    /// Peeks as `FI_PEEK` does: the result is a completion, which fails with [`Error::NoMessage`] if
    /// no message matches.
    ///
    /// # Errors
    /// `wanted` names a source that is not in the address vector, or a claim's `context` is 0 or in use.
    pub fn post_peek(&mut self, wanted: Match, action: Peek, context: usize) -> Result<(), Error> {
        if action == Peek::Claim && (context == 0 || self.claims.contains_key(&context)) {
            return Err(Error::invalid("a claim needs a context that no other claim has"));
        }
        let found = match action {
            Peek::Look => self.peek(wanted)?,
            Peek::Claim | Peek::Discard => self.claim(wanted)?.map(|claim| {
                let envelope = claim.envelope;
                match action {
                    Peek::Claim => _ = self.claims.insert(context, claim),
                    _ => _ = self.discard(&claim),
                }
                envelope
            }),
        };
        let missed =
            || CqEntry::new(context, Flags::RECV | kind_flag(wanted.tag)).failed(Error::NoMessage);
        self.engine.ep.completions.push_rx(found.map_or_else(missed, |found| found.entry(context)));
        self.engine.wake_waiters(&mut self.port);
        Ok(())
    }

    /// Receives the message that was claimed with `context`, as `FI_CLAIM` does. Without `iovs`, drops it.
    ///
    /// # Errors
    /// [`Error::Invalid`] if no message was claimed with `context`, or for too many `iovs`.
    pub fn post_claim(
        &mut self,
        iovs: Option<&[Iov]>,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        let unknown = || Error::invalid("no message was claimed with this context");
        let (claim, Engine { ep, rx, .. }) =
            (self.claims.get(&context).ok_or_else(unknown)?, &mut self.engine);
        rx.recv_claimed(
            ep,
            claim,
            iovs.map_or(Recv::DISCARD, |iovs| Recv::new(iovs.into(), context, flags)),
        )?;
        if iovs.is_none() && flags.contains(Flags::COMPLETION) {
            ep.completions.push_rx(claim.envelope.entry(context));
        }
        self.claims.remove(&context);
        self.engine.transmit(&mut self.port);
        Ok(())
    }
}
