//! A CQE, decoded so that it can be handled after its poll has ended. The fast path needs none.

use std::net::{Ipv4Addr, Ipv6Addr};

use efa_ibv::sys::{IBV_WC_LOC_LEN_ERR, IBV_WC_LOC_PROT_ERR, IBV_WC_WR_FLUSH_ERR};
use efa_ibv::{CqPoll, Opcode};

use super::recv_queue::{RECV_ID, RecvQueue};
use super::senders::Sender;
use crate::{Fault, Gid};

/// What EFA reports as `slid` for a sender that has no address handle.
const NO_AHN: u16 = 0xffff;

/// `slot` indexes the send queue's slots, and `buffer` the receive queue's buffers.
#[derive(Clone, Copy, Debug)]
pub enum Cqe {
    Send { slot: u32, result: Result<(), Fault> },
    Recv { buffer: u32, len: u32, immediate: Option<u32>, from: Sender, qpn: u16 },
    RecvRdmaWithImm { buffer: Option<u32>, len: u32, immediate: u32, from: Sender, qpn: u16 },
    RecvError { buffer: Option<u32>, fault: Fault },
}

/// Where a device reports the sender of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SenderField {
    /// In the CQE, as EFA does.
    Cqe,
    /// In the global routing header (GRH) before a datagram.
    Grh,
    /// In an IPv4 header at the end of the GRH's space, as RoCE v2 does.
    Ipv4,
}

impl SenderField {
    pub fn of(is_efa: bool, own: &Gid) -> Self {
        match Ipv6Addr::from(*own).to_ipv4_mapped() {
            _ if is_efa => Self::Cqe,
            Some(_) => Self::Ipv4,
            None => Self::Grh,
        }
    }

    #[inline]
    fn sender(self, poll: &CqPoll<'_>, rx: &RecvQueue) -> Sender {
        match (self == Self::Cqe).then(|| poll.slid() as u16) {
            Some(ahn) if ahn != NO_AHN => Sender::Ahn(ahn),
            _ => Sender::Gid(self.gid(poll, rx).unwrap_or_default()),
        }
    }

    #[cold]
    #[inline(never)]
    fn gid(self, poll: &CqPoll<'_>, rx: &RecvQueue) -> Option<Gid> {
        match self {
            Self::Cqe => poll.sgid(),
            Self::Grh => rx.grh(poll.wr_id() as u32)?[8..].first_chunk().copied(),
            Self::Ipv4 => {
                let source: [u8; 4] = *rx.grh(poll.wr_id() as u32)?[32..].first_chunk()?;
                Some(Ipv4Addr::from(source).to_ipv6_mapped().octets())
            }
        }
    }
}

impl Cqe {
    #[inline]
    pub fn read(poll: &CqPoll<'_>, field: SenderField, rx: &RecvQueue, with_imm: bool) -> Self {
        let index = poll.wr_id() as u32;
        match poll.opcode() {
            Some(Opcode::Send) => Self::Send { slot: index, result: Ok(()) },
            Some(Opcode::Recv) => Self::Recv {
                buffer: index,
                immediate: if with_imm { poll.packet_immediate() } else { None },
                len: poll.byte_len(),
                qpn: poll.src_qp() as u16,
                from: field.sender(poll, rx),
            },
            Some(Opcode::RecvRdmaWithImm) => Self::RecvRdmaWithImm {
                buffer: (!poll.is_unsolicited()).then_some(index),
                len: poll.byte_len(),
                immediate: poll.imm_data(),
                qpn: poll.src_qp() as u16,
                from: field.sender(poll, rx),
            },
            None if poll.is_unsolicited() => Self::RecvError { buffer: None, fault: fault(poll) },
            None if poll.wr_id() & RECV_ID != 0 => {
                Self::RecvError { buffer: Some(index), fault: fault(poll) }
            }
            None => Self::Send { slot: index, result: Err(fault(poll)) },
        }
    }
}

/// Returns the `vendor_err` of an error CQE, or else the nearest match for its status.
fn fault(poll: &CqPoll<'_>) -> Fault {
    match (poll.vendor_err(), poll.status()) {
        (0, IBV_WC_WR_FLUSH_ERR) => Fault::FLUSHED,
        (0, IBV_WC_LOC_LEN_ERR) => Fault::TOO_LONG,
        (0, IBV_WC_LOC_PROT_ERR) => Fault::BAD_LOCAL_KEY,
        (0, _) => Fault::QP_INTERNAL,
        (code, _) => Fault(code),
    }
}
