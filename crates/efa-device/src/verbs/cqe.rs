//! A CQE, decoded so that it can be handled after its poll has ended. The fast path needs none.

use std::net::{Ipv4Addr, Ipv6Addr};

use efa_ibv::sys::EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID;
use efa_ibv::{NO_AHN, Opcode};

use super::adapter::Adapter;
use super::recv_queue::RecvQueue;
use super::senders::Sender;
use crate::{Fault, Gid};

/// `slot` indexes the send queue's slots, and `buffer` the receive queue's buffers.
#[derive(Clone, Copy, Debug)]
pub enum Cqe {
    Send { slot: u16, result: Result<(), Fault> },
    Recv { buffer: u16, len: u32, immediate: Option<u32>, from: Sender, qpn: u16 },
    RecvRdmaWithImm { buffer: Option<u16>, len: u32, immediate: u32, from: Sender, qpn: u16 },
    RecvError { buffer: Option<u16>, fault: Fault },
}

/// Where a device reports the sender of a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SenderField {
    /// In the CQE, as EFA does.
    Cqe,
    /// In the CQE, but only if it has an address handle, as the oldest EFA adapters do.
    AhnOnly,
    /// In the global routing header (GRH) before a datagram.
    Grh,
    /// In an IPv4 header at the end of the GRH's space, as RoCE v2 does.
    Ipv4,
}

impl SenderField {
    pub fn of(adapter: &Adapter) -> Self {
        match Ipv6Addr::from(adapter.attr.gid).to_ipv4_mapped() {
            _ if adapter.has(EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID) => Self::Cqe,
            _ if adapter.efa.is_some() => Self::AhnOnly,
            Some(_) => Self::Ipv4,
            None => Self::Grh,
        }
    }

    fn sender(self, cqe: efa_ibv::Cqe<'_>, rx: &RecvQueue) -> Sender {
        match cqe.ahn() {
            NO_AHN => Sender::Gid(self.gid(cqe, rx).unwrap_or_default()),
            ahn => Sender::Ahn(ahn),
        }
    }

    fn gid(self, cqe: efa_ibv::Cqe<'_>, rx: &RecvQueue) -> Option<Gid> {
        match self {
            Self::Cqe => cqe.sgid(),
            Self::AhnOnly => None,
            Self::Grh => rx.grh(cqe.id())?[8..].first_chunk().copied(),
            Self::Ipv4 => {
                let source: [u8; 4] = *rx.grh(cqe.id())?[32..].first_chunk()?;
                Some(Ipv4Addr::from(source).to_ipv6_mapped().octets())
            }
        }
    }
}

impl Cqe {
    pub fn read(cqe: efa_ibv::Cqe<'_>, field: SenderField, rx: &RecvQueue) -> Self {
        let (id, fault) = (cqe.id(), Fault(cqe.vendor_err()));
        let buffer = (!cqe.is_unsolicited()).then_some(id);
        match cqe.opcode() {
            Some(Opcode::Send) => Self::Send { slot: id, result: Ok(()) },
            Some(Opcode::Recv) => Self::Recv {
                buffer: id,
                immediate: cqe.packet_immediate(),
                len: cqe.byte_len(),
                qpn: cqe.src_qp(),
                from: field.sender(cqe, rx),
            },
            Some(Opcode::RecvRdmaWithImm) => Self::RecvRdmaWithImm {
                buffer,
                len: cqe.byte_len(),
                immediate: cqe.imm_data(),
                qpn: cqe.src_qp(),
                from: field.sender(cqe, rx),
            },
            None if cqe.is_send() => Self::Send { slot: id, result: Err(fault) },
            None => Self::RecvError { buffer, fault },
        }
    }
}
