//! Devices, and the small objects on them. A field that begins with `_` stands for unused ones.

use std::ffi::{c_int, c_void};

use efa_device::Gid;

use super::queues::*;

structs! {
    ibv_device {
        _ops: [usize; 2], node_type: u32, transport_type: u32, name: [u8; 64], dev_name: [u8; 64],
        dev_path: [u8; 256], ibdev_path: [u8; 256],
    }
    ibv_context_ops {
        _a: [usize; 11],
        poll_cq: slot!((*mut ibv_cq_ex, c_int, *mut ibv_wc) -> c_int),
        req_notify_cq: slot!((*mut ibv_cq_ex, c_int) -> c_int),
        _b: [usize; 12],
        post_send: slot!((*mut ibv_qp_ex, *mut ibv_send_wr, *mut *mut ibv_send_wr) -> c_int),
        post_recv: slot!((*mut ibv_qp_ex, *mut ibv_recv_wr, *mut *mut ibv_recv_wr) -> c_int),
        _c: [usize; 5],
    }
    ibv_context {
        device: *const ibv_device, ops: ibv_context_ops, cmd_fd: c_int, async_fd: c_int,
        num_comp_vectors: c_int, mutex: libc::pthread_mutex_t, abi_compat: usize,
    }
    verbs_context {
        query_port: slot!((*mut ibv_context, u8, *mut ibv_port_attr, usize) -> c_int),
        _a: [usize; 24],
        create_cq_ex: slot!((*mut ibv_context, *const ibv_cq_init_attr_ex) -> *mut ibv_cq_ex),
        _b: [usize; 7],
        create_qp_ex: slot!((*mut ibv_context, *mut ibv_qp_init_attr_ex) -> *mut ibv_qp_ex),
        _c: [usize; 5],
        sz: usize, context: ibv_context,
    }
    ibv_device_attr {
        fw_ver: [u8; 64], node_guid: u64, sys_image_guid: u64, max_mr_size: u64, page_size_cap: u64,
        vendor_id: u32, vendor_part_id: u32, hw_ver: u32, max_qp: u32, max_qp_wr: u32,
        device_cap_flags: u32, max_sge: u32, max_sge_rd: u32, max_cq: u32, max_cqe: u32,
        max_mr: u32, max_pd: u32, _a: [u32; 14], max_ah: u32, _b: [u32; 5], max_pkeys: u16,
        local_ca_ack_delay: u8, phys_port_cnt: u8,
    }
    ibv_port_attr {
        state: u32, max_mtu: u32, active_mtu: u32, gid_tbl_len: u32, port_cap_flags: u32,
        max_msg_sz: u32, _a: [u32; 2], pkey_tbl_len: u16, _b: [u8; 4], lmc: u8, max_vl_num: u8,
        _c: [u8; 3], active_width: u8, active_speed: u8, phys_state: u8, link_layer: u8, flags: u8,
    }
    ibv_gid_entry { gid: Gid, gid_index: u32, port_num: u32, gid_type: u32, ndev_ifindex: u32, }
    ibv_pd { context: *mut ibv_context, handle: u32, }
    ibv_mr {
        context: *mut ibv_context, pd: *mut ibv_pd, addr: *mut c_void, length: usize, handle: u32,
        lkey: u32, rkey: u32,
    }
    ibv_ah { context: *mut ibv_context, pd: *mut ibv_pd, handle: u32, }
    ibv_global_route { dgid: Gid, _a: u64, }
    ibv_ah_attr { grh: ibv_global_route, _a: [u8; 5], is_global: u8, port_num: u8, }
    ibv_comp_channel { context: *mut ibv_context, fd: c_int, refcnt: c_int, }
    efadv_device_attr {
        comp_mask: u64, max_sq_wr: u32, max_rq_wr: u32, max_sq_sge: u16, max_rq_sge: u16,
        inline_buf_size: u16, inline_buf_size_ex: u16, device_caps: u32, max_rdma_size: u32,
    }
    efadv_ah_attr { comp_mask: u64, ahn: u16, _a: [u8; 6], }
    efadv_mr_attr {
        comp_mask: u64, ic_id_validity: u16, recv_ic_id: u16, rdma_read_ic_id: u16,
        rdma_recv_ic_id: u16,
    }
}
