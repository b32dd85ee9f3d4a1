//! Looking at unexpected messages, and setting them aside.

use efa_core::{CqEntry, Error, Flags, Iov, Match};

use super::RawEp;
use crate::msg::{Claim, Envelope, kind_flag};
use crate::recv::Recv;

/// What [`RawEp::post_peek`] does with the message that it finds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[doc(hidden)]
pub enum Peek {
    /// Leaves it.
    Look,
    /// Sets it aside for [`RawEp::post_claim`] with the same context.
    Claim,
    /// Drops it.
    Discard,
}

impl RawEp {
    /// Describes the message that a receive would take now.
    pub fn peek(&mut self, wanted: Match) -> Result<Option<Envelope>, Error> {
        self.progress();
        self.engine.peek(wanted)
    }

    /// Sets aside the message that a receive would take now.
    pub fn claim(&mut self, wanted: Match) -> Result<Option<Claim>, Error> {
        self.progress();
        self.engine.claim(wanted)
    }

    /// Receives a claimed message, which uses up the claim if it succeeds.
    pub fn recv_claimed(
        &mut self,
        iovs: &[Iov],
        claim: &Claim,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        self.engine.recv_claimed(&mut self.port, claim, Recv::new(iovs.into(), context, flags))
    }

    /// Drops a claimed message. Its sender sees it as received.
    pub fn discard(&mut self, claim: &Claim) -> Result<(), Error> {
        self.engine.recv_claimed(&mut self.port, claim, Recv::DISCARD)
    }

    /// Drops the messages that have arrived and that such a receive would take, and returns how
    /// many. Their senders see them as received.
    pub fn discard_all(&mut self, wanted: Match) -> Result<usize, Error> {
        self.progress();
        self.engine.discard_all(&mut self.port, wanted)
    }

    /// `FI_PEEK`: the answer is a completion, which fails with [`Error::NoMessage`] for none.
    #[doc(hidden)]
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
        self.engine.completions.push_rx(found.map_or_else(missed, |found| found.entry(context)));
        self.engine.wake_waiters(&mut self.port);
        Ok(())
    }

    /// `FI_CLAIM`: receives the message that was claimed with `context`, or without `iovs` drops it.
    #[doc(hidden)]
    pub fn post_claim(
        &mut self,
        iovs: Option<&[Iov]>,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        let unknown = || Error::invalid("no message was claimed with this context");
        let claim = self.claims.get(&context).ok_or_else(unknown)?;
        let recv = iovs.map_or(Recv::DISCARD, |iovs| Recv::new(iovs.into(), context, flags));
        self.engine.recv_claimed(&mut self.port, claim, recv)?;
        if iovs.is_none() && flags.contains(Flags::COMPLETION) {
            self.engine.completions.push_rx(claim.envelope.entry(context));
        }
        self.claims.remove(&context);
        self.engine.wake_waiters(&mut self.port);
        Ok(())
    }
}
