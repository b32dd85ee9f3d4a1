//! The common operations on an adapter: one range on each side, to a peer with a route.
//!
//! Such an operation is one WQE, whose slot holds its context and flags, and its CQE goes straight to
//! the reader. Each function here either does all of its work or changes nothing, and leaves every
//! error to the general path.

use std::ops::ControlFlow;

use efa_device::Sge;
use efa_device::internal::{Request, Work};

use super::send::immediate;
use super::{RawDirectEp, reading};
use crate::direct::tx::write_work;
use crate::{CqEntry, FiAddr, Flags, Iov, Msg, RmaIov, Side};

impl RawDirectEp {
    #[inline(always)]
    pub(super) fn try_send(
        &mut self,
        iov: Iov,
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Option<()> {
        let (flags, prefix) = (msg.flags | flags, self.state.prefix);
        let message =
            iov.part(prefix, iov.size().checked_sub(prefix)?).filter(|_| msg.tag.is_none())?;
        let local = payload(message, self.inline_sizes.0, self.limits.max_msg_size, flags)?;
        let work = Work::Send { immediate: immediate(&msg) };
        self.try_post(msg.to, work, local, context, Flags::MSG | Flags::SEND, flags)
    }

    #[inline(always)]
    pub(super) fn try_write(
        &mut self,
        iov: Iov,
        to: RmaIov,
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Option<()> {
        let flags = msg.flags | flags;
        (to.len == iov.size() as u64).then_some(())?;
        let local = payload(iov, self.inline_sizes.1, self.limits.max_rma_size, flags)?;
        let work = write_work(to.remote()?, immediate(&msg), flags);
        self.try_post(msg.to, work, local, context, Flags::RMA | Flags::WRITE, flags)
    }

    #[inline(always)]
    pub(super) fn try_read(
        &mut self,
        iov: Iov,
        from: RmaIov,
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Option<()> {
        let flags = msg.flags | flags;
        (from.len == iov.size() as u64).then_some(())?;
        let local = payload(iov, 0, self.limits.max_rma_size, Flags::empty())?;
        let work = Work::Read { from: from.remote()? };
        self.try_post(msg.to, work, local, context, Flags::RMA | Flags::READ, flags)
    }

    #[inline(always)]
    fn try_post(
        &mut self,
        to: FiAddr,
        work: Work,
        local: (Sge, bool),
        context: usize,
        kind: Flags,
        flags: Flags,
    ) -> Option<()> {
        let route = &self.state.peers.route_to(to)?.route;
        let detail = (kind | (flags & (Flags::COMPLETION | Flags::QUIET))).bits();
        let request = Request { context, detail, report: flags.contains(Flags::COMPLETION).into() };
        self.port.try_post(route, work, local, request, flags.contains(Flags::MORE)).then_some(())
    }

    #[inline(always)]
    pub(super) fn try_recv(&mut self, iov: Iov, context: usize, flags: Flags) -> Option<()> {
        let (rx, sge) = (&self.state.rx, iov.sge()?);
        let is_first = rx.staged == 0 && rx.unexpected.is_empty() && rx.backlog.is_empty();
        (is_first && iov.size() > self.state.prefix).then_some(())?;
        let report = flags.contains(Flags::COMPLETION).into();
        let request = Request { context, detail: iov.addr() as u64, report };
        self.port.try_recv(&[sge], request, flags.contains(Flags::MORE)).then_some(())
    }

    /// Passes successes from the adapter's ring to `take`. Returns how many more entries the general
    /// path may pass, or `None` if it has nothing to do.
    #[inline(always)]
    pub(super) fn try_drain(
        &mut self,
        side: Side,
        max: usize,
        wants_source: bool,
        take: &mut impl FnMut(CqEntry) -> ControlFlow<()>,
    ) -> Option<usize> {
        let state = &mut self.state;
        if !self.port.takes_receives()
            || !(1..usize::MAX).contains(&max)
            || !state.completions.can_be_bypassed(side)
            || state.has_queued_work()
        {
            return Some(max);
        }
        let mut has_broken = false;
        let (count, is_complete) = self.port.try_poll(
            reading(side),
            (max, wants_source),
            #[inline(always)]
            |done| {
                let flow = take(state.entry_of(done));
                has_broken = flow.is_break();
                flow
            },
        );
        (!is_complete).then_some(if has_broken { 0 } else { max - count })
    }
}

/// Returns `iov` as the payload of one WQE, and whether it is inline. It must not be empty, because
/// an empty range may have no valid lkey.
#[inline(always)]
fn payload(iov: Iov, inline_size: usize, limit: usize, flags: Flags) -> Option<(Sge, bool)> {
    let last = iov.size().wrapping_sub(1);
    if last < inline_size && !iov.desc().may_be_on_gpu() {
        return Some((iov.keyless_sge()?, true));
    }
    (last < limit && !flags.contains(Flags::INJECT)).then_some((iov.sge()?, false))
}
