//! An extended queue pair, SRD or UD.

pub mod post;

use std::io;
use std::sync::Arc;

use crate::handle::Handle;
use crate::library::{efa, verbs};
use crate::sys::*;
use crate::{Cq, PORT, Pd, inlen, status, unsupported};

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
    /// The most payload bytes in a WQE.
    pub inline_size: u32,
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
    _pd: Arc<Pd>,
}

impl Qp {
    /// Creates a queue pair, and takes it through INIT and RTR to RTS.
    ///
    /// # Errors
    /// `ENOMEM` if the adapter has no more queue pairs, `EOPNOTSUPP` if it or rdma-core lacks a
    /// feature, `EINVAL` for a depth beyond its limits.
    pub fn construct(pd: &Arc<Pd>, send_cq: &Cq, recv_cq: &Cq, init: &QpInit) -> io::Result<Self> {
        let mut qp = Self { handle: make(pd, send_cq, recv_cq, init)?, _pd: pd.clone() };
        // SAFETY: the queue pair is live.
        let is_extended = unsafe { (verbs()?.ibv_qp_to_qp_ex)(qp.handle.raw) } == qp.handle.raw;
        if !is_extended || !qp.has_post_functions() {
            return Err(unsupported());
        }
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

    /// Checks each function pointer that a send calls, so that sends need not.
    fn has_post_functions(&self) -> bool {
        let qp = self.handle.raw;
        // SAFETY: the queue pair is live and extended, and every release has these fields.
        unsafe {
            ((*qp).wr_start.is_some() && (*qp).wr_complete.is_some())
                && ((*qp).wr_send.is_some() && (*qp).wr_send_imm.is_some())
                && ((*qp).wr_set_sge.is_some() && (*qp).wr_set_sge_list.is_some())
                && ((*qp).wr_set_inline_data.is_some() && (*qp).wr_set_ud_addr.is_some())
        }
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
            max_recv_sge: 1,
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
    let mut srd = efadv_qp_init_attr {
        driver_qp_type: EFADV_QP_DRIVER_TYPE_SRD,
        flags: if init.unsolicited_write_recv { EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV } else { 0 },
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
