//! An extended queue pair, ready to send.

mod post;
mod receive;

use std::io;
use std::ptr::NonNull;
use std::sync::Arc;

use ibverbs_sys::{
    self as sys, ibv_cq, ibv_qp, ibv_qp_attr, ibv_qp_attr_mask as Mask, ibv_qp_cap, ibv_qp_ex,
    ibv_qp_init_attr_ex, ibv_qp_state, ibv_qp_type,
};

pub use self::post::{Payload, Target, Work};
pub use self::receive::RecvList;
use super::efadv::{self, QpInitAttr, WqAttr, inlen, libefa};
use super::{BareCq, Cq, Owner, PORT, Pd, created, destroy, status, unsupported};
use crate::{Caps, QpKind, WorkRing};

/// `IBV_QP_INIT_ATTR_{PD, SEND_OPS_FLAGS}`.
const INIT_ATTR_MASK: u32 = 1 | 64;
/// `IBV_QP_EX_WITH_*`.
const WITH_WRITES: u64 = 1 | 2;
const WITH_SENDS: u64 = 4 | 8;
const WITH_READ: u64 = 16;

#[derive(Clone, Copy, Debug)]
pub struct QpShape {
    pub kind: QpKind,
    pub caps: Caps,
    pub tx_depth: u32,
    pub rx_depth: u32,
    pub inline_size: u32,
    pub qkey: u32,
    /// `None` where it cannot be set.
    pub rnr_retry: Option<u8>,
}

#[derive(Debug)]
pub struct Qp {
    /// Its length depends on the release of rdma-core, so no reference is ever made of it.
    raw: NonNull<ibv_qp_ex>,
    pub owner: Owner,
    _pd: Arc<Pd>,
}

// SAFETY: it belongs to no thread, and is not `Sync`.
unsafe impl Send for Qp {}

impl Qp {
    /// It is to be dropped before `cq`, which takes all its completions.
    pub fn construct(pd: &Arc<Pd>, cq: &Cq, shape: &QpShape) -> io::Result<Self> {
        Self::ready(pd, make(pd, cq.plain(), cq.plain(), shape)?, shape)
    }

    /// It is to be dropped before `tx` and `rx`.
    pub fn construct_with_bare(
        pd: &Arc<Pd>,
        tx: &BareCq,
        rx: &BareCq,
        shape: &QpShape,
    ) -> io::Result<Self> {
        Self::ready(pd, make(pd, tx.raw(), rx.raw(), shape)?, shape)
    }

    fn ready(pd: &Arc<Pd>, made: NonNull<ibv_qp>, shape: &QpShape) -> io::Result<Self> {
        let qp = Self { raw: made.cast(), owner: Owner::default(), _pd: pd.clone() };
        // SAFETY: the queue pair is ours.
        if unsafe { sys::ibv_qp_to_qp_ex(qp.plain()) } != qp.raw.as_ptr() || !qp.has_its_slots() {
            return Err(unsupported());
        }
        let attr = ibv_qp_attr {
            port_num: PORT,
            qkey: shape.qkey,
            rnr_retry: shape.rnr_retry.unwrap_or(0),
            ..Default::default()
        };
        let rnr_retry = shape.rnr_retry.map_or(Mask(0), |_| Mask::IBV_QP_RNR_RETRY);
        let address = Mask::IBV_QP_PKEY_INDEX | Mask::IBV_QP_PORT | Mask::IBV_QP_QKEY;
        for (qp_state, mask) in [
            (ibv_qp_state::IBV_QPS_INIT, address),
            (ibv_qp_state::IBV_QPS_RTR, Mask(0)),
            (ibv_qp_state::IBV_QPS_RTS, Mask::IBV_QP_SQ_PSN | rnr_retry),
        ] {
            let (mut attr, mask) = (ibv_qp_attr { qp_state, ..attr }, mask | Mask::IBV_QP_STATE);
            // SAFETY: both pointers are valid.
            status(unsafe { sys::ibv_modify_qp(qp.plain(), &mut attr, mask.0 as i32) })?;
        }
        Ok(qp)
    }

