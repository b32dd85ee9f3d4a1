//! Completion queues, queue pairs and their work. A field that begins with `_` stands for unused
//! ones.

use std::ffi::{c_int, c_void};

use efa_device::Gid;

use super::device::*;

type Cq = *mut ibv_cq_ex;
type Qp = *mut ibv_qp_ex;

structs! {
    ibv_cq_init_attr_ex {
        cqe: u32, cq_context: *mut c_void, channel: *mut ibv_comp_channel, comp_vector: u32,
        wc_flags: u64, comp_mask: u32, flags: u32,
    }
    ibv_cq_ex {
        context: *mut ibv_context, channel: *mut ibv_comp_channel, cq_context: *mut c_void,
        handle: u32, cqe: u32, mutex: libc::pthread_mutex_t, cond: libc::pthread_cond_t,
        _a: [u32; 3], status: u32, wr_id: u64,
        start_poll: slot!((Cq, *const u32) -> c_int),
        next_poll: slot!((Cq) -> c_int),
        end_poll: slot!((Cq)),
        read_opcode: slot!((Cq) -> u32),
        read_vendor_err: slot!((Cq) -> u32),
        read_byte_len: slot!((Cq) -> u32),
        read_imm_data: slot!((Cq) -> u32),
        read_qp_num: slot!((Cq) -> u32),
        read_src_qp: slot!((Cq) -> u32),
        read_wc_flags: slot!((Cq) -> u32),
        read_slid: slot!((Cq) -> u32),
        read_sl: slot!((Cq) -> u8),
        read_dlid_path_bits: slot!((Cq) -> u8),
        _b: [usize; 5],
    }
    ibv_wc {
        wr_id: u64, status: u32, opcode: u32, vendor_err: u32, byte_len: u32, imm_data: u32,
        qp_num: u32, src_qp: u32, wc_flags: u32, pkey_index: u16, slid: u16, sl: u8,
        dlid_path_bits: u8,
    }
    efadv_cq_init_attr { comp_mask: u64, wc_flags: u64, }
    efadv_cq {
        comp_mask: u64,
        wc_read_sgid: slot!((*mut efadv_cq, *mut Gid) -> c_int),
        wc_is_unsolicited: slot!((*mut efadv_cq) -> bool),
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
        qp_type: u32, sq_sig_all: c_int, comp_mask: u32, pd: *mut ibv_pd, _a: [usize; 7],
        send_ops_flags: u64,
    }
    efadv_qp_init_attr { comp_mask: u64, driver_qp_type: u32, flags: u16, sl: u8, _a: u8, }
    ibv_qp_attr {
        qp_state: u32, cur_qp_state: u32, _a: [u32; 2], qkey: u32, _b: [u32; 4], cap: ibv_qp_cap,
        _c: [u64; 8], pkey_index: u16, _d: [u8; 7], port_num: u8, _e: [u8; 2], rnr_retry: u8,
    }
    ibv_qp {
        context: *mut ibv_context, qp_context: *mut c_void, pd: *mut ibv_pd, send_cq: Cq,
        recv_cq: Cq, srq: usize, handle: u32, qp_num: u32, state: u32, qp_type: u32,
        mutex: libc::pthread_mutex_t, cond: libc::pthread_cond_t, events_completed: u32,
    }
    ibv_qp_ex {
        qp_base: ibv_qp, comp_mask: u64, wr_id: u64, wr_flags: u32, _a: [usize; 4],
        wr_rdma_read: slot!((Qp, u32, u64)),
        wr_rdma_write: slot!((Qp, u32, u64)),
        wr_rdma_write_imm: slot!((Qp, u32, u64, u32)),
        wr_send: slot!((Qp)),
        wr_send_imm: slot!((Qp, u32)),
        _b: [usize; 2],
        wr_set_ud_addr: slot!((Qp, *mut ibv_ah, u32, u32)),
        _c: usize,
        wr_set_inline_data: slot!((Qp, *const u8, usize)),
        wr_set_inline_data_list: slot!((Qp, usize, *const ibv_data_buf)),
        wr_set_sge: slot!((Qp, u32, u64, u32)),
        wr_set_sge_list: slot!((Qp, usize, *const ibv_sge)),
        wr_start: slot!((Qp)),
        wr_complete: slot!((Qp) -> c_int),
        wr_abort: slot!((Qp)),
        _d: [usize; 2],
    }
    ibv_sge { addr: u64, length: u32, lkey: u32, }
    ibv_data_buf { addr: *const u8, length: usize, }
    ibv_recv_wr { wr_id: u64, next: *mut ibv_recv_wr, sg_list: *const ibv_sge, num_sge: c_int, }
    ibv_send_wr {
        wr_id: u64, next: *mut ibv_send_wr, sg_list: *const ibv_sge, num_sge: c_int, opcode: u32,
        send_flags: u32, imm_data: u32, ah: *mut ibv_ah, remote_qpn: u32, remote_qkey: u32,
    }
}
