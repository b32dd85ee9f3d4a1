//! An extended queue pair, SRD or UD.

mod libibverbs;
mod post;

use std::io;
use std::sync::Arc;

use self::libibverbs::Batches;
use crate::handle::Handle;
use crate::library::{efa, verbs};
use crate::recv_ring::RecvRing;
use crate::send_ring::SendRing;
use crate::sys::*;
use crate::{CompCntr, Cq, DataPath, NARROW_INLINE, PORT, Pd, inlen, status, unsupported};

/// How to create a queue pair.
#[derive(Clone, Copy, Debug, Default)]
pub struct QpInit {
    /// The transport is EFA's Scalable Reliable Datagram, not UD.
    pub is_srd: bool,
    /// RDMA reads may be posted.
    pub rdma_read: bool,
    /// RDMA writes may be posted.
    pub rdma_write: bool,
    /// A peer's write with immediate data consumes no posted receive.
    pub unsolicited_write_recv: bool,
    /// The number of WQEs in the send queue.
    pub tx_depth: u32,
    /// The number of WQEs in the receive queue.
    pub rx_depth: u32,
    /// The most buffers in one receive. 0 counts as 1.
    pub rx_sges: u32,
    /// The most payload bytes in a WQE. Above [`NARROW_INLINE`], WQEs have 128 bytes, and a write
    /// may be inline too.
    pub inline_size: u32,
    /// SRD's service level.
    pub service_level: u8,
    /// The queue key that senders must give.
    pub qkey: u32,
    /// The number of RNR retries, if the adapter lets it be set.
    pub rnr_retry: Option<u8>,
}

/// An `ibv_qp_ex` in the state RTS. Drop it before its completion queues, or they leak.
#[derive(Debug)]
pub struct Qp {
    /// The structure's length depends on the release of rdma-core, so no reference to it is made.
    pub(crate) handle: Handle<ibv_qp_ex>,
    send_ring: SendRing,
    recv_ring: RecvRing,
    recv_pending: u32,
    batches: Batches,
    _pd: Arc<Pd>,
}

// SAFETY: the pointers lead into the queue pair that `handle` owns, which belongs to no thread.
unsafe impl Send for Qp {}
// SAFETY: only a post follows them, and a post borrows the queue pair exclusively.
unsafe impl Sync for Qp {}

impl Qp {
    /// Creates a queue pair, and takes it through INIT and RTR to RTS. It has the data path of its
    /// completion queues.
    ///
    /// # Errors
    /// `ENOMEM` if the adapter has no more queue pairs, `EOPNOTSUPP` if it or rdma-core lacks a
    /// feature, `EINVAL` for a depth beyond its limits or for queues on different data paths.
    pub fn construct(pd: &Arc<Pd>, send_cq: &Cq, recv_cq: &Cq, init: &QpInit) -> io::Result<Self> {
        Self::construct_with_cntrs(pd, send_cq, recv_cq, init, &[])
    }

    /// Creates a queue pair with counters, each with the `IBV_QP_ATTACH_COMP_CNTR_OP_*` that it counts.
    ///
    /// # Errors
    /// Those of [`construct`](Self::construct), and of `ibv_qp_attach_comp_cntr`.
    pub fn construct_with_cntrs(
        pd: &Arc<Pd>,
        send_cq: &Cq,
        recv_cq: &Cq,
        init: &QpInit,
        cntrs: &[(&CompCntr, u32)],
    ) -> io::Result<Self> {
        let [is_direct, other] = [send_cq, recv_cq].map(|cq| cq.data_path() == DataPath::Direct);
        if is_direct != other {
            return Err(io::Error::from_raw_os_error(libc::EINVAL));
        }
        let mut qp = Self {
            handle: make(pd, send_cq, recv_cq, init)?,
            send_ring: SendRing::NONE,
            recv_ring: RecvRing::NONE,
            recv_pending: 0,
            batches: Batches::default(),
            _pd: pd.clone(),
        };
        // SAFETY: the queue pair is live.
        let is_extended = unsafe { (verbs()?.ibv_qp_to_qp_ex)(qp.handle.raw) } == qp.handle.raw;
        if !is_extended || !qp.has_post_functions() {
            return Err(unsupported());
        }
        if is_direct {
            let [sq, rq] = qp.rings()?;
            (qp.send_ring, qp.recv_ring) =
                SendRing::new(&sq).zip(RecvRing::new(&rq)).ok_or_else(unsupported)?;
        } else if init.is_srd
            && let Some(table_of) = efa()?.efadv_qp_from_ibv_qp_ex
        {
            // SAFETY: libefa has made the queue pair, and its table lives as long.
            qp.batches.hints = unsafe {
                Some(table_of(qp.handle.raw)).filter(|&it| (*it).wr_set_processing_hints.is_some())
            };
        }
        cntrs.iter().try_for_each(|&(cntr, op_mask)| cntr.attach(&qp.handle, op_mask))?;
        let (qkey, rnr_retry) = (init.qkey, init.rnr_retry.unwrap_or(0));
        let attr = ibv_qp_attr { port_num: PORT, qkey, rnr_retry, ..Default::default() };
        qp.modify(IBV_QPS_INIT, attr, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY)?;
        qp.modify(IBV_QPS_RTR, attr, 0)?;
        qp.modify(
            IBV_QPS_RTS,
            attr,
            IBV_QP_SQ_PSN | init.rnr_retry.map_or(0, |_| IBV_QP_RNR_RETRY),
        )?;
        Ok(qp)
    }

