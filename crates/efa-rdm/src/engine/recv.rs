//! The caller's receives, peeks and cancellations.

use efa_core::{CqEntry, Error, Flags, Iov};
use efa_device::Port;

use super::{Engine, check_count};
use crate::matcher::Pattern;
use crate::msg::{Claim, Envelope, Match};
use crate::pool::Id;
use crate::recv::{Parked, Recv};
use crate::rxe::Rxe;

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
            self.recv_unexpected(port, rxe, Recv::new(iovs, context, flags));
        } else if self.posted() < self.settings.rx_size {
            let parked = match *iovs {
                [only] => Parked::One([only]),
                _ => Parked::Many(self.iov_lists.insert(iovs.into())),
            };
            self.matcher(wanted.tag).add_posted(pattern, Recv::new(parked, context, flags));
        } else {
            return Err(Error::Again);
        }
        Ok(())
    }

    #[inline(never)]
    fn recv_unexpected(&mut self, port: &mut Port, rxe: Id<Rxe>, recv: Recv<&[Iov]>) {
        self.attach(rxe, recv.with(recv.iovs.into()));
        self.transmit(port);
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
            matcher.cancel(|recv| recv.context == context).zip(Some(kind))
        });
        let Some((recv, kind)) = cancelled else { return false };
        recv.unpark(&mut self.iov_lists);
        self.completions.push_rx(CqEntry::new(context, Flags::RECV | kind).failed(Error::Canceled));
        true
    }
}
