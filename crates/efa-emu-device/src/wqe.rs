//! A WQE of the send queue, checked field by field.

use bytemuck::{Pod, Zeroable};
use efa_emu::AdapterSpec;

use crate::admin::QpAttr;
use crate::cqe::Status;
use crate::{ensure, limits};

/// The size of the longer of the two kinds of WQE, in bytes.
pub const WIDE_LEN: usize = 128;

pub const OP_SEND: u8 = 0;
pub const OP_READ: u8 = 1;
pub const OP_WRITE: u8 = 2;

const OP_TYPE: u8 = 0x0f;
const HAS_IMM: u8 = 1 << 4;
const INLINE: u8 = 1 << 5;
const META_EXTENSION: u8 = 1 << 6;
const META_DESC: u8 = 1 << 7;

const PHASE: u8 = 1;
const FIRST_AND_LAST: u8 = 3 << 2;
const COMP_REQ: u8 = 1 << 4;

const HIGH_PPS: u8 = 1;

/// A key that names local memory has this many bits.
pub const LKEY_BITS: u32 = 24;

/// A WQE as it is in the ring. A 64-byte one ends after two buffer descriptors.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct RawWqe {
    req_id: u16,
    ctrl1: u8,
    ctrl2: u8,
    dest_qpn: u16,
    /// The number of inline bytes, or else of buffer descriptors.
    length: u16,
    imm: u32,
    ah: u16,
    ctrl3: u8,
    reserved: u8,
    qkey: u32,
    reserved2: [u8; 6],
    req_id_ex: [u16; 3],
    /// For RDMA, the first is the remote memory. Inline data takes the place of the local ones.
    buffers: [Sge; 6],
}

/// A range of registered memory.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
pub struct Sge {
    pub len: u32,
    pub key: u32,
    pub addr: u64,
}

pub enum Payload<'a> {
    Inline(&'a [u8]),
    Sges(&'a [Sge]),
}

/// A well-formed WQE.
#[derive(Clone, Copy)]
pub struct Wqe(RawWqe);

impl RawWqe {
    pub fn req_id(&self) -> u64 {
        self.req_id_ex.iter().rfold(0, |id, &word| id << 16 | u64::from(word)) << 16
            | u64::from(self.req_id)
    }

    pub fn op_type(&self) -> u8 {
        self.ctrl1 & OP_TYPE
    }

    /// Returns the WQE, or what is wrong with its format. That is fatal to its queue pair.
    pub fn check(self, phase: bool, qp: &QpAttr) -> Result<Wqe, &'static str> {
        ensure((self.ctrl2 & PHASE != 0) == phase, "its phase bit is wrong")?;
        ensure(self.ctrl1 & META_DESC != 0, "its meta_desc bit is clear")?;
        ensure(self.ctrl2 & FIRST_AND_LAST == FIRST_AND_LAST, "its first or last bit is clear")?;
        let reserved = self.ctrl1 & META_EXTENSION
            | self.ctrl2 & !(PHASE | FIRST_AND_LAST | COMP_REQ)
            | self.ctrl3 & !HIGH_PPS
            | self.reserved;
        ensure(reserved == 0 && self.reserved2 == [0; 6], "a reserved bit is set")?;
        ensure(qp.req_id_64 || self.req_id_ex == [0; 3], "its request id has more than 16 bits")?;
        let wqe = Wqe(self);
        let is_key_wide = |sge: &Sge| sge.key >> LKEY_BITS != 0;
        match wqe.payload() {
            Payload::Sges(sges) if sges.iter().any(is_key_wide) => Err("an lkey has over 24 bits"),
            _ => Ok(wqe),
        }
    }
}

impl Wqe {
    pub fn raw(&self) -> &RawWqe {
        &self.0
    }

    pub fn op_type(&self) -> u8 {
        self.0.op_type()
    }

    /// Returns the address handle's number, the queue pair's number and its queue key.
    pub fn dest(&self) -> (u16, u16, u32) {
        (self.0.ah, self.0.dest_qpn, self.0.qkey)
    }

    pub fn imm(&self) -> Option<u32> {
        (self.0.ctrl1 & HAS_IMM != 0).then_some(self.0.imm)
    }

    pub fn is_inline(&self) -> bool {
        self.0.ctrl1 & INLINE != 0
    }

    pub fn is_high_pps(&self) -> bool {
        self.0.ctrl3 & HIGH_PPS != 0
    }

    pub fn wants_completion(&self) -> bool {
        self.0.ctrl2 & COMP_REQ != 0
    }

    /// Returns the target's memory, if this is a read or a write.
    pub fn remote(&self) -> Sge {
        self.0.buffers[0]
    }

    /// Returns the local data, cut off at the end of the WQE.
    pub fn payload(&self) -> Payload<'_> {
        let local = &self.0.buffers[usize::from(self.op_type() != OP_SEND)..];
        let (bytes, count) = (bytemuck::cast_slice(local), usize::from(self.0.length));
        if self.is_inline() {
            Payload::Inline(&bytes[..count.min(bytes.len())])
        } else {
            Payload::Sges(&local[..count.min(local.len())])
        }
    }

    pub fn len(&self) -> u64 {
        match self.payload() {
            Payload::Inline(bytes) => bytes.len() as u64,
            Payload::Sges(sges) => sges.iter().map(|sge| u64::from(sge.len)).sum(),
        }
    }

    /// Checks the operation and its lengths. A mistake in them fails only this request.
    pub fn check_request(&self, qp: &QpAttr, spec: &AdapterSpec) -> Result<(), Status> {
        let is_wide = qp.sq_bytes == qp.max_send_wr * WIDE_LEN as u32;
        let is_supported = match self.op_type() {
            OP_SEND => true,
            OP_READ => qp.is_srd && spec.rdma_read && !self.is_inline() && self.imm().is_none(),
            OP_WRITE => qp.is_srd && spec.rdma_write && (is_wide || !self.is_inline()),
            _ => false,
        };
        ensure(is_supported, Status::UNSUPPORTED_OP)?;
        let (count, len) = (self.0.length, self.len());
        let is_send = self.op_type() == OP_SEND;
        let is_count_valid = match self.is_inline() {
            true => count <= if is_wide { spec.inline_size_ex } else { limits::INLINE },
            false if is_send => count <= limits::SQ_SGE,
            false => count == 1,
        };
        let is_len_valid = match is_send {
            true => len <= limits::MTU.into(),
            false => len <= limits::RDMA_SIZE.into() && len == u64::from(self.remote().len),
        };
        ensure(is_count_valid && is_len_valid, Status::BAD_LENGTH)
    }
}
