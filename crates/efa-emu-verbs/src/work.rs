//! Requests and their completions.

use efa_emu::capture::Op;

use crate::limits;
use crate::node::Node;
use efa_ibv::sys::ibv_sge;

/// `slid` when the receiver has no address handle for the sender.
pub const NO_AH: u16 = 0xffff;

/// Why a request failed. The values are the adapter's `vendor_err`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    Flushed = 1,
    Unsupported = 3,
    BadAh = 4,
    BadLkey = 5,
    LocalLength = 6,
    BadRkey = 7,
    NoQp = 9,
    Rnr = 10,
    RemoteLength = 11,
    UnknownPeer = 14,
    Unreachable = 15,
    FeatureMismatch = 18,
}

impl Fault {
    /// The `ibv_wc_status` that rdma-core makes of it.
    pub fn status(self) -> u32 {
        match self {
            Self::LocalLength => 1,
            Self::Unsupported | Self::BadAh => 2,
            Self::BadLkey => 4,
            Self::Flushed => 5,
            Self::RemoteLength | Self::FeatureMismatch => 9,
            Self::BadRkey => 10,
            Self::UnknownPeer => 11,
            Self::Rnr => 13,
            Self::NoQp => 15,
            Self::Unreachable => 20,
        }
    }
}

#[derive(Clone, Copy)]
pub enum Payload {
    Inline([u8; limits::INLINE], u8),
    /// Unused entries are empty.
    Sges([ibv_sge; limits::SQ_SGE]),
}

/// An entry of a send queue.
#[derive(Clone, Copy)]
pub struct Request {
    pub wr_id: u64,
    pub op: Op,
    pub ahn: u16,
    pub qpn: u16,
    pub qkey: u32,
    pub rkey: u32,
    pub remote: u64,
    pub payload: Payload,
}

impl Request {
    /// A request that has no destination and no payload yet.
    pub fn new(wr_id: u64, op: Op, rkey: u32, remote: u64) -> Self {
        let payload = Payload::Sges(Default::default());
        Self { wr_id, op, ahn: NO_AH, qpn: 0, qkey: 0, rkey, remote, payload }
    }

    pub fn len(&self) -> usize {
        match &self.payload {
            Payload::Inline(_, len) => (*len).into(),
            Payload::Sges(sges) => total(sges),
        }
    }

    /// Whether the target sees a completion.
    pub fn is_announced(&self) -> bool {
        matches!(self.op, Op::Send { .. } | Op::Write { imm: Some(_) })
    }
}

/// An entry of a receive queue. Unused SGEs are empty.
#[derive(Clone, Copy)]
pub struct Receive {
    pub wr_id: u64,
    pub sges: [ibv_sge; limits::RQ_SGE],
}

pub fn total(sges: &[ibv_sge]) -> usize {
    sges.iter().map(|sge| sge.length as usize).sum()
}

/// Names a queue pair of this process. Indexes are reused, serial numbers are not.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct QpId {
    pub index: u32,
    pub serial: u32,
}

/// The queue in which a completion frees a slot.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum Slot {
    Send,
    Receive,
    /// An unsolicited write took none.
    #[default]
    None,
}

#[derive(Clone, Copy, Default)]
pub struct Completion {
    pub wr_id: u64,
    pub qp: QpId,
    pub qpn: u16,
    pub slot: Slot,
    pub is_write: bool,
    pub fault: Option<Fault>,
    pub len: u32,
    pub imm: Option<u32>,
    pub from: Node,
    pub src_qp: u16,
    pub slid: u16,
}
