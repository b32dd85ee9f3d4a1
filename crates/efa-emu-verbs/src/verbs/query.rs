//! What an adapter says about itself.

use std::ffi::c_int;
use std::mem::offset_of;

use efa_device::Gid;
use rustix::io::Errno;

use super::context::Context;
use super::device::text;
use super::{code, ensure, or_errno, write_sized};
use crate::{Result, limits};
use efa_ibv::sys::*;

const PKEY: u16 = 0xffff;

/// There is one port, with one GID and one partition key.
fn only(port: impl Into<u32>, index: impl Into<i64>) -> Result<()> {
    ensure(port.into() == 1 && index.into() == 0, Errno::INVAL)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_device(
    context: *mut ibv_context,
    attr: *mut ibv_device_attr,
) -> c_int {
    // SAFETY: the program passes a context that this library opened and has not closed.
    let device = unsafe { Context::of(context) }.device;
    let found = ibv_device_attr {
        fw_ver: text(b"emulated").unwrap_or([0; _]),
        node_guid: device.node.0.to_be(),
        max_mr_size: 1 << 40,
        page_size_cap: 0xffff_f000,
        vendor_id: 0x1d0f,
        vendor_part_id: device.profile.adapter().part_id,
        hw_ver: device.profile.adapter().part_id,
        max_qp: limits::QP.into(),
        max_qp_wr: limits::SQ_WR,
        max_sge: limits::SQ_SGE as u32,
        max_sge_rd: 1,
        max_cq: limits::CQ as u32,
        max_cqe: limits::CQE,
        max_mr: limits::MR as u32,
        max_pd: 256,
        max_ah: limits::AH as u32,
        max_pkeys: 1,
        phys_port_cnt: 1,
        ..Default::default()
    };
    // SAFETY: the pointers written are the program's output arguments, which are valid.
    unsafe { attr.write(found) };
    0
}

#[unsafe(no_mangle)]
unsafe extern "C" fn efadv_query_device(
    context: *mut ibv_context,
    attr: *mut efadv_device_attr,
    len: u32,
) -> c_int {
    // SAFETY: the program passes a context that this library opened and has not closed.
    let device_caps = unsafe { Context::of(context) }.device.caps();
    let has_rdma = device_caps & EFADV_DEVICE_ATTR_CAPS_RDMA_READ != 0;
    let found = efadv_device_attr {
        comp_mask: 0,
        max_sq_wr: limits::SQ_WR,
        max_rq_wr: limits::RQ_WR,
        max_sq_sge: limits::SQ_SGE as u16,
        max_rq_sge: limits::RQ_SGE as u16,
        inline_buf_size: limits::INLINE as u16,
        inline_buf_size_ex: limits::INLINE as u16,
        device_caps,
        max_rdma_size: if has_rdma { limits::RDMA_SIZE as u32 } else { 0 },
    };
    let least = offset_of!(efadv_device_attr, inline_buf_size_ex);
    // SAFETY: the program passes an output structure of `len` bytes.
    code(unsafe { write_sized(found, attr, len as usize, least) })
}

pub unsafe extern "C" fn port(
    _: *mut ibv_context,
    port: u8,
    attr: *mut ibv_port_attr,
    len: usize,
) -> c_int {
    let found = ibv_port_attr {
        state: IBV_PORT_ACTIVE,
        max_mtu: IBV_MTU_4096,
        active_mtu: IBV_MTU_4096,
        gid_tbl_len: 1,
        max_msg_sz: limits::MTU as u32,
        pkey_tbl_len: 1,
        lmc: 1,
        max_vl_num: 1,
        // Four lanes of 25 Gb/s, and the link is up.
        active_width: 2,
        active_speed: 32,
        phys_state: 5,
        ..Default::default()
    };
    // SAFETY: the program passes an output structure of `len` bytes.
    code(only(port, 0).and_then(|()| unsafe { write_sized(found, attr, len, 0) }))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_port(
    context: *mut ibv_context,
    number: u8,
    attr: *mut ibv_port_attr,
) -> c_int {
    // SAFETY: `attr` is at least the first, shortest form of the structure, which this symbol has.
    unsafe { port(context, number, attr, size_of::<ibv_port_attr>()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_gid(
    context: *mut ibv_context,
    port: u8,
    index: c_int,
    gid: *mut Gid,
) -> c_int {
    // SAFETY: `gid` is the program's output argument, and the context is open.
    let write = |()| unsafe { gid.write(Context::of(context).device.node.gid()) };
    or_errno(only(port, index).map(write).map(|()| 0), -1)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_gid_type(
    _: *mut ibv_context,
    port: u8,
    index: u32,
    kind: *mut u32,
) -> c_int {
    // SAFETY: the pointers written are the program's output arguments, which are valid.
    or_errno(only(port, index).map(|()| unsafe { kind.write(0) }).map(|()| 0), -1)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_ex(
    context: *mut ibv_context,
    port: u32,
    index: u32,
    entry: *mut ibv_gid_entry,
    _flags: u32,
    len: usize,
) -> c_int {
    // SAFETY: the program passes a context that this library opened and has not closed.
    let gid = unsafe { Context::of(context) }.device.node.gid();
    let found = ibv_gid_entry { gid, port_num: 1, ..Default::default() };
    // SAFETY: the program passes an output structure of `len` bytes.
    code(
        only(port, index)
            .and_then(|()| unsafe { write_sized(found, entry, len, size_of_val(&found)) }),
    )
}

#[unsafe(no_mangle)]
unsafe extern "C" fn _ibv_query_gid_table(
    context: *mut ibv_context,
    entries: *mut ibv_gid_entry,
    count: usize,
    flags: u32,
    len: usize,
) -> isize {
    if count == 0 {
        return -libc::EINVAL as isize;
    }
    // SAFETY: the context is open, and `entries` has room for an entry of `len` bytes.
    let error = unsafe { _ibv_query_gid_ex(context, 1, 0, entries, flags, len) };
    if error == 0 { 1 } else { -error as isize }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_query_pkey(
    _: *mut ibv_context,
    port: u8,
    index: c_int,
    pkey: *mut u16,
) -> c_int {
    // SAFETY: the pointers written are the program's output arguments, which are valid.
    or_errno(only(port, index).map(|()| unsafe { pkey.write(PKEY) }).map(|()| 0), -1)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_get_pkey_index(_: *mut ibv_context, port: u8, pkey: u16) -> c_int {
    or_errno(only(port, pkey ^ PKEY).map(|()| 0), -1)
}

#[unsafe(no_mangle)]
extern "C" fn efadv_get_max_sq_depth(_: *mut ibv_context, _attr: *const u8, _len: u32) -> c_int {
    limits::SQ_WR as c_int
}

/// `attr` is a mask of 64 bits, and then the number of SGEs.
#[unsafe(no_mangle)]
extern "C" fn efadv_get_max_rq_depth(_: *mut ibv_context, attr: &[u32; 3], _len: u32) -> c_int {
    match *attr {
        [0, 0, sges] if (1..=limits::RQ_SGE as u32).contains(&sges) => {
            (limits::RQ_WR / sges) as c_int
        }
        _ => -libc::EINVAL,
    }
}
