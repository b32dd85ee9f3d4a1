//! The structures and constants of `<infiniband/verbs.h>` and `<infiniband/efadv.h>` that efa-rs
//! and its emulator use, for 64-bit Linux. rdma-core's manual pages document them.
//!
//! A field whose name begins with `_` is padding that stands for unused fields. An `ibv_cq` is the
//! start of an [`ibv_cq_ex`], and an `ibv_qp` of an [`ibv_qp_ex`], so one pointer type serves both.
//!
//! ```
//! use efa_ibv::sys::{IBV_QPS_INIT, ibv_qp_attr};
//!
//! let attr = ibv_qp_attr { qp_state: IBV_QPS_INIT, port_num: 1, ..Default::default() };
//! assert_eq!(size_of_val(&attr), 144);
//! ```

#![allow(non_camel_case_types, missing_docs)]

#[cfg(test)]
mod check;

use std::ffi::{c_int, c_void};

/// Declares C structures whose default is all zeros. Padding stands in parentheses before a field,
/// or after `..` at the end.
macro_rules! structs {
    ($($name:ident {
        $($(($pad:ident: $pad_type:ty),)? $field:ident: $type:ty,)* $(..$end:ident: $end_type:ty)?
    })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub struct $name {
                $($(pub $pad: $pad_type,)? pub $field: $type,)* $(pub $end: $end_type,)?
            }

            impl std::fmt::Debug for $name {
                fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                    f.debug_struct(stringify!($name)).finish_non_exhaustive()
                }
            }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: zero is valid for integers, raw pointers and optional functions.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        check::layouts!($($name { $($field)* })*);
    };
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr,)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        check::values!($($name)*);
    };
}

/// The type of a function pointer that may be null.
macro_rules! function {
    (($($argument:ty),*) $(-> $result:ty)?) => {
        Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>
    };
}

type Cq = *mut ibv_cq_ex;
type Qp = *mut ibv_qp_ex;

