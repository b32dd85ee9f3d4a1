//! The constants and structures of `rdma/fi_efa.h`. Its tables are in `extension/tables.rs`.

use std::ffi::{c_char, c_void};

use efa_core::FiAddr;
use efa_rdm::Subprotocol;

use super::macros::{constants, structs};
use super::{AnyRef, Array, Context, Text, fid};

constants! {
    u32 {
        FI_EFA_PEER_COLD = 0, FI_EFA_PEER_GREETING = 1, FI_EFA_PEER_READY = 2, FI_EFA_PEER_FAILED = 3,
        FI_EFA_ROUTE_NONE = 0, FI_EFA_ROUTE_ADAPTER = 1, FI_EFA_ROUTE_SHM = 2, FI_EFA_ROUTE_UDP = 3,
    }
    usize { FI_EFA_CLASS_RAILS = 0xefa_0001, FI_EFA_CLASS_RAILS_MR = 0xefa_0002 }
    usize { FI_EFA_MAX_SUBPROTOCOLS = 16 }
}

/// The header's names for the values of [`Subprotocol`], which index the statistics.
#[cfg(test)]
pub const SUBPROTOCOLS: [(&str, Subprotocol); Subprotocol::ALL.len()] = [
    ("EAGER", Subprotocol::Eager),
    ("MEDIUM", Subprotocol::Medium),
    ("LONG_CTS", Subprotocol::LongCts),
    ("LONG_READ", Subprotocol::LongRead),
    ("RDMA_WRITE", Subprotocol::RdmaWrite),
    ("RDMA_READ", Subprotocol::RdmaRead),
    ("EMULATED_WRITE", Subprotocol::EmulatedWrite),
    ("EMULATED_READ", Subprotocol::EmulatedRead),
    ("ATOMIC", Subprotocol::Atomic),
];

const _: () = assert!(Subprotocol::ALL.len() <= FI_EFA_MAX_SUBPROTOCOLS);

pub type Volumes = [fi_efa_volume; FI_EFA_MAX_SUBPROTOCOLS];

structs! {
    STRUCTS:
    fi_efa_peer_info { size: usize, state: u32, route: u32, features: u64, rdma: u64, err: i32, prov_errno: i32 }
    fi_efa_volume { operations: u64, bytes: u64 }
    fi_efa_stats {
        size: usize, sent: Volumes, received: Volumes,
        refused_calls: u64, refused_packets: u64, retransmissions: u64, bad_packets: u64,
        most_unexpected: usize, most_reordered: usize, unexpected: usize, reordered: usize,
        posted: usize, txes: usize, rxes: usize, pkes: usize, requests: usize, backlog: usize,
        peers: usize,
    }

    fid_efa_rails { fid: fid, ops: *const c_void }
    fid_efa_rails_mr { fid: fid }
    fi_efa_rails_attr { place: Text, devices: Text, flags: u64, wait_obj: u32, reserved: u32 }
    fi_efa_transfer {
        mr: Option<AnyRef>, peer: FiAddr, desc: Array<u8>, desc_len: usize, flags: u64, data: u64,
        context: Context,
    }
    fi_efa_segment { local: usize, remote: usize, len: usize }
    fi_efa_completion {
        op_context: Context, flags: u64, len: usize, data: u64, tag: u64, src_addr: FiAddr,
        err: i32, prov_errno: i32, err_text: *const c_char,
    }
}
