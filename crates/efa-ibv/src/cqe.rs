//! A CQE, in the adapter's format: rdma-core's `efa_io_rx_cdesc_ex`, which starts as a send's does.
//!
//! | Word | Holds, from the lowest bit |
//! |---|---|
//! | 0 | request id: 16, status: 8, flags: 8, our QPN: 16, length: 16 |
//! | 1 | the sender's AHN: 16, its QPN: 16, immediate data: 32 |
//! | 2 and 3 | the upper 16 bits of a write's length, or the GID of a sender without an AHN |

use std::marker::PhantomData;

/// The words of a CQE.
pub(crate) type Entry = [u64; 4];

const STATUS: u32 = 0xff << 16;
/// The bit that changes each time the ring wraps.
pub(crate) const PHASE: u32 = 1 << 24;
const QUEUE: u32 = 3 << 25;
pub(crate) const SEND_QUEUE: u32 = 1 << 25;
pub(crate) const RECV_QUEUE: u32 = 2 << 25;
pub(crate) const HAS_IMM: u32 = 1 << 27;
const OP_TYPE: u32 = 7 << 28;
pub(crate) const RDMA_WRITE: u32 = 2 << 28;
pub(crate) const UNSOLICITED: u32 = 1 << 31;

/// The AHN of a sender that has no address handle.
pub const NO_AHN: u16 = 0xffff;
/// Marks the `wr_id` of a receive for libibverbs, which gives an error CQE no opcode.
pub(crate) const RECV_WR_ID: u64 = 1 << 32;

/// What a successful CQE completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    /// A WQE of the send queue: a send, a read or a write.
    Send,
    /// A received packet.
    Recv,
    /// A peer's RDMA write with immediate data.
    RecvRdmaWithImm,
}

/// A CQE that a poll has taken. Only a successful receive has the fields from `byte_len` on.
#[derive(Clone, Copy, Debug)]
pub struct Cqe<'a> {
    /// The first half of word 0.
    head: u32,
    at: *const Entry,
    cq: PhantomData<&'a Entry>,
}

impl Cqe<'_> {
    /// # Safety
    /// The entry stays mapped for the result's lifetime.
    #[inline(always)]
    pub(crate) unsafe fn new(head: u32, at: *const Entry) -> Self {
        Self { head, at, cq: PhantomData }
    }

    #[inline(always)]
    fn field<T, const OFFSET: usize>(&self) -> T {
        // SAFETY: the entry is mapped, and each caller names an aligned integer or bytes within it.
        unsafe { self.at.byte_add(OFFSET).cast::<T>().read_volatile() }
    }

    /// Returns the id of the work request, unless the CQE is [unsolicited](Self::is_unsolicited).
    #[inline(always)]
    pub fn id(&self) -> u16 {
        self.head as u16
    }

    /// Returns the number of the local queue pair.
    #[inline(always)]
    pub fn qpn(&self) -> u16 {
        self.field::<_, 4>()
    }

    /// Returns whether the CQE is of a send queue, whether it succeeded or not.
    #[inline(always)]
    pub fn is_send(&self) -> bool {
        self.head & QUEUE == SEND_QUEUE
    }

    /// Returns what the CQE completes, or `None` for an error CQE.
    #[inline(always)]
    pub fn opcode(&self) -> Option<Opcode> {
        if self.head & (STATUS | QUEUE) == SEND_QUEUE {
            Some(Opcode::Send)
        } else if self.head & (STATUS | OP_TYPE) == RDMA_WRITE {
            Some(Opcode::RecvRdmaWithImm)
        } else {
            (self.head & STATUS == 0).then_some(Opcode::Recv)
        }
    }

    /// Returns EFA's status, which is 0 for success. Another vendor's error becomes the nearest one.
    #[inline(always)]
    pub fn vendor_err(&self) -> u32 {
        (self.head & STATUS) >> 16
    }

    /// Returns whether the CQE is of a peer's write that consumed no posted receive.
    #[inline(always)]
    pub fn is_unsolicited(&self) -> bool {
        self.head & UNSOLICITED != 0
    }

    /// Returns the length of the packet, or of the peer's write.
    #[inline(always)]
    pub fn byte_len(&self) -> u32 {
        let is_write = self.head & OP_TYPE == RDMA_WRITE;
        let high = if is_write { self.field::<u16, 16>() } else { 0 };
        u32::from(self.field::<u16, 6>()) | u32::from(high) << 16
    }

    /// Returns the number of our address handle for the sender's adapter, or [`NO_AHN`].
    #[inline(always)]
    pub fn ahn(&self) -> u16 {
        self.field::<_, 8>()
    }

    /// Returns the number of the sender's queue pair.
    #[inline(always)]
    pub fn src_qp(&self) -> u16 {
        self.field::<_, 10>()
    }

    /// Returns the immediate data of a peer's write, in the order that `Operation` takes it.
    #[inline(always)]
    pub fn imm_data(&self) -> u32 {
        self.field::<u32, 12>().to_be()
    }

    /// Returns the immediate data of a packet, if it has any.
    #[inline(always)]
    pub fn packet_immediate(&self) -> Option<u32> {
        (self.head & HAS_IMM != 0).then(|| self.imm_data())
    }

    /// Returns the GID of a packet's sender that has no AHN. It means nothing unless the queue was
    /// created [`with_sgid`](crate::CqInit::with_sgid).
    pub fn sgid(&self) -> Option<[u8; 16]> {
        (self.ahn() == NO_AHN && self.head & OP_TYPE != RDMA_WRITE).then(|| self.field::<_, 16>())
    }
}
