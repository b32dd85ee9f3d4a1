//! Work requests, and the WQEs that encode them: rdma-core's `efa_io_tx_wqe` and `efa_io_rx_desc`.
//!
//! A WQE of the send queue is these little-endian words:
//!
//! | Word | Holds, from the lowest bit |
//! |---|---|
//! | 0 | request id: 16, opcode and its flags: 8, phase and fixed flags: 8, QPN: 16, SGEs or inline bytes: 16 |
//! | 1 | immediate data: 32, AHN: 16, processing hints: 8 |
//! | 2 | queue key: 32 |
//! | 3 | from bit 16, the rest of a 64-bit request id. Our ids have 16 bits, so it is 0 |
//! | 4 on | for RDMA the remote range; then the SGEs, or the inline bytes |

use std::sync::Arc;
use std::{io, ptr};

use crate::Ah;
use crate::mmio::Quarter;
use crate::sys::{ibv_ah, ibv_sge};

/// The most inline bytes in a WQE of 64 bytes, which has them only for a send.
pub const NARROW_INLINE: usize = 32;
/// The most inline bytes in a WQE of 128 bytes.
pub const WIDE_INLINE: usize = 80;

const RDMA_READ: u64 = 1 << 16;
const RDMA_WRITE: u64 = 2 << 16;
const HAS_IMM: u64 = 1 << 20;
const INLINE_MSG: u64 = 1 << 21;
/// `meta_desc`, `first`, `last` and `comp_req`, which every WQE has.
const FIXED_FLAGS: u64 = 1 << 23 | 0b111 << 26;
/// The bit of word 0 that changes each time the ring wraps.
pub(crate) const PHASE: u64 = 1 << 24;
const HINT_HIGH_PPS: u64 = 1 << 48;
/// The bits above an lkey are reserved, and the adapter fails the queue pair if they are set.
const LKEY_MASK: u32 = (1 << 24) - 1;

/// What a work request does. Immediate data is passed as libibverbs takes it from the C provider:
/// in host order, although its type is big-endian.
#[derive(Clone, Copy, Debug)]
pub enum Operation {
    /// A send, with optional immediate data.
    Send(Option<u32>),
    /// An RDMA read, with the rkey and the remote address.
    Read(u32, u64),
    /// An RDMA write, with the rkey, the remote address and optional immediate data.
    Write(u32, u64, Option<u32>, Hint),
}

/// A processing hint. Where libibverbs posts the WQE, it needs a libefa that has hints.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hint {
    /// No hint.
    None,
    /// The request is part of a burst, whose packet rate matters more than its latency.
    HighPps,
}

/// The local memory of a work request.
#[derive(Clone, Copy, Debug)]
pub enum Payload {
    /// The address and the number of bytes that are copied into the WQE, so that the adapter need
    /// not fetch them. For a WQE of 64 bytes, zeros must follow them up to [`NARROW_INLINE`].
    Inline(*const u8, u32),
    /// One scatter/gather element.
    One(ibv_sge),
    /// Two scatter/gather elements, for a send.
    Two(ibv_sge, ibv_sge),
}

/// The remote queue pair of a work request.
#[derive(Debug)]
pub struct Dest {
    /// The bits of the first four words of a WQE that are the same for every request to it.
    words: [[u64; 2]; 2],
    pub(crate) raw_ah: *mut ibv_ah,
    ah: Arc<Ah>,
}

// SAFETY: `raw_ah` is the handle that `ah` owns, which belongs to no thread.
unsafe impl Send for Dest {}
// SAFETY: nothing changes a `Dest` or its handle.
unsafe impl Sync for Dest {}

impl Dest {
    /// Describes the queue pair `qpn` on the adapter of `ah`.
    pub fn new(ah: Arc<Ah>, qpn: u16, qkey: u32) -> Self {
        // Another vendor's device has no AHNs, and no WQE is encoded for it.
        let ahn = u64::from(ah.number().unwrap_or(0));
        let words = [[FIXED_FLAGS | u64::from(qpn) << 32, ahn << 32], [qkey.into(), 0]];
        Self { words, raw_ah: ah.handle.raw, ah }
    }

    /// Returns the address handle of the remote adapter.
    pub fn ah(&self) -> &Arc<Ah> {
        &self.ah
    }

    pub(crate) fn qpn_and_qkey(&self) -> (u32, u32) {
        ((self.words[0][0] >> 32) as u32, self.words[1][0] as u32)
    }
}

/// A batch of work requests that libibverbs has dropped.
#[derive(Debug)]
pub struct Refused {
    /// The error of `ibv_wr_complete`.
    pub error: io::Error,
    /// The id of each request.
    pub ids: Vec<u16>,
}

/// Returns the first two words, without the phase.
#[inline(always)]
fn head(id: u16, operation: Operation, payload: Payload, to: &Dest) -> (u64, u64) {
    let (opcode, immediate, hint) = match operation {
        Operation::Send(immediate) => (0, immediate, Hint::None),
        Operation::Read(..) => (RDMA_READ, None, Hint::None),
        Operation::Write(.., immediate, hint) => (RDMA_WRITE, immediate, hint),
    };
    let length = match payload {
        Payload::Inline(_, len) => INLINE_MSG | u64::from(len) << 48,
        Payload::One(_) => 1 << 48,
        Payload::Two(..) => 2 << 48,
    };
    let (has_imm, data) = immediate.map_or((0, 0), |data| (HAS_IMM, u32::from_be(data).into()));
    let hint = if hint == Hint::HighPps { HINT_HIGH_PPS } else { 0 };
    (to.words[0][0] | u64::from(id) | opcode | has_imm | length, to.words[0][1] | data | hint)
}