    fn modify(&mut self, qp_state: u32, attr: ibv_qp_attr, mask: u32) -> io::Result<()> {
        let mut attr = ibv_qp_attr { qp_state, ..attr };
        // SAFETY: the queue pair is live, and `attr` is a whole `ibv_qp_attr`.
        status(unsafe { (verbs()?.ibv_modify_qp)(self.handle.raw, &mut attr, mask | IBV_QP_STATE) })
    }

    /// Returns whether each aligned 128 bytes of a peer's `IBV_WR_*` operation become visible to
    /// the processor in order.
    pub fn is_in_order_aligned_128(&self, opcode: u32) -> bool {
        let Ok(Some(query)) = verbs().map(|it| it.ibv_query_qp_data_in_order) else { return false };
        // SAFETY: the queue pair is live.
        let caps =
            unsafe { query(self.handle.raw, opcode, IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS) };
        caps.cast_unsigned() & IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES != 0
    }

    /// Moves to the state RESET, which drops all WQEs without CQEs and accepts no more packets.
    ///
    /// # Errors
    /// The error of `ibv_modify_qp`.
    pub fn reset(&mut self) -> io::Result<()> {
        self.modify(IBV_QPS_RESET, ibv_qp_attr::default(), 0)
    }

    /// Returns the ring and the doorbell of the send queue, and those of the receive queue.
    ///
    /// # Errors
    /// `EOPNOTSUPP` if libefa lacks `efadv_query_qp_wqs`, or reports attributes unknown to this
    /// crate.
    pub fn rings(&self) -> io::Result<[efadv_wq_attr; 2]> {
        let query = efa()?.efadv_query_qp_wqs.ok_or_else(unsupported)?;
        let [mut sq, mut rq] = [efadv_wq_attr::default(); 2];
        // SAFETY: the queue pair is live, and libefa writes at most `inlen` bytes of each structure.
        status(unsafe { query(self.handle.raw, &raw mut sq, &raw mut rq, inlen(&sq)) })?;
        if sq.comp_mask | rq.comp_mask == 0 { Ok([sq, rq]) } else { Err(unsupported()) }
    }

    /// Returns the queue pair number.
    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is live, and its number never changes.
        unsafe { (*self.handle.raw).qp_base.qp_num }
    }

    /// Returns whether this is a forked child's copy of its parent's queue pair.
    pub fn is_inherited(&self) -> bool {
        !self.handle.owner.is_this_process()
    }
}

fn make(pd: &Pd, send_cq: &Cq, recv_cq: &Cq, init: &QpInit) -> io::Result<Handle<ibv_qp_ex>> {
    let writes = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    let mut attr = ibv_qp_init_attr_ex {
        send_cq: send_cq.handle.raw,
        recv_cq: recv_cq.handle.raw,
        cap: ibv_qp_cap {
            max_send_wr: init.tx_depth,
            max_recv_wr: init.rx_depth,
            max_send_sge: 2,
            max_recv_sge: init.rx_sges.max(1),
            max_inline_data: init.inline_size,
        },
        qp_type: if init.is_srd { IBV_QPT_DRIVER } else { IBV_QPT_UD },
        // EFA has no unsignalled work requests.
        sq_sig_all: 1,
        comp_mask: IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS,
        pd: pd.handle.raw,
        send_ops_flags: (IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM)
            | if init.rdma_read { IBV_QP_EX_WITH_RDMA_READ } else { 0 }
            | if init.rdma_write { writes } else { 0 },
        ..Default::default()
    };
    let has_inline_write = init.rdma_write && init.inline_size as usize > NARROW_INLINE;
    // An older libefa rejects the flag.
    let has_hints = efa().is_ok_and(|efa| efa.efadv_qp_from_ibv_qp_ex.is_some());
    let mut srd = efadv_qp_init_attr {
        driver_qp_type: EFADV_QP_DRIVER_TYPE_SRD,
        flags: u16::from(init.unsolicited_write_recv) * EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV
            + u16::from(has_inline_write) * EFADV_QP_FLAGS_INLINE_WRITE,
        sl: init.service_level,
        wr_flags: u64::from(has_hints) * EFADV_WR_EX_WITH_PROCESSING_HINTS,
        ..Default::default()
    };
    let (context, destroy) = (&pd.context, verbs()?.ibv_destroy_qp);
    // SAFETY: the objects in `attr` are live, `extended` checks that `create_qp_ex` exists, and
    // libefa reads `inlen` bytes. The new queue pair has no other owner.
    unsafe {
        let raw = if init.is_srd {
            (efa()?.efadv_create_qp_ex)(context.0.raw, &mut attr, &raw mut srd, inlen(&srd))
        } else {
            (*context.extended()?).create_qp_ex.ok_or_else(unsupported)?(context.0.raw, &mut attr)
        };
        Handle::construct(raw, destroy)
    }
}