constants! {
    IBV_NODE_UNSPECIFIED: u32 = 7,
    IBV_TRANSPORT_UNSPECIFIED: u32 = 4,
    IBV_FORK_ENABLED: u32 = 1,
    IBV_FORK_UNNEEDED: u32 = 2,
    IBV_PORT_ACTIVE: u32 = 4,
    IBV_MTU_4096: u32 = 5,
    IBV_ACCESS_LOCAL_WRITE: u32 = 1,
    IBV_ACCESS_REMOTE_WRITE: u32 = 2,
    IBV_ACCESS_REMOTE_READ: u32 = 4,
    IBV_ACCESS_OPTIONAL_RANGE: u32 = 0x3ff0_0000,
    IBV_WC_SUCCESS: u32 = 0,
    IBV_WC_LOC_LEN_ERR: u32 = 1,
    IBV_WC_LOC_PROT_ERR: u32 = 4,
    IBV_WC_WR_FLUSH_ERR: u32 = 5,
    IBV_WC_SEND: u32 = 0,
    IBV_WC_RDMA_WRITE: u32 = 1,
    IBV_WC_RECV: u32 = 128,
    IBV_WC_RECV_RDMA_WITH_IMM: u32 = 129,
    IBV_WC_WITH_IMM: u32 = 2,
    IBV_WC_EX_WITH_BYTE_LEN: u64 = 1,
    IBV_WC_EX_WITH_IMM: u64 = 2,
    IBV_WC_EX_WITH_QP_NUM: u64 = 4,
    IBV_WC_EX_WITH_SRC_QP: u64 = 8,
    IBV_WC_EX_WITH_SLID: u64 = 16,
    IBV_WC_EX_WITH_SL: u64 = 32,
    IBV_WC_EX_WITH_DLID_PATH_BITS: u64 = 64,
    IBV_WC_STANDARD_FLAGS: u64 = 127,
    IBV_CQ_INIT_ATTR_MASK_FLAGS: u32 = 1,
    IBV_CREATE_CQ_ATTR_SINGLE_THREADED: u32 = 1,
    IBV_QPT_UD: u32 = 4,
    IBV_QPT_DRIVER: u32 = 0xff,
    IBV_QP_INIT_ATTR_PD: u32 = 1,
    IBV_QP_INIT_ATTR_SEND_OPS_FLAGS: u32 = 64,
    IBV_QP_EX_WITH_RDMA_WRITE: u64 = 1,
    IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM: u64 = 2,
    IBV_QP_EX_WITH_SEND: u64 = 4,
    IBV_QP_EX_WITH_SEND_WITH_IMM: u64 = 8,
    IBV_QP_EX_WITH_RDMA_READ: u64 = 16,
    IBV_QPS_RESET: u32 = 0,
    IBV_QPS_INIT: u32 = 1,
    IBV_QPS_RTR: u32 = 2,
    IBV_QPS_RTS: u32 = 3,
    IBV_QPS_ERR: u32 = 6,
    IBV_QP_STATE: u32 = 1,
    IBV_QP_CUR_STATE: u32 = 2,
    IBV_QP_PKEY_INDEX: u32 = 1 << 4,
    IBV_QP_PORT: u32 = 1 << 5,
    IBV_QP_QKEY: u32 = 1 << 6,
    IBV_QP_RNR_RETRY: u32 = 1 << 11,
    IBV_QP_SQ_PSN: u32 = 1 << 16,
    IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS: u32 = 1,
    IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES: u32 = 2,
    IBV_WR_RDMA_WRITE: u32 = 0,
    IBV_WR_SEND: u32 = 2,
    IBV_WR_SEND_WITH_IMM: u32 = 3,
    IBV_SEND_SIGNALED: u32 = 2,
    IBV_SEND_INLINE: u32 = 8,
    EFADV_DEVICE_ATTR_CAPS_RDMA_READ: u32 = 1,
    EFADV_DEVICE_ATTR_CAPS_RNR_RETRY: u32 = 2,
    EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID: u32 = 4,
    EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE: u32 = 8,
    EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV: u32 = 16,
    EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF: u32 = 32,
    EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF: u64 = 1,
    EFADV_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM: u32 = 1,
    EFADV_COMP_CNTR_INIT_WITH_ERR_EXTERNAL_MEM: u32 = 2,
    EFADV_MEMORY_LOCATION_VA: u8 = 0,
    EFADV_MEMORY_LOCATION_DMABUF: u8 = 1,
    EFADV_WQ_CAPS_64_BIT_REQ_ID: u16 = 1,
    EFADV_QP_DRIVER_TYPE_SRD: u32 = 0,
    EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV: u16 = 1,
    EFADV_QP_FLAGS_INLINE_WRITE: u16 = 2,
    EFADV_SQ_DEPTH_ATTR_INLINE_WRITE: u32 = 1,
    EFADV_WR_EX_WITH_PROCESSING_HINTS: u64 = 1,
    EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE: u32 = 1,
    EFADV_WC_EX_WITH_SGID: u64 = 1,
    EFADV_WC_EX_WITH_IS_UNSOLICITED: u64 = 2,
}

