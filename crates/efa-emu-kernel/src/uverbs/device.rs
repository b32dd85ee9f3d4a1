//! What an adapter says about itself.

use bytemuck::{Pod, Zeroable};
use efa_emu_device::{ensure, limits};
use rustix::io::Errno;

use super::{CORE_OUT, Call, UHW_IN, UHW_OUT};
use crate::Result;

/// `efa_ibv_alloc_ucontext_resp`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct EfaContext {
    comp_mask: u32,
    cmds_supp_udata_mask: u32,
    sub_cqs_per_cq: u16,
    inline_buf_size: u16,
    max_llq_size: u32,
    max_tx_batch: u16,
    min_sq_wr: u16,
    inline_buf_size_ex: u16,
    reserved: u16,
}

/// The start of `ib_uverbs_ex_query_device_resp`. The plain response ends before `comp_mask`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Device {
    fw_ver: u64,
    node_guid: u64,
    sys_image_guid: u64,
    max_mr_size: u64,
    page_size_cap: u64,
    vendor_id: u32,
    vendor_part_id: u32,
    hw_ver: u32,
    max_qp: u32,
    max_qp_wr: u32,
    device_cap_flags: u32,
    max_sge: u32,
    max_sge_rd: u32,
    max_cq: u32,
    max_cqe: u32,
    max_mr: u32,
    max_pd: u32,
    unused: [u32; 14],
    max_ah: u32,
    unused2: [u32; 5],
    max_pkeys: u16,
    local_ca_ack_delay: u8,
    phys_port_cnt: u8,
    reserved: u32,
    comp_mask: u32,
    response_length: u32,
}

/// `efa_ibv_ex_query_device_resp`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EfaDevice {
    comp_mask: u32,
    max_sq_wr: u32,
    max_rq_wr: u32,
    max_sq_sge: u16,
    max_rq_sge: u16,
    max_rdma_size: u32,
    device_caps: u32,
}

/// `ib_uverbs_query_port_resp_ex`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Port {
    port_cap_flags: u32,
    max_msg_sz: u32,
    counters: [u32; 2],
    gid_tbl_len: u32,
    pkey_tbl_len: u16,
    lids: [u16; 2],
    state: u8,
    max_mtu: u8,
    active_mtu: u8,
    lmc: u8,
    max_vl_num: u8,
    unused: [u8; 3],
    active_width: u8,
    active_speed: u8,
    phys_state: u8,
    unused2: [u8; 7],
    active_speed_ex: u32,
}

/// `ib_uverbs_gid_entry`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct GidEntry {
    gid: [u8; 16],
    gid_index: u32,
    port_num: u32,
    gid_type: u32,
    netdev_ifindex: u32,
}

pub fn get_context(call: &mut Call<'_>) -> Result<()> {
    const NUM_COMP_VECTORS: u16 = 0;
    const CORE_SUPPORT: u16 = 1;
    const OPTIONAL_MR_ACCESS: u64 = 1;
    const KNOWS_TX_BATCH_AND_MIN_SQ_WR: u32 = 3;
    const UDATA_IN_QUERY_DEVICE_AND_CREATE_AH: u32 = 3;
    let known = call.attrs.input::<u32>(UHW_IN)? & KNOWS_TX_BATCH_AND_MIN_SQ_WR;
    ensure(known == KNOWS_TX_BATCH_AND_MIN_SQ_WR, Errno::OPNOTSUPP)?;
    let spec = call.options.profile.adapter();
    let context = EfaContext {
        cmds_supp_udata_mask: UDATA_IN_QUERY_DEVICE_AND_CREATE_AH,
        sub_cqs_per_cq: limits::sub_cqs(&spec),
        inline_buf_size: limits::INLINE,
        max_llq_size: limits::SQ_BYTES,
        max_tx_batch: limits::TX_BATCH,
        min_sq_wr: limits::MIN_SQ_WR,
        inline_buf_size_ex: spec.inline_size_ex,
        ..Default::default()
    };
    call.attrs.output(NUM_COMP_VECTORS, &if spec.cq_notifications { 32u32 } else { 1 })?;
    call.attrs.output(CORE_SUPPORT, &OPTIONAL_MR_ACCESS)?;
    call.attrs.output(UHW_OUT, &context)
}

