//! Posting one RDMA request, and what two endpoints' adapters can do together.

use efa_core::Iov;
use efa_core::internal::Iovs;
use efa_device::internal::QpVisitor;
use efa_device::{PostError, Qp, Remote, Route, Sge};

use crate::peer::PeerId;
use crate::pool::Pool;
use crate::request::{Owner, Request, Work};
use crate::wire::Features;

/// The RDMA that works with a peer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Rdma {
    pub(crate) read: bool,
    pub(crate) write: bool,
    /// A write may have an immediate.
    immediate: bool,
    /// `false` until the peer's handshake, or for ever if there is nothing to agree on.
    pub(crate) is_agreed: bool,
}

impl Rdma {
    pub(crate) fn between(ours: Features, theirs: Features, are_alike: bool) -> Self {
        let both = |feature| are_alike && (ours & theirs).contains(feature);
        Self {
            read: both(Features::RDMA_READ),
            write: both(Features::RDMA_WRITE),
            immediate: !(ours ^ theirs).contains(Features::UNSOLICITED_WRITE_RECV),
            is_agreed: true,
        }
    }

    /// The immediate of a write with this `data`. `None` if the adapters cannot do that write.
    #[inline(always)]
    pub(crate) fn immediate(&self, data: Option<u64>) -> Option<Option<u32>> {
        match data {
            _ if !self.write => None,
            Some(data) => data.try_into().ok().filter(|_| self.immediate).map(Some),
            None => Some(None),
        }
    }
}

/// The local half of an RDMA request.
#[derive(Clone, Copy)]
pub(crate) enum Local<'a> {
    ReadInto(Sge),
    WriteFrom(Sge, Option<u32>),
    /// Memory that the device cannot reach, or that is the caller's again on return.
    WriteCopy(&'a [Iov], Option<u32>),
}

/// An RDMA request, ready to post.
pub(crate) struct Transfer<'a> {
    pub(crate) peer: PeerId,
    pub(crate) route: &'a Route,
    pub(crate) local: Local<'a>,
    pub(crate) remote: Remote,
    pub(crate) owner: Owner,
    pub(crate) requests: &'a mut Pool<Request>,
}

impl QpVisitor for Transfer<'_> {
    type Output = Result<(), PostError>;

    #[inline(always)]
    fn visit(self, qp: &mut impl Qp) -> Result<(), PostError> {
        let Self { peer, route, local, remote: to, owner, requests } = self;
        let work = match local {
            Local::ReadInto(_) => Work::Read,
            Local::WriteFrom(sge, immediate) => Work::Write { local: Some(sge), to, immediate },
            Local::WriteCopy(_, immediate) => Work::Write { local: None, to, immediate },
        };
        // First, so that its fields need not outlast the calls into the device.
        let id = requests.alloc(Request::construct(peer, owner, work));
        let token = id.to_wire().into();
        match local {
            Local::ReadInto(sge) => qp.read(route, sge, to, token),
            Local::WriteFrom(sge, immediate) => qp.write(route, sge, to, immediate, token),
            Local::WriteCopy(iovs, immediate) => {
                let len = iovs.total();
                qp.write_copy(route, len, to, immediate, token, |mut to| {
                    iovs.copy_out(0, len, &mut to)
                })
            }
        }
        .inspect_err(|_| requests.take_back(id))
    }
}
