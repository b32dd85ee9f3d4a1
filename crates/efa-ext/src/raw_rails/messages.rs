//! A group's messages, which use its first rail.

use super::RawRails;
use crate::{Error, Flags, Iov, Match, Msg, validate};
use efa_core::internal::IovList;

impl RawRails {
    /// Sends a message on the first rail. A range that is listed once per rail, as by
    /// [`RailMr::iovs`](crate::RailMr::iovs), is sent once.
    ///
    /// # Errors
    /// The peer has removed this group, a flag is unsupported, or [`crate::RawEp::send`] fails.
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

    /// Posts a receive on the first rail. A range that is listed once per rail counts once.
    ///
    /// # Errors
    /// A flag or a field of `wanted` is unsupported, or [`crate::RawEp::recv`] fails.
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

    /// Drops the unexpected messages that match `wanted`, and returns how many. Their senders see
    /// them as received.
    ///
    /// # Errors
    /// `wanted` names an unknown peer, or ignores tag bits without a tag.
    pub fn discard_all(&mut self, wanted: Match) -> Result<usize, Error> {
        validate::check_match(&wanted)?;
        self.rails[0].discard_all(wanted)
    }
}

/// Removes each range that repeats the one before it with another rail's descriptor.
fn on_first_rail(iovs: &[Iov]) -> IovList {
    let mut iovs = IovList::from(iovs);
    let range = |iov: &Iov| (iov.addr(), iov.size());
    iovs.dedup_by(|next, kept| range(next) == range(kept) && next.desc() != kept.desc());
    iovs
}
