//! A message or a write that goes in one packet, and so needs no txe.

use efa_core::internal::Completions;
use efa_core::{Flags, Iov};
use efa_device::Qp;
use efa_device::internal::Port;

use crate::lane::{Lane, Outlet, Piece};
use crate::peer::{Path, PeerId};
use crate::pool::Pool;
use crate::request::{Owner, Request};
use crate::txe::Report;
use crate::wire::Emit;

#[derive(Clone, Copy)]
pub(crate) struct Whole<'a, H> {
    pub(crate) peer: PeerId,
    pub(crate) path: &'a Path,
    pub(crate) header: H,
    pub(crate) iov: Iov,
    pub(crate) may_lend: bool,
    pub(crate) report: Report,
    pub(crate) msg_id: Option<u32>,
}

impl<H: Emit + Copy> Whole<'_, H> {
    /// With `None` nothing has changed.
    ///
    /// The short way has a copy of the code for shared memory and one for an adapter, in each of
    /// which the header's layout is a constant. It takes no other device, and rings the doorbell.
    #[inline(always)]
    pub(crate) fn post<const IS_SHORT: bool>(
        self,
        port: &mut Port,
        flags: Flags,
        requests: &mut Pool<Request>,
        completions: &mut Completions,
    ) -> Option<()> {
        let Self { peer, path, .. } = self;
        if !IS_SHORT {
            self.post_on(Lane::any(port, peer, path), requests, completions)
        } else if let Some(qp) = port.local(&path.route) {
            self.post_on(Lane::bare(qp, peer, path)?, requests, completions)
        } else {
            let qp = port.adapter(&path.route)?;
            self.post_on(Lane::settled(qp, peer, path)?, requests, completions)?;
            if !flags.contains(Flags::MORE) {
                qp.flush();
            }
            Some(())
        }
    }

    #[inline(always)]
    fn post_on(
        self,
        mut lane: Lane<'_, impl Outlet>,
        requests: &mut Pool<Request>,
        completions: &mut Completions,
    ) -> Option<()> {
        let Self { header, iov, may_lend, report, .. } = self;
        let piece = Piece { iovs: &[iov], offset: 0, len: iov.size(), may_lend };
        (piece.len <= lane.room(&header)).then_some(())?;
        lane.post(header, piece, Owner::Whole(report, self.msg_id), requests).ok()?;
        if !lane.is_pending {
            report.complete(None, completions);
        }
        Some(())
    }
}
