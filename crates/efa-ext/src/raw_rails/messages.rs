//! A group's messages, which use its first rail.

use super::RawRails;
use crate::{Error, Flags, Iov, Match, Msg, validate};
use efa_core::internal::IovList;

impl RawRails {
    /// [`RawEp::send`](crate::RawEp::send) on the first rail. A range that is given once for each
    /// rail, as by [`RailMr::iovs`](crate::RailMr::iovs), is sent once.
    pub fn send(
        &mut self,
        iovs: &[Iov],
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        validate::check_send(&msg.with(flags))?;
        self.check_peer(msg.to)?;
        self.rails[0].send(&on_first_rail(iovs), msg, context, flags)
    }

    /// [`RawEp::recv`](crate::RawEp::recv) on the first rail. It takes its ranges as a send does.
    pub fn recv(
        &mut self,
        iovs: &[Iov],
        wanted: Match,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        validate::check_recv(&wanted, flags)?;
        self.rails[0].recv(&on_first_rail(iovs), wanted, context, flags)
    }

    /// Drops the messages that have arrived and that such a receive would take, and returns how
    /// many. Their senders see them as received.
    pub fn discard_all(&mut self, wanted: Match) -> Result<usize, Error> {
        validate::check_match(&wanted)?;
        self.rails[0].discard_all(wanted)
    }
}

/// Leaves out each range that is the one before it as another rail knows it.
fn on_first_rail(iovs: &[Iov]) -> IovList {
    let mut iovs = IovList::from(iovs);
    let range = |iov: &Iov| (iov.addr(), iov.size());
    iovs.dedup_by(|next, kept| range(next) == range(kept) && next.desc() != kept.desc());
    iovs
}
