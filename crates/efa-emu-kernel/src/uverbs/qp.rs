//! Queue pairs.

use bytemuck::{Pod, Zeroable};
use efa_emu_device::admin::{QpAttr, QpInfo, QpValues, Verb};
use efa_emu_device::ensure;
use rustix::io::Errno;

use super::{CORE_IN, CORE_OUT, Call, HANDLE, UHW_IN, UHW_OUT};
use crate::Result;

/// `efa_ibv_create_qp`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct EfaCreateQp {
    comp_mask: u32,
    rq_ring_size: u32,
    sq_ring_size: u32,
    driver_qp_type: u32,
    flags: u16,
    sl: u8,
    reserved: [u8; 5],
}

/// `efa_ibv_create_qp_resp`.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct EfaQp {
    comp_mask: u32,
    offsets_in_pages: [u32; 3],
    rq_mmap_key: u64,
    rq_mmap_size: u64,
    rq_db_mmap_key: u64,
    sq_db_mmap_key: u64,
    llq_desc_mmap_key: u64,
    send_sub_cq_idx: u16,
    recv_sub_cq_idx: u16,
    reserved: u32,
}

/// The end of `ib_uverbs_modify_qp` and of `ib_uverbs_query_qp_resp`, which are alike there.
#[derive(Clone, Copy, Default, Pod, Zeroable)]
#[repr(C)]
struct Values {
    qkey: u32,
    rq_psn: u32,
    sq_psn: u32,
    unused: [u32; 2],
    pkey_index: u16,
    alt_pkey_index: u16,
    state: u8,
    unused2: [u8; 7],
    port: u8,
    unused3: [u8; 2],
    rnr_retry: u8,
}

/// `ib_uverbs_modify_qp`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct ModifyQp {
    dests: [u32; 16],
    qp: u32,
    mask: u32,
    values: Values,
}

/// `ib_uverbs_query_qp_resp`.
#[derive(Clone, Copy, Pod, Zeroable)]
#[repr(C)]
struct QueriedQp {
    dests: [u32; 16],
    cap: [u32; 5],
    values: Values,
}

pub fn create(call: &mut Call<'_>) -> Result<()> {
    const PD_HANDLE: u16 = 2;
    const SRQ_HANDLE: u16 = 3;
    const SEND_CQ_HANDLE: u16 = 4;
    const RECV_CQ_HANDLE: u16 = 5;
    const CAP: u16 = 8;
    const TYPE: u16 = 9;
    const RESP_CAP: u16 = 13;
    const RESP_QP_NUM: u16 = 14;
    const UD: u64 = 4;
    const DRIVER_TYPE: u64 = 0xff;
    const UNSOLICITED_WRITE_RECV: u16 = 1;
    const REQ_ID_64: u16 = 2;
    let (attrs, efa) = (&call.attrs, call.attrs.input::<EfaCreateQp>(UHW_IN)?);
    let (qp_type, cap): (u64, [u32; 5]) = (attrs.input(TYPE)?, attrs.input(CAP)?);
    let is_supported = [UD, DRIVER_TYPE].contains(&qp_type)
        && !attrs.has(SRQ_HANDLE)
        && efa.driver_qp_type == 0
        && efa.flags & !(UNSOLICITED_WRITE_RECV | REQ_ID_64) == 0;
    ensure(is_supported, Errno::OPNOTSUPP)?;
    ensure(efa.comp_mask == 0 && efa.reserved == [0; 5], Errno::INVAL)?;
    let [max_send_wr, max_recv_wr, max_send_sge, max_recv_sge, max_inline_data] = cap;
    let attr = QpAttr {
        pd: attrs.handle(PD_HANDLE)?,
        send_cq: attrs.handle(SEND_CQ_HANDLE)?,
        recv_cq: attrs.handle(RECV_CQ_HANDLE)?,
        is_srd: qp_type == DRIVER_TYPE,
        unsolicited_write_recv: efa.flags & UNSOLICITED_WRITE_RECV != 0,
        req_id_64: efa.flags & REQ_ID_64 != 0,
        service_level: efa.sl,
        max_send_wr,
        max_recv_wr,
        max_send_sge,
        max_recv_sge,
        max_inline_data,
        sq_bytes: efa.sq_ring_size,
        rq_bytes: efa.rq_ring_size,
    };
    let info: QpInfo = call.verb(Verb::QpOpen(attr), &[])?;
    let efa = EfaQp {
        rq_mmap_key: info.rq_offset,
        rq_mmap_size: info.rq_len,
        rq_db_mmap_key: info.rq_doorbell_offset,
        sq_db_mmap_key: info.sq_doorbell_offset,
        llq_desc_mmap_key: info.sq_offset,
        send_sub_cq_idx: info.send_sub_cq,
        recv_sub_cq_idx: info.recv_sub_cq,
        ..Default::default()
    };
    call.attrs.set_handle(HANDLE, info.handle)?;
    call.attrs.output(RESP_CAP, &cap)?;
    call.attrs.output(RESP_QP_NUM, &info.handle)?;
    call.attrs.output(UHW_OUT, &efa)
}

pub fn modify(call: &mut Call<'_>) -> Result<()> {
    let ModifyQp { qp, mask, values, .. } = call.attrs.input(CORE_IN)?;
    let Values { state, qkey, sq_psn, rnr_retry, port, pkey_index, .. } = values;
    let values = QpValues { state, qkey, sq_psn, rnr_retry, port, pkey_index };
    call.verb(Verb::QpModify { qp, mask, values }, &[])
}

pub fn query(call: &mut Call<'_>) -> Result<()> {
    /// The state, partition key, port, queue key, RNR retries, PSN and capacities.
    const SUPPORTED: u32 = 1 | 1 << 4 | 1 << 5 | 1 << 6 | 1 << 11 | 1 << 16 | 1 << 19;
    let [_, _, qp, mask]: [u32; 4] = call.attrs.input(CORE_IN)?;
    ensure(mask & !SUPPORTED == 0, Errno::OPNOTSUPP)?;
    let (attr, values): (QpAttr, QpValues) = call.verb(Verb::QpQuery(qp), &[])?;
    let QpValues { state, qkey, sq_psn, rnr_retry, .. } = values;
    let queried = QueriedQp {
        dests: [0; 16],
        cap: [
            attr.max_send_wr,
            attr.max_recv_wr,
            attr.max_send_sge,
            attr.max_recv_sge,
            attr.max_inline_data,
        ],
        values: Values { state, qkey, sq_psn, rnr_retry, port: 1, ..Default::default() },
    };
    call.attrs.output(CORE_OUT, &queried)
}

pub fn destroy(call: &mut Call<'_>) -> Result<()> {
    const RESP_EVENTS_REPORTED: u16 = 1;
    call.verb::<()>(Verb::QpClose(call.attrs.handle(HANDLE)?), &[])?;
    call.attrs.output(RESP_EVENTS_REPORTED, &0u32)
}
