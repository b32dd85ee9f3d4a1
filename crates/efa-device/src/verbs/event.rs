//! What a completion means, apart from the queue that it came in.

use std::net::{Ipv4Addr, Ipv6Addr};

use super::ibv::{Opcode, Polling};
use super::recv_queue::{RECV_ID, RecvQueue};
use super::senders::Sender;
use crate::{Fault, Gid};

/// In place of a number: there is no address handle for the sender.
const NO_HANDLE: u16 = 0xffff;

#[derive(Clone, Copy, Debug)]
pub enum Event {
    Finished {
        slot: u32,
    },
    Failed {
        slot: u32,
        fault: Fault,
    },
    Received {
        buffer: u32,
        len: u32,
        immediate: Option<u32>,
        from: Sender,
        qpn: u16,
    },
    Written {
        buffer: Option<u32>,
        len: u32,
        immediate: u32,
        from: Sender,
        qpn: u16,
    },
    /// Something arrived and could not be taken.
    Spoilt {
        buffer: Option<u32>,
        fault: Fault,
    },
}

/// How a device says who sent a packet.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Naming {
    /// In the completion, as EFA does.
    Completion,
    /// In the routing header before a datagram.
    Grh,
    /// Likewise, but it is an IPv4 header, at the end of that space.
    Ipv4,
}

impl Naming {
    pub fn of(is_efa: bool, own: &Gid) -> Self {
        match Ipv6Addr::from(*own).to_ipv4_mapped() {
            _ if is_efa => Self::Completion,
            Some(_) => Self::Ipv4,
            None => Self::Grh,
        }
    }

    #[inline(always)]
    fn sender(self, wc: &Polling<'_>, rx: &RecvQueue) -> Sender {
        match (self == Self::Completion).then(|| wc.slid() as u16) {
            Some(number) if number != NO_HANDLE => Sender::Numbered(number),
            _ => Sender::Named(self.gid(wc, rx).unwrap_or_default()),
        }
    }

    #[cold]
    #[inline(never)]
    fn gid(self, wc: &Polling<'_>, rx: &RecvQueue) -> Option<Gid> {
        match self {
            Self::Completion => wc.sgid(),
            Self::Grh => rx.grh(wc.id() as u32)?[8..].first_chunk().copied(),
            Self::Ipv4 => {
                let source: [u8; 4] = *rx.grh(wc.id() as u32)?[32..].first_chunk()?;
                Some(Ipv4Addr::from(source).to_ipv6_mapped().octets())
            }
        }
    }
}

impl Event {
    #[inline(always)]
    pub fn read(wc: &Polling<'_>, naming: Naming, rx: &RecvQueue, with_immediates: bool) -> Self {
        let index = wc.id() as u32;
        match wc.opcode() {
            Some(Opcode::Request) => Self::Finished { slot: index },
            Some(Opcode::Receive) => Self::Received {
                buffer: index,
                immediate: if with_immediates { wc.packet_immediate() } else { None },
                len: wc.byte_len(),
                qpn: wc.src_qp() as u16,
                from: naming.sender(wc, rx),
            },
            Some(Opcode::Written) => Self::Written {
                buffer: (!wc.is_unsolicited()).then_some(index),
                len: wc.byte_len(),
                immediate: wc.immediate(),
                qpn: wc.src_qp() as u16,
                from: naming.sender(wc, rx),
            },
            None if wc.is_unsolicited() => Self::Spoilt { buffer: None, fault: wc.fault() },
            None if wc.id() & RECV_ID != 0 => {
                Self::Spoilt { buffer: Some(index), fault: wc.fault() }
            }
            None => Self::Failed { slot: index, fault: wc.fault() },
        }
    }
}
