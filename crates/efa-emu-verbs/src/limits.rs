//! The attributes of an adapter.

pub const MTU: usize = 8928;
pub const INLINE: usize = 32;
pub const RDMA_SIZE: usize = 1 << 30;
/// What UD takes from the start of every receive buffer.
pub const UD_HEADER: usize = 40;

pub const SQ_WR: u32 = 4096;
pub const SQ_SGE: usize = 2;
/// Descriptors, of which a receive takes as many as its queue allows it SGEs.
pub const RQ_WR: u32 = 32768;
pub const RQ_SGE: usize = 3;
pub const CQE: u32 = 1 << 20;

pub const ADAPTERS: usize = efa_emu::Options::MAX_ADAPTERS as usize;
pub const QP: u16 = 256;
pub const CQ: usize = 512;
pub const MR: usize = 1 << 18;
pub const AH: usize = 1024;
