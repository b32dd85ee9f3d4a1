//! A completion descriptor.

use efa_device::Gid;

/// The size of a CQE in bytes. libefa always asks for the extended form.
pub const CQE_LEN: usize = 32;
/// What `ah` is for a sender that has no address handle.
pub const NO_AH: u16 = 0xffff;

/// Why a request failed: the `vendor_err` of its completion.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Status(pub u8);

impl Status {
    pub const FLUSHED: Self = Self(1);
    pub const QP_INTERNAL: Self = Self(2);
    pub const UNSUPPORTED_OP: Self = Self(3);
    pub const INVALID_AH: Self = Self(4);
    pub const INVALID_LKEY: Self = Self(5);
    pub const BAD_LENGTH: Self = Self(6);
    pub const REMOTE_BAD_ADDRESS: Self = Self(7);
    pub const REMOTE_ABORT: Self = Self(8);
    pub const BAD_DEST_QPN: Self = Self(9);
    pub const RNR: Self = Self(10);
    pub const REMOTE_BAD_LENGTH: Self = Self(11);
    pub const REMOTE_BAD_STATUS: Self = Self(12);
    pub const UNRESPONSIVE: Self = Self(13);
    pub const UNKNOWN_PEER: Self = Self(14);
    pub const UNREACHABLE: Self = Self(15);
    pub const FEATURE_MISMATCH: Self = Self(18);
}

#[derive(Clone, Copy)]
pub struct Cqe {
    pub req_id: u64,
    pub status: Option<Status>,
    pub op_type: u8,
    /// `None` for a completion of the send queue.
    pub arrival: Option<Arrival>,
}

/// The fields that only a completion of the receive queue has.
#[derive(Clone, Copy, Default)]
pub struct Arrival {
    pub len: u32,
    pub ah: u16,
    pub src_qp: u16,
    pub src_gid: Gid,
    pub imm: Option<u32>,
    pub is_unsolicited: bool,
}

impl Cqe {
    /// Returns its bytes. The phase is in the first four, so those are to be written last.
    pub fn to_bytes(self, qpn: u16, phase: bool, with_sgid: bool) -> [u8; CQE_LEN] {
        let (mut bytes, id) = ([0; CQE_LEN], self.req_id.to_le_bytes());
        let mut put = |at: usize, field: &[u8]| bytes[at..][..field.len()].copy_from_slice(field);
        let mut flags = u8::from(phase) | (self.op_type & 7) << 4;
        if let Some(Arrival { len, ah, src_qp, src_gid, imm, is_unsolicited }) = self.arrival {
            flags |= 2 << 1 | u8::from(imm.is_some()) << 3 | u8::from(is_unsolicited) << 7;
            put(6, &(len as u16).to_le_bytes());
            put(8, &ah.to_le_bytes());
            put(10, &src_qp.to_le_bytes());
            put(12, &imm.unwrap_or(0).to_le_bytes());
            // A write needs an address handle, so its length can share the place of the GID.
            match ah {
                NO_AH if with_sgid => put(16, &src_gid),
                _ => put(16, &((len >> 16) as u16).to_le_bytes()),
            }
        } else {
            flags |= 1 << 1;
            put(6, &id[2..]);
        }
        put(0, &[id[0], id[1], self.status.map_or(0, |status| status.0), flags]);
        put(4, &qpn.to_le_bytes());
        bytes
    }
}
