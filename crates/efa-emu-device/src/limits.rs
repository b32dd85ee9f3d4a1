//! The limits of an adapter. Those on objects are for all processes together.

/// The longest packet.
pub const MTU: u32 = 8928;
/// The most inline bytes in a 64-byte WQE.
pub const INLINE: u16 = 32;
/// The longest RDMA request.
pub const RDMA_SIZE: u32 = 1 << 30;

/// The most bytes in the ring of a send queue.
pub const SQ_BYTES: u32 = SQ_WR * 64;
/// The most WQEs in a send queue.
pub const SQ_WR: u32 = 4096;
/// The fewest WQEs in a send queue.
pub const MIN_SQ_WR: u16 = 16;
/// The most 64-byte lines that one write to a send queue's doorbell may announce.
pub const TX_BATCH: u16 = 16;
/// The most SGEs in a send.
pub const SQ_SGE: u16 = 2;
/// The most descriptors in a receive queue. A receive takes one for each SGE.
pub const RQ_WR: u32 = 32768;
/// The most SGEs in a receive.
pub const RQ_SGE: u16 = 3;
/// The most entries in a completion queue.
pub const CQE: u32 = 1 << 20;
/// The highest value of a completion counter, after which it wraps.
pub const CNTR_VALUE: u64 = (1 << 31) - 1;

/// The most protection domains.
pub const PD: u32 = 256;
/// The most queue pairs.
pub const QP: u32 = 256;
/// The most completion queues.
pub const CQ: u32 = 512;
/// The most completion counters.
pub const CNTR: u32 = 512;
/// The most memory regions.
pub const MR: u32 = 1 << 18;
/// The most address handles.
pub const AH: u32 = 1024;

/// Returns how many rings make up a completion queue. Only the first generation has several.
pub fn sub_cqs(spec: &efa_emu::AdapterSpec) -> u16 {
    if spec.part_id == 0xefa0 { 2 } else { 1 }
}