structs! {
    ibv_device {
        (_ops: [usize; 2]), node_type: u32, transport_type: u32, name: [u8; 64], dev_name: [u8; 64],
        dev_path: [u8; 256], ibdev_path: [u8; 256],
    }
    ibv_context_ops {
        (_a: [usize; 11]),
        poll_cq: function!((*mut ibv_cq_ex, c_int, *mut ibv_wc) -> c_int),
        req_notify_cq: function!((*mut ibv_cq_ex, c_int) -> c_int),
        (_b: [usize; 12]),
        post_send: function!((*mut ibv_qp_ex, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int),
        post_recv: function!((*mut ibv_qp_ex, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int),
        .._c: [usize; 5]
    }
    ibv_context {
        device: *const ibv_device, ops: ibv_context_ops, cmd_fd: c_int, async_fd: c_int,
        num_comp_vectors: c_int, mutex: libc::pthread_mutex_t, abi_compat: usize,
    }
    verbs_context {
        query_port: function!((*mut ibv_context, u8, *mut ibv_port_attr, usize) -> c_int),
        (_a: [usize; 24]),
        create_cq_ex: function!((*mut ibv_context, *const ibv_cq_init_attr_ex) -> *mut ibv_cq_ex),
        (_b: [usize; 7]),
        create_qp_ex: function!((*mut ibv_context, *mut ibv_qp_init_attr_ex) -> *mut ibv_qp_ex),
        (_c: [usize; 5]),
        sz: usize, context: ibv_context,
    }
    ibv_device_attr {
        fw_ver: [u8; 64], node_guid: u64, sys_image_guid: u64, max_mr_size: u64, page_size_cap: u64,
        vendor_id: u32, vendor_part_id: u32, hw_ver: u32, max_qp: u32, max_qp_wr: u32,
        device_cap_flags: u32, max_sge: u32, max_sge_rd: u32, max_cq: u32, max_cqe: u32,
        max_mr: u32, max_pd: u32, (_a: [u32; 14]), max_ah: u32, (_b: [u32; 5]), max_pkeys: u16,
        local_ca_ack_delay: u8, phys_port_cnt: u8,
    }
    ibv_port_attr {
        state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: u32, port_cap_flags: u32,
        max_msg_sz: u32, (_a: [u32; 2]), pkey_tbl_len: u16, (_b: [u8; 4]), lmc: u8, max_vl_num: u8,
        (_c: [u8; 3]), active_width: u8, active_speed: u8, phys_state: u8, link_layer: u8, flags: u8,
    }
    ibv_gid_entry { gid: [u8; 16], gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32, }
    ibv_pd { context: *mut ibv_context, handle: u32, }
    ibv_mr {
        context: *mut ibv_context, pd: *mut ibv_pd, addr: *mut c_void, length: usize, handle: u32,
        lkey: u32, rkey: u32,
    }
    ibv_ah { context: *mut ibv_context, pd: *mut ibv_pd, handle: u32, }
    ibv_global_route {
        (_a: [u64; 0]), dgid: [u8; 16], flow_label: u32, sgid_index: u8, hop_limit: u8,
    }
    ibv_ah_attr { grh: ibv_global_route, (_a: [u8; 5]), is_global: u8, port_num: u8, }
    ibv_comp_channel { context: *mut ibv_context, fd: c_int, refcnt: c_int, }
    efadv_device_attr {
        comp_mask: u64, max_sq_wr: u32, max_rq_wr: u32, max_sq_sge: u16, max_rq_sge: u16,
        inline_buf_size: u16, inline_buf_size_ex: u16, device_caps: u32, max_rdma_size: u32,
    }
    efadv_ah_attr { comp_mask: u64, ahn: u16, .._a: [u8; 6] }
    efadv_mr_attr {
        comp_mask: u64, ic_id_validity: u16, recv_ic_id: u16, rdma_read_ic_id: u16,
        rdma_recv_ic_id: u16,
    }
    ibv_cq_init_attr_ex {
        cqe: u32, cq_context: *mut c_void, channel: *mut ibv_comp_channel, comp_vector: u32,
        wc_flags: u64, comp_mask: u32, flags: u32, parent_domain: *mut ibv_pd,
    }
    ibv_cq_ex {
        context: *mut ibv_context, channel: *mut ibv_comp_channel, cq_context: *mut c_void,
        handle: u32, cqe: u32, mutex: libc::pthread_mutex_t, cond: libc::pthread_cond_t,
        (_a: [u32; 3]), status: u32, wr_id: u64,
        start_poll: function!((Cq, *const u32) -> c_int),
        next_poll: function!((Cq) -> c_int),
        end_poll: function!((Cq)),
        read_opcode: function!((Cq) -> u32),
        read_vendor_err: function!((Cq) -> u32),
        read_byte_len: function!((Cq) -> u32),
        read_imm_data: function!((Cq) -> u32),
        read_qp_num: function!((Cq) -> u32),
        read_src_qp: function!((Cq) -> u32),
        read_wc_flags: function!((Cq) -> u32),
        read_slid: function!((Cq) -> u32),
        read_sl: function!((Cq) -> u8),
        read_dlid_path_bits: function!((Cq) -> u8),
        .._b: [usize; 5]
    }
    ibv_wc {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32,
        qp_num: u32, src_qp: u32, wc_flags: u32, pkey_index: u16, slid: u16, sl: u8,
        dlid_path_bits: u8,
    }
    efadv_cq_init_attr {
        comp_mask: u64, wc_flags: u64, flags: u64, buffer: *mut u8, length: u64, offset: u64,
        fd: c_int, .._a: [u8; 4]
    }
    efadv_cq_attr {
        comp_mask: u64, buffer: *mut u8, entry_size: u32, num_entries: u32, doorbell: *mut u32,
    }
    efadv_sq_depth_attr {
        comp_mask: u64, flags: u32, max_send_sge: u32, max_rdma_sge: u32, max_inline_data: u32,
    }
    efadv_qp { comp_mask: u64, wr_set_processing_hints: function!((*mut efadv_qp, u32)), }
    efadv_wq_attr {
        comp_mask: u64, buffer: *mut u8, entry_size: u32, num_entries: u32, doorbell: *mut u32,
        max_batch: u32, caps: u16, .._a: [u8; 2]
    }
    efadv_cq {
        comp_mask: u64,
        wc_read_sgid: function!((*mut efadv_cq, *mut [u8; 16]) -> c_int),
        wc_is_unsolicited: function!((*mut efadv_cq) -> bool),
    }
    ibv_comp_cntr { context: *mut ibv_context, handle: u32, }
    ibv_comp_cntr_caps { max_value: u64, max_counters: u32, supported_qp_attach_ops: u32, }
    ibv_comp_cntr_init_attr { comp_mask: u32, r#type: u32, flags: u32, }
    ibv_qp_attach_comp_cntr_attr { comp_mask: u32, op_mask: u32, }
    efadv_memory_location { ptr: *mut u8, offset: u64, fd: c_int, (_a: u32), r#type: u8, .._b: [u8; 7] }
    efadv_comp_cntr_init_attr {
        comp_mask: u64, flags: u32, (_a: u32), comp_cntr_ext_mem: efadv_memory_location,
        err_cntr_ext_mem: efadv_memory_location,
    }
    ibv_qp_cap {
        max_send_wr: u32, max_recv_wr: u32, max_send_sge: u32, max_recv_sge: u32,
        max_inline_data: u32,
    }
    ibv_qp_init_attr {
        qp_context: *mut c_void, send_cq: Cq, recv_cq: Cq, srq: usize, cap: ibv_qp_cap,
        qp_type: u32, sq_sig_all: c_int,
    }
    ibv_qp_init_attr_ex {
        qp_context: *mut c_void, send_cq: Cq, recv_cq: Cq, srq: usize, cap: ibv_qp_cap,
        qp_type: u32, sq_sig_all: c_int, comp_mask: u32, pd: *mut ibv_pd, (_a: [usize; 7]),
        send_ops_flags: u64,
    }
    efadv_qp_init_attr {
        comp_mask: u64, driver_qp_type: u32, flags: u16, sl: u8, (_a: u8), wr_flags: u64,
    }
    ibv_qp_attr {
        qp_state: u32, cur_qp_state: u32, (_a: [u32; 2]), qkey: u32, (_b: [u32; 4]), cap: ibv_qp_cap,
        (_c: [u64; 8]), pkey_index: u16, (_d: [u8; 7]), port_num: u8, (_e: [u8; 2]), rnr_retry: u8,
        .._f: [u8; 11]
    }
    ibv_qp {
        context: *mut ibv_context, qp_context: *mut c_void, pd: *mut ibv_pd, send_cq: Cq,
        recv_cq: Cq, srq: usize, handle: u32, qp_num: u32, state: u32, qp_type: u32,
        mutex: libc::pthread_mutex_t, cond: libc::pthread_cond_t, events_completed: u32,
    }
    ibv_qp_ex {
        qp_base: ibv_qp, comp_mask: u64, wr_id: u64, wr_flags: u32, (_a: [usize; 4]),
        wr_rdma_read: function!((Qp, u32, u64)),
        wr_rdma_write: function!((Qp, u32, u64)),
        wr_rdma_write_imm: function!((Qp, u32, u64, u32)),
        wr_send: function!((Qp)),
        wr_send_imm: function!((Qp, u32)),
        (_b: [usize; 2]),
        wr_set_ud_addr: function!((Qp, *mut ibv_ah, u32, u32)),
        (_c: usize),
        wr_set_inline_data: function!((Qp, *const u8, usize)),
        wr_set_inline_data_list: function!((Qp, usize, *const ibv_data_buf)),
        wr_set_sge: function!((Qp, u32, u64, u32)),
        wr_set_sge_list: function!((Qp, usize, *const ibv_sge)),
        wr_start: function!((Qp)),
        wr_complete: function!((Qp) -> c_int),
        wr_abort: function!((Qp)),
        .._d: [usize; 2]
    }
    ibv_sge { addr: u64, length: u32, lkey: u32, }
    ibv_data_buf { addr: *const u8, length: usize, }
    ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *const ibv_sge, num_sge: c_int, }
    ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *const ibv_sge, num_sge: c_int, opcode: u32,
        send_flags: u32, imm_data: u32, ah: *mut ibv_ah, remote_qpn: u32, remote_qkey: u32,
    }
}
