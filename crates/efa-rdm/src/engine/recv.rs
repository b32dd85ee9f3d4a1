//! The caller's receives, peeks and cancellations.

use std::hint::cold_path;

use efa_core::{CqEntry, Error, Flags, Iov, Match};
use efa_device::internal::Port;

use super::{Engine, check_count};
use crate::matcher::{Label, Pattern};
use crate::msg::{Claim, Envelope};
use crate::multi_recv::{MultiId, MultiRecv};
use crate::peer::{PeerId, State};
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
        let &[only] = iovs else { return self.recv_any(port, iovs, &{ wanted }, context, flags) };
        if self.recv_at_once(only, wanted, context, flags).is_none() {
            cold_path();
            return self.recv_any(port, &[only], &{ wanted }, context, flags);
        }
        Ok(())
    }

    /// The usual receive: of one range, while no message is waiting. With `None` nothing has changed.
    #[inline(always)]
    fn recv_at_once(
        &mut self,
        iov: Iov,
        wanted: Match,
        context: usize,
        flags: Flags,
    ) -> Option<()> {
        let source = match wanted.from {
            Some(peer) => Some(self.peers.cached(peer)?.0),
            None => None,
        };
        let is_usual = !flags.contains(Flags::MULTI_RECV) && self.posted() < self.settings.rx_size;
        let matcher = Some(self.matcher(wanted.tag)).filter(|it| is_usual && it.is_ready())?;
        let pattern = Pattern { tag: wanted.tag.unwrap_or(0), ignore: wanted.ignore, source };
        matcher.add_posted(pattern, Recv::new(Parked::One([iov]), context, flags));
        Some(())
    }

    #[inline(never)]
    fn recv_any(
        &mut self,
        port: &mut Port,
        iovs: &[Iov],
        &wanted: &Match,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        check_count(iovs)?;
        let pattern = self.pattern(wanted)?;
        if flags.contains(Flags::MULTI_RECV) {
            self.recv_multi(port, wanted.tag, pattern, Recv::new(iovs, context, flags))?;
        } else if let Some(rxe) = self.matcher(wanted.tag).take_unexpected(pattern) {
            self.recv_unexpected(port, rxe, Recv::new(iovs, context, flags));
            return Ok(());
        } else if self.posted() < self.settings.rx_size {
            let parked = match *iovs {
                [only] => Parked::One([only]),
                _ => Parked::Many(self.iov_lists.insert(iovs.into())),
            };
            self.matcher(wanted.tag).add_posted(pattern, Recv::new(parked, context, flags));
        } else {
            return Err(self.again());
        }
        if let Some(source) =
            pattern.source.map(PeerId).filter(|&id| !self.peers[id].state.is_open())
        {
            self.check_source(port, source);
        }
        Ok(())
    }

    /// A receive now waits for a peer that has failed, or has fallen silent.
    #[cold]
    fn check_source(&mut self, port: &mut Port, id: PeerId) {
        match &self.peers[id].state {
            State::Gone { error, is_drained: true } | State::Banned { error, .. } => {
                self.fail_directed_receives(id, &error.clone());
            }
            _ => self.resync_again(id),
        }
        self.transmit(port);
    }

    /// Fails the receives that only this peer's messages could match.
    pub(super) fn fail_directed_receives(&mut self, id: PeerId, error: &Error) {
        for (matcher, kind) in [Flags::MSG, Flags::TAGGED].into_iter().enumerate() {
            for recv in self.matchers[matcher].take_directed(id.0) {
                self.end_unmatched(recv, kind, error.clone());
            }
        }
    }

    fn recv_unexpected(&mut self, port: &mut Port, rxe: Id<Rxe>, recv: Recv<&[Iov]>) {
        if self.recv_whole(rxe, recv).is_none() {
            self.attach(rxe, recv.with(recv.iovs.into()));
        }
        self.transmit(port);
    }

    /// The usual unexpected message: all of it is here, and its sender waits for nothing. With
    /// `None` nothing has changed.
    #[inline(always)]
    fn recv_whole(&mut self, id: Id<Rxe>, recv: Recv<&[Iov]>) -> Option<()> {
        let rxe = self.rxes.get_mut(id)?;
        (!rxe.needs_peer() && !rxe.wants_receipt && rxe.error.is_none()).then_some(())?;
        let message = rxe.envelope(self.peers.fi_addr(rxe.peer));
        let is_stored = rxe.store_held(recv.iovs, &mut self.pkes);
        let key = (rxe.peer, rxe.msg_id);
        self.forget_begun(id, key);
        self.rxes.discard(id);
        if is_stored {
            recv.complete(message, Flags::empty(), &mut self.completions);
        } else {
            recv.fail(message, Flags::empty(), 0, Error::Copy, &mut self.completions);
        }
        Some(())
    }

    #[inline(never)]
    fn recv_multi(
        &mut self,
        port: &mut Port,
        tag: Option<u64>,
        pattern: Pattern,
        mut recv: Recv<&[Iov]>,
    ) -> Result<(), Error> {
        let (None, &[iov]) = (tag, recv.iovs) else {
            return Err(Error::invalid("a multi-receive is untagged, and has one range"));
        };
        if self.posted() >= self.settings.rx_size {
            return Err(self.again());
        }
        let index = self.multi_recvs.insert(MultiRecv::construct(iov));
        recv.multi = Some(MultiId::new(index));
        let mut is_full = false;
        while !is_full && let Some(id) = self.matchers[0].take_unexpected(pattern) {
            let (multi, len) =
                (&mut self.multi_recvs[index], self.rxes.get_mut(id).map_or(0, |rxe| rxe.flow.len));
            let place = multi.carve(len, self.min_multi_recv);
            is_full = multi.is_full();
            self.attach(id, recv.with(place));
        }
        if !is_full {
            self.matchers[0].add_posted(pattern, recv.with(Parked::Multi));
        }
        self.transmit(port);
        Ok(())
    }

    /// The receive, or the part of a multi-receive, for a message of `len` bytes that has come.
    pub(super) fn match_posted(
        &mut self,
        tag: Option<u64>,
        label: Label,
        len: usize,
    ) -> Option<Recv> {
        let mut part = None;
        let taken = self.matchers[usize::from(tag.is_some())].take_posted_if(label, |recv| {
            let Some(id) = recv.multi else { return Some(*recv) };
            let multi = &mut self.multi_recvs[id.index()];
            part = Some(recv.with(multi.carve(len, self.min_multi_recv)));
            multi.is_full().then_some(*recv)
        });
        part.or_else(|| Some(taken?.unpark(&mut self.iov_lists)))
    }

    /// Reports how a message has ended.
    pub(super) fn finish_recv(&mut self, recv: &Recv, message: Envelope, error: Option<Error>) {
        let over = recv.multi.and_then(|id| {
            self.multi_recvs[id.index()].unfinished -= 1;
            self.take_if_over(id)
        });
        let is_last = over.as_ref().is_some_and(|multi| multi.failure.is_none());
        let flags = if is_last { Flags::MULTI_RECV } else { Flags::empty() };
        match error {
            _ if recv.is_discard() => {}
            Some(error) => recv.fail(message, flags, 0, error, &mut self.completions),
            None => recv.complete(message, flags, &mut self.completions),
        }
        if let Some(error) = over.and_then(|multi| multi.failure) {
            self.note_unmatched(recv.context, Flags::MSG | Flags::MULTI_RECV, error);
        }
    }

    fn take_if_over(&mut self, id: MultiId) -> Option<MultiRecv> {
        self.multi_recvs[id.index()].is_over().then(|| self.multi_recvs.remove(id.index()))
    }

    #[inline(always)]
    pub(super) fn pattern(&mut self, wanted: Match) -> Result<Pattern, Error> {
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

    /// Fails a receive that no message has matched, if `name_of` its context is `name`. Each call
    /// on one endpoint has the same `name_of`.
    pub(crate) fn cancel(&mut self, name: u64, name_of: impl Fn(usize) -> u64) -> bool {
        let mut kinds = self.matchers.iter_mut().zip([Flags::MSG, Flags::TAGGED]);
        let cancelled = kinds.find_map(|(matcher, kind)| {
            matcher.cancel(name, |recv| name_of(recv.context)).zip(Some(kind))
        });
        cancelled.map(|(recv, kind)| self.end_unmatched(recv, kind, Error::Canceled)).is_some()
    }

    /// Fails a receive that has left the matcher. A multi-receive fails after its messages have ended.
    fn end_unmatched(&mut self, recv: Recv<Parked>, kind: Flags, error: Error) {
        recv.unpark(&mut self.iov_lists);
        let Some(id) = recv.multi else { return self.note_unmatched(recv.context, kind, error) };
        self.multi_recvs[id.index()].failure = Some(error.clone());
        if self.take_if_over(id).is_some() {
            self.note_unmatched(recv.context, kind | Flags::MULTI_RECV, error);
        }
    }

    fn note_unmatched(&mut self, context: usize, flags: Flags, error: Error) {
        let entry = CqEntry::new(context, Flags::RECV | flags);
        self.completions.finish_rx(entry.failed(error), true);
    }
}
