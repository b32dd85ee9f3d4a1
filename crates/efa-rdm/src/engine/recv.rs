//! The caller's receives, peeks and cancellations.

use efa_core::{CqEntry, Error, Flags, Iov};
use efa_device::Port;

use super::{Engine, check_count};
use crate::matcher::Pattern;
use crate::msg::{Claim, Envelope, Match};
use crate::pool::Id;
use crate::rxe::{Recv, Rxe};

impl Engine {
    #[inline(always)]
    pub(crate) fn recv(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        wanted: Match,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        check_count(iovs)?;
        let pattern = self.pattern(wanted)?;
        if let Some(rxe) = self.matcher(wanted.tag).take_unexpected(pattern) {
            self.attach(rxe, Recv::new(iovs, context, flags));
            self.transmit(port);
        } else if self.posted() < self.settings.rx_size {
            self.matcher(wanted.tag).add_posted(pattern, Recv::new(iovs, context, flags));
        } else {
            return Err(Error::Again);
        }
        Ok(())
    }

    #[inline(always)]
    fn pattern(&mut self, wanted: Match) -> Result<Pattern, Error> {
        let source = match wanted.from {
            Some(peer) => Some(self.peers.resolve(peer)?.0),
            None => None,
        };
        Ok(Pattern { tag: wanted.tag.unwrap_or(0), ignore: wanted.ignore, source })
    }

    pub(crate) fn peek(&mut self, wanted: Match) -> Result<Option<Envelope>, Error> {
        let pattern = self.pattern(wanted)?;
        Ok(self.matcher(wanted.tag).peek_unexpected(pattern).and_then(|rxe| self.envelope(rxe)))
    }

    pub(crate) fn claim(&mut self, wanted: Match) -> Result<Option<Claim>, Error> {
        let pattern = self.pattern(wanted)?;
        let Some(rxe) = self.matcher(wanted.tag).take_unexpected(pattern) else { return Ok(None) };
        let ticket = self.rng.u64(..);
        self.rxes.get_mut(rxe).into_iter().for_each(|rxe| rxe.ticket = Some(ticket));
        Ok(self.envelope(rxe).map(|envelope| Claim { envelope, rxe, ticket }))
    }

    fn envelope(&mut self, id: Id<Rxe>) -> Option<Envelope> {
        self.rxes.get_mut(id).map(|rxe| rxe.envelope(self.peers.fi_addr(rxe.peer)))
    }

    pub(crate) fn recv_claimed(
        &mut self,
        port: &mut Port,
        claim: &Claim,
        recv: Recv,
    ) -> Result<(), Error> {
        check_count(&recv.iovs)?;
        let rxe = self.rxes.get_mut(claim.rxe);
        rxe.and_then(|rxe| rxe.ticket.take_if(|ticket| *ticket == claim.ticket))
            .ok_or_else(|| Error::invalid("the claim is used up, or is another endpoint's"))?;
        self.attach(claim.rxe, recv);
        self.transmit(port);
        Ok(())
    }

    /// Fails the receive with this context, if no message has matched it.
    pub(crate) fn cancel(&mut self, context: usize) -> bool {
        let mut kinds = self.matchers.iter_mut().zip([Flags::MSG, Flags::TAGGED]);
        let cancelled = kinds.find_map(|(matcher, kind)| {
            matcher.cancel(|recv| recv.context == context).map(|_| kind)
        });
        let Some(kind) = cancelled else { return false };
        self.completions.push_rx(CqEntry::new(context, Flags::RECV | kind).failed(Error::Canceled));
        true
    }
}
