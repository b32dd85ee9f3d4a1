//! Which queue pairs an adapter makes, and which changes of state it allows.

use efa_emu::Profile;
use rustix::io::Errno;

use crate::verbs::ensure;
use crate::{Result, limits};
use efa_ibv::sys::*;

pub fn check_features(
    attr: &ibv_qp_init_attr_ex,
    efa: Option<efadv_qp_init_attr>,
    profile: Profile,
) -> Result<()> {
    let write = IBV_QP_EX_WITH_RDMA_WRITE | IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM;
    let (rdma, flags) = match if efa.is_some() { profile } else { Profile::None } {
        Profile::None => (0, 0),
        Profile::Read | Profile::P4d => (IBV_QP_EX_WITH_RDMA_READ, 0),
        _ => (IBV_QP_EX_WITH_RDMA_READ | write, EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV),
    };
    let is_known = |efa: efadv_qp_init_attr| {
        efa.comp_mask == 0
            && efa.driver_qp_type == EFADV_QP_DRIVER_TYPE_SRD
            && efa.flags & !flags == 0
    };
    let is_supported = attr.qp_type == efa.map_or(IBV_QPT_UD, |_| IBV_QPT_DRIVER)
        && attr.comp_mask & !(IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_SEND_OPS_FLAGS) == 0
        && attr.send_ops_flags & !(IBV_QP_EX_WITH_SEND | IBV_QP_EX_WITH_SEND_WITH_IMM | rdma) == 0
        && efa.is_none_or(is_known);
    ensure(is_supported, Errno::OPNOTSUPP)
}

/// Rounds the depths up, as rdma-core does.
pub fn grant(cap: ibv_qp_cap) -> Result<ibv_qp_cap> {
    let sges = cap.max_recv_sge.max(1);
    let is_within = cap.max_send_wr <= limits::SQ_WR
        && cap.max_send_sge as usize <= limits::SQ_SGE
        && cap.max_recv_wr <= limits::RQ_WR / sges
        && sges as usize <= limits::RQ_SGE
        && cap.max_inline_data as usize <= limits::INLINE;
    ensure(is_within, Errno::INVAL)?;
    let max_recv_wr = (cap.max_recv_wr * sges).next_power_of_two() / sges;
    Ok(ibv_qp_cap { max_send_wr: cap.max_send_wr.next_power_of_two(), max_recv_wr, ..cap })
}

pub fn check_transition(from: u32, to: u32, mask: u32, is_srd: bool) -> Result<()> {
    let place = IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY;
    let rnr_retry = if is_srd { IBV_QP_RNR_RETRY } else { 0 };
    let (required, optional) = match (from, to) {
        (_, IBV_QPS_RESET | IBV_QPS_ERR) => (0, 0),
        (IBV_QPS_RESET, IBV_QPS_INIT) => (place, 0),
        (IBV_QPS_INIT, IBV_QPS_INIT) => (0, place),
        (IBV_QPS_INIT, IBV_QPS_RTR) => (0, IBV_QP_PKEY_INDEX | IBV_QP_QKEY),
        (IBV_QPS_RTR, IBV_QPS_RTS) => (IBV_QP_SQ_PSN, IBV_QP_CUR_STATE | IBV_QP_QKEY | rnr_retry),
        (IBV_QPS_RTS, IBV_QPS_RTS) => (0, IBV_QP_CUR_STATE | IBV_QP_QKEY),
        _ => return Err(Errno::INVAL),
    };
    ensure(mask & !(IBV_QP_STATE | optional) == required, Errno::INVAL)
}
