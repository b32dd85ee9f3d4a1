//! A packet or an RDMA request that the device has accepted and not yet completed.

use efa_device::{Remote, Sge};

use crate::peer::PeerId;
use crate::pke_pool::PkeList;
use crate::pool::Id;
use crate::rxe::Rxe;
use crate::txe::{Report, Txe};

/// Who cares how a request ends.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner {
    /// It is a whole operation, which therefore has no txe. A message has its `msg_id` here.
    Whole(Report, Option<u32>),
    Txe(Id<Txe>),
    /// It asks for more of a message.
    Rxe(Id<Rxe>),
    /// It is an RDMA read of part of a message.
    Read(Id<Rxe>),
    /// A peer waits for it, so closing does too.
    Answer,
    /// It tells of a failed operation of ours. The peer waits for that too.
    Abort,
    /// Operations of ours wait for what it brings about.
    Question,
    /// It only shows whether the peer is still there.
    Probe,
    /// The peer may wait for it, but closing does not.
    Handshake,
    /// A handshake that tries to bring an unresponsive peer back.
    Resync,
}

/// What a request is, as far as posting it again needs.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Work {
    Packet {
        tail: Option<Sge>,
    },
    Read,
    /// Without `local` its bytes were copied.
    Write {
        local: Option<Sge>,
        to: Remote,
        immediate: Option<u32>,
    },
}

/// What the token of a posted request stands for.
#[derive(Debug)]
pub(crate) struct Request {
    pub(crate) peer: PeerId,
    pub(crate) owner: Owner,
    pub(crate) work: Work,
    /// Its copied bytes, while it waits to be posted again because the peer had no receive for it.
    pub(crate) refused: PkeList,
}

impl Request {
    #[inline(always)]
    pub(crate) fn construct(peer: PeerId, owner: Owner, work: Work) -> Self {
        Self { peer, owner, work, refused: PkeList::default() }
    }
}