#[inline(always)]
fn range(len: u32, key: u32, addr: u64) -> Quarter {
    Quarter::Words(u64::from(len) | u64::from(key) << 32, addr)
}

#[inline(always)]
fn local(sge: ibv_sge) -> Quarter {
    range(sge.length, sge.lkey & LKEY_MASK, sge.addr)
}

/// Returns a WQE of 64 bytes.
///
/// # Safety
/// An inline payload is a send's, and [`NARROW_INLINE`] bytes of it are readable.
#[inline(always)]
pub(crate) unsafe fn narrow(
    id: u16,
    operation: Operation,
    payload: Payload,
    to: &Dest,
    phase: u64,
) -> [Quarter; 4] {
    let (first, second) = head(id, operation, payload, to);
    let [third, fourth] = match (operation, payload) {
        // SAFETY: the caller makes both halves readable.
        (_, Payload::Inline(at, _)) => unsafe {
            let at = at.cast::<[u64; 2]>();
            [Quarter::Loaded(at.read_unaligned()), Quarter::Loaded(at.add(1).read_unaligned())]
        },
        (_, Payload::Two(head, tail)) => [local(head), local(tail)],
        (Operation::Send(_), Payload::One(sge)) => [local(sge), Quarter::Loaded([0; 2])],
        (Operation::Read(key, addr) | Operation::Write(key, addr, ..), Payload::One(sge)) => {
            [range(sge.length, key, addr), local(sge)]
        }
    };
    [Quarter::Words(first | phase, second), Quarter::Loaded(to.words[1]), third, fourth]
}

/// Returns the two lines of a WQE of 128 bytes.
///
/// # Safety
/// An inline payload is readable.
#[inline(always)]
pub(crate) unsafe fn wide(
    id: u16,
    operation: Operation,
    payload: Payload,
    to: &Dest,
    phase: u64,
) -> [[Quarter; 4]; 2] {
    let zeros = Quarter::Loaded([0; 2]);
    let Payload::Inline(at, len) = payload else {
        // SAFETY: the payload is not inline.
        return [unsafe { narrow(id, operation, payload, to, phase) }, [zeros; 4]];
    };
    let mut data = [[0; 2]; WIDE_INLINE / 16];
    assert!(len as usize <= WIDE_INLINE, "an inline payload fits its WQE");
    // SAFETY: the caller makes the payload readable, and it fits `data`.
    unsafe { ptr::copy_nonoverlapping(at, data.as_mut_ptr().cast(), len as usize) };
    let [a, b, c, d, e] = data.map(Quarter::Loaded);
    let (first, second) = head(id, operation, payload, to);
    let (head, qkey) = (Quarter::Words(first | phase, second), Quarter::Loaded(to.words[1]));
    match operation {
        Operation::Send(_) => [[head, qkey, a, b], [c, d, e, zeros]],
        Operation::Read(key, addr) | Operation::Write(key, addr, ..) => {
            [[head, qkey, range(len, key, addr), a], [b, c, d, e]]
        }
    }
}

/// One descriptor of the receive queue, which can be posted any number of times.
#[derive(Clone, Copy, Debug)]
pub struct RecvWqe {
    /// The address; then the request id: 16, the length: 16, the lkey: 24, and two flags at the top.
    pub(crate) words: [u64; 2],
    /// Other vendors' keys have more than 24 bits.
    lkey: u32,
}

impl RecvWqe {
    const FIRST: u64 = 1 << 62;
    const LAST: u64 = 1 << 63;

    /// Describes a receive into one buffer. No packet fills more than 65535 bytes of it.
    #[inline]
    pub fn new(id: u16, sge: ibv_sge) -> Self {
        Self::part(id, sge, true, true)
    }

    /// Describes one buffer of a receive. Only the first has the id.
    #[inline]
    pub(crate) fn part(id: u16, sge: ibv_sge, is_first: bool, is_last: bool) -> Self {
        let (len, lkey) = (sge.length.min(u16::MAX.into()), sge.lkey & LKEY_MASK);
        let first = if is_first { Self::FIRST | u64::from(id) } else { 0 };
        let last = if is_last { Self::LAST } else { 0 };
        let word = first | u64::from(len) << 16 | u64::from(lkey) << 32 | last;
        Self { words: [sge.addr, word], lkey: sge.lkey }
    }

    /// Returns the request id, if this is the first buffer of its receive.
    pub(crate) fn id(&self) -> Option<u16> {
        (self.words[1] & Self::FIRST != 0).then_some(self.words[1] as u16)
    }

    pub(crate) fn sge(&self) -> ibv_sge {
        ibv_sge { addr: self.words[0], length: self.words[1] as u32 >> 16, lkey: self.lkey }
    }
}
