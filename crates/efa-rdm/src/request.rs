//! A packet or a read that the device has accepted and not yet completed.

use efa_device::Sge;

use crate::peer::PeerId;
use crate::pke_pool::PkeList;
use crate::pool::Id;
use crate::rxe::Rxe;
use crate::txe::{Report, Txe};

/// Who cares how a request ends.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner {
    /// It is a whole send, which therefore has no txe.
    Eager(Report),
    Txe(Id<Txe>),
    /// It asks for more of a message.
    Rxe(Id<Rxe>),
    /// It is an RDMA read of part of a message.
    Read(Id<Rxe>),
    /// A peer waits for it, so closing does too.
    Answer,
    /// Nobody: if it fails, the peer has simply gone.
    Handshake,
}

/// What the token of a posted packet stands for.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) peer: PeerId,
    pub(crate) owner: Owner,
    pub(crate) tail: Option<Sge>,
    /// The packet, while it waits to be posted again because the peer had no receive for it.
    pub(crate) refused: PkeList,
}

impl Request {
    #[inline(always)]
    pub(crate) fn construct(peer: PeerId, owner: Owner, tail: Option<Sge>) -> Self {
        Self { peer, owner, tail, refused: PkeList::default() }
    }
}