pub fn query_device(call: &mut Call<'_>) -> Result<()> {
    let spec = call.options.profile.adapter();
    let device = Device {
        node_guid: efa_emu::node_guid(call.options.host, call.adapter).to_be(),
        max_mr_size: 1 << 40,
        page_size_cap: 0xffff_f000,
        vendor_id: 0x1d0f,
        vendor_part_id: spec.part_id,
        hw_ver: spec.part_id,
        max_qp: limits::QP,
        max_qp_wr: limits::SQ_WR,
        max_sge: limits::SQ_SGE.into(),
        max_sge_rd: 1,
        max_cq: limits::CQ,
        max_cqe: limits::CQE,
        max_mr: limits::MR,
        max_pd: limits::PD,
        max_ah: limits::AH,
        max_pkeys: 1,
        phys_port_cnt: 1,
        response_length: size_of::<Device>() as u32,
        ..Default::default()
    };
    call.attrs.output(CORE_OUT, &device)?;
    let has_rnr_retry = true;
    // In the order of the `EFA_QUERY_DEVICE_CAPS_*` bits.
    let caps = [
        spec.rdma_read,
        has_rnr_retry,
        spec.cq_notifications,
        spec.cq_with_sgid,
        spec.data_polling_128,
        spec.rdma_write,
        spec.unsolicited_write_recv,
        spec.cq_with_ext_mem,
        spec.comp_cntr,
        spec.req_id_64,
    ];
    let efa = EfaDevice {
        comp_mask: 0,
        max_sq_wr: limits::SQ_WR,
        max_rq_wr: limits::RQ_WR,
        max_sq_sge: limits::SQ_SGE,
        max_rq_sge: limits::RQ_SGE,
        max_rdma_size: if spec.rdma_read { limits::RDMA_SIZE } else { 0 },
        device_caps: caps.iter().rfold(0, |bits, &has| bits << 1 | u32::from(has)),
    };
    if call.attrs.has(UHW_OUT) { call.attrs.output(UHW_OUT, &efa) } else { Ok(()) }
}

/// There is one port.
fn check_port(call: &Call<'_>) -> Result<()> {
    const PORT_NUM: u16 = 0;
    ensure(call.attrs.input::<u64>(PORT_NUM)? == 1, Errno::INVAL)
}

pub fn query_port(call: &mut Call<'_>) -> Result<()> {
    const RESP: u16 = 1;
    const ACTIVE: u8 = 4;
    const MTU_4096: u8 = 5;
    const LINK_UP: u8 = 5;
    check_port(call)?;
    // InfiniBand's codes for 8 or 4 lanes of 50 Gb/s, 12 of 10, and 4 of 25, as the driver picks them.
    let (active_width, active_speed) = match call.options.profile.adapter().link_gbps {
        400.. => (4, 64),
        200.. => (2, 64),
        120.. => (8, 8),
        _ => (2, 32),
    };
    let port = Port {
        max_msg_sz: limits::MTU,
        gid_tbl_len: 1,
        pkey_tbl_len: 1,
        state: ACTIVE,
        max_mtu: MTU_4096,
        active_mtu: MTU_4096,
        lmc: 1,
        max_vl_num: 1,
        active_width,
        active_speed,
        phys_state: LINK_UP,
        active_speed_ex: active_speed.into(),
        ..Default::default()
    };
    call.attrs.output(RESP, &port)
}

/// The unit is 100 Mb/s.
pub fn query_port_speed(call: &mut Call<'_>) -> Result<()> {
    const RESP: u16 = 1;
    check_port(call)?;
    call.attrs.output(RESP, &(u64::from(call.options.profile.adapter().link_gbps) * 10))
}

fn gid_entry(call: &Call<'_>) -> GidEntry {
    let gid = efa_emu::gid(call.options.host, call.adapter);
    GidEntry { gid, port_num: 1, ..Default::default() }
}

pub fn query_gid_entry(call: &mut Call<'_>) -> Result<()> {
    const GID_INDEX: u16 = 1;
    const RESP_ENTRY: u16 = 3;
    check_port(call)?;
    ensure(call.attrs.input::<u64>(GID_INDEX)? == 0, Errno::INVAL)?;
    call.attrs.output(RESP_ENTRY, &gid_entry(call))
}

pub fn query_gid_table(call: &mut Call<'_>) -> Result<()> {
    const RESP_ENTRIES: u16 = 2;
    const RESP_NUM_ENTRIES: u16 = 3;
    call.attrs.output(RESP_ENTRIES, &gid_entry(call))?;
    call.attrs.output(RESP_NUM_ENTRIES, &1u64)
}