    /// What lets later calls go unchecked, but for those of RDMA.
    fn has_its_slots(&self) -> bool {
        let qp = self.raw.as_ptr();
        // SAFETY: the queue pair is ours, and extended.
        unsafe {
            ((*qp).wr_start.is_some() && (*qp).wr_complete.is_some() && (*qp).wr_send.is_some())
                && (*qp).wr_send_imm.is_some()
                && ((*qp).wr_set_sge.is_some() && (*qp).wr_set_sge_list.is_some())
                && ((*qp).wr_set_inline_data.is_some() && (*qp).wr_set_ud_addr.is_some())
        }
    }

    /// Drops its requests and receives without completions. It then takes no more, from either side.
    pub fn reset(&mut self) -> io::Result<()> {
        let mut attr = ibv_qp_attr { qp_state: ibv_qp_state::IBV_QPS_RESET, ..Default::default() };
        // SAFETY: both pointers are valid.
        status(unsafe { sys::ibv_modify_qp(self.plain(), &mut attr, Mask::IBV_QP_STATE.0 as i32) })
    }

    /// Its send queue and its receive queue.
    pub fn rings(&self) -> io::Result<(WorkRing, WorkRing)> {
        let query = libefa()?.query_qp_wqs.ok_or_else(unsupported)?;
        let (mut sq, mut rq) = (WqAttr::default(), WqAttr::default());
        // SAFETY: the queue pair is ours, and the size is right.
        status(unsafe { query(self.plain(), &raw mut sq, &raw mut rq, inlen(&sq)) })?;
        efadv::check_mask(sq.comp_mask | rq.comp_mask)?;
        let ring = |WqAttr { buffer, entry_size, num_entries, doorbell, max_batch, .. }| WorkRing {
            buffer,
            entry_size,
            entries: num_entries,
            doorbell,
            max_batch,
        };
        Ok((ring(sq), ring(rq)))
    }

    pub fn number(&self) -> u32 {
        // SAFETY: the queue pair is ours.
        unsafe { (*self.plain()).qp_num }
    }

    fn plain(&self) -> *mut ibv_qp {
        self.raw.as_ptr().cast()
    }
}

impl Drop for Qp {
    fn drop(&mut self) {
        // SAFETY: it is ours.
        destroy("a queue pair", self.owner, || unsafe { sys::ibv_destroy_qp(self.plain()) });
    }
}

fn make(
    pd: &Pd,
    send_cq: *mut ibv_cq,
    recv_cq: *mut ibv_cq,
    shape: &QpShape,
) -> io::Result<NonNull<ibv_qp>> {
    let (caps, context) = (&shape.caps, pd.context());
    let mut init = ibv_qp_init_attr_ex {
        send_cq,
        recv_cq,
        cap: ibv_qp_cap {
            max_send_wr: shape.tx_depth,
            max_recv_wr: shape.rx_depth,
            max_send_sge: 2,
            max_recv_sge: 1,
            max_inline_data: shape.inline_size,
        },
        qp_type: ibv_qp_type::IBV_QPT_UD,
        // EFA has no unsignalled requests.
        sq_sig_all: 1,
        comp_mask: INIT_ATTR_MASK,
        pd: pd.raw(),
        send_ops_flags: WITH_SENDS
            | if caps.rdma_read { WITH_READ } else { 0 }
            | if caps.rdma_write { WITH_WRITES } else { 0 },
        ..Default::default()
    };
    if shape.kind == QpKind::Datagram {
        let create = context.extension()?.create_qp_ex.ok_or_else(unsupported)?;
        // SAFETY: the pointers are valid.
        return created(unsafe { create(context.raw(), &mut init) });
    }
    init.qp_type = ibv_qp_type::IBV_QPT_DRIVER;
    let mut efa = QpInitAttr {
        comp_mask: 0,
        driver_qp_type: efadv::QP_DRIVER_TYPE_SRD,
        flags: if caps.unsolicited_write_recv { efadv::QP_FLAGS_UNSOLICITED_WRITE_RECV } else { 0 },
        reserved: [0; 2],
    };
    // SAFETY: the pointers are valid, and the size is right.
    created(unsafe {
        (libefa()?.create_qp_ex)(context.raw(), &mut init, &raw mut efa, inlen(&efa))
    })
}
