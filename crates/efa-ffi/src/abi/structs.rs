//! Objects, attributes and the arguments of calls.

use std::cell::Cell;
use std::ffi::c_char;

use efa_ext::Flags;

use super::*;
use crate::object::AnyRef;

/// The caller's own pointer, which is handed back and never followed.
pub type Context = usize;

/// The wire form of an address.
pub type RawAddr = [u8; efa_ext::Addr::LEN];

structs! {
    iovec { iov_base: *const u8, iov_len: usize }

    fi_provider {
        version: u32, fi_version: u32, context: [usize; 4], name: *const c_char,
        getinfo: Slot, fabric: Slot, cleanup: Slot,
    }

    fid { fclass: usize, context: Cell<Context>, ops: &'static fi_ops }
    fid_fabric { fid: fid, ops: &'static fi_ops_fabric, api_version: Cell<u32> }
    fid_domain { fid: fid, ops: &'static fi_ops_domain, mr: &'static fi_ops_mr }
    fid_av { fid: fid, ops: &'static fi_ops_av }
    fid_mr { fid: fid, mem_desc: u64, key: u64 }
    fid_eq { fid: fid, ops: &'static fi_ops_eq }
    fid_cq { fid: fid, ops: &'static fi_ops_cq }
    fid_cntr { fid: fid, ops: &'static fi_ops_cntr }
    fid_ep {
        fid: fid, ops: &'static fi_ops_ep, cm: &'static fi_ops_cm,
        msg: Cell<&'static fi_ops_msg>, rma: Cell<&'static fi_ops_rma>,
        tagged: Cell<&'static fi_ops_tagged>, atomic: Cell<&'static fi_ops_atomic>,
        collective: &'static fi_ops_collective,
    }
    fid_nic {
        fid: fid, device_attr: Box<fi_device_attr>, bus_attr: Box<fi_bus_attr>,
        link_attr: Box<fi_link_attr>, prov_attr: usize,
    }

    fi_info {
        next: *mut fi_info, caps: u64, mode: u64, addr_format: u32,
        src_addrlen: usize, dest_addrlen: usize, src_addr: Ptr<RawAddr>, dest_addr: Ptr<RawAddr>,
        handle: usize, tx_attr: Ptr<fi_tx_attr>, rx_attr: Ptr<fi_rx_attr>, ep_attr: Ptr<fi_ep_attr>,
        domain_attr: Ptr<fi_domain_attr>, fabric_attr: Ptr<fi_fabric_attr>, nic: Option<AnyRef>,
    }
    fi_tx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64,
        inject_size: usize, size: usize, iov_limit: usize, rma_iov_limit: usize, tclass: u32,
    }
    fi_rx_attr {
        caps: u64, mode: u64, op_flags: u64, msg_order: u64, comp_order: u64,
        total_buffered_recv: usize, size: usize, iov_limit: usize,
    }
    fi_ep_attr {
        r#type: u32, protocol: u32, protocol_version: u32, max_msg_size: usize,
        msg_prefix_size: usize, max_order_raw_size: usize, max_order_war_size: usize,
        max_order_waw_size: usize, mem_tag_format: u64, tx_ctx_cnt: usize, rx_ctx_cnt: usize,
        auth_key_size: usize, auth_key: usize,
    }
    fi_domain_attr {
        domain: Option<AnyRef>, name: Text, threading: u32,
        control_progress: u32, data_progress: u32,
        resource_mgmt: u32, av_type: u32, mr_mode: u32, mr_key_size: usize, cq_data_size: usize,
        cq_cnt: usize, ep_cnt: usize, tx_ctx_cnt: usize, rx_ctx_cnt: usize,
        max_ep_tx_ctx: usize, max_ep_rx_ctx: usize, max_ep_stx_ctx: usize, max_ep_srx_ctx: usize,
        cntr_cnt: usize, mr_iov_limit: usize, caps: u64, mode: u64,
        auth_key: usize, auth_key_size: usize, max_err_data: usize, mr_cnt: usize, tclass: u32,
    }
    fi_fabric_attr {
        fabric: Option<AnyRef>, name: Text, prov_name: Text, prov_version: u32, api_version: u32,
    }
    fi_device_attr {
        name: *const c_char, device_id: *const c_char, device_version: *const c_char,
        vendor_id: *const c_char, driver: *const c_char, firmware: *const c_char,
    }
    fi_bus_attr { bus_type: u32, attr: [u16; 3] }
    fi_link_attr {
        address: *const c_char, mtu: usize, speed: usize, state: u32, network_type: *const c_char,
    }

    fi_av_attr {
        r#type: u32, rx_ctx_bits: i32, count: usize, ep_per_node: usize, name: Text,
        map_addr: usize, flags: u64,
    }
    fi_mr_attr {
        mr_iov: Array<iovec>, iov_count: usize, access: u64, offset: u64, requested_key: u64,
        context: Context, auth_key_size: usize, auth_key: usize, iface: u32,
    }
    fi_mr_dmabuf { fd: i32, offset: u64, len: usize, base_addr: *const u8 }
    fi_eq_attr { size: usize, flags: u64, wait_obj: u32 }
    fi_eq_err_entry {
        fid: Option<AnyRef>, context: Context, data: u64, err: i32, prov_errno: i32,
        err_data: *mut c_char, err_data_size: usize,
    }
    fi_cntr_attr { events: u32, wait_obj: u32, wait_set: usize, flags: u64 }
    fi_cq_attr { size: usize, flags: u64, format: u32, wait_obj: u32 }
    fi_cq_entry { op_context: Context }
    fi_cq_msg_entry { op_context: Context, flags: Flags, len: usize }
    fi_cq_data_entry { op_context: Context, flags: Flags, len: usize, buf: usize, data: u64 }
    fi_cq_tagged_entry {
        op_context: Context, flags: Flags, len: usize, buf: usize, data: u64, tag: u64,
    }
    fi_cq_err_entry {
        op_context: Context, flags: u64, len: usize, buf: usize, data: u64, tag: u64, olen: usize,
        err: i32, prov_errno: i32, err_data: *mut c_char, err_data_size: usize, src_addr: u64,
    }

    fi_msg {
        msg_iov: Array<iovec>, desc: Array<u64>, iov_count: usize, addr: u64,
        context: Context, data: u64,
    }
    fi_msg_tagged {
        msg_iov: Array<iovec>, desc: Array<u64>, iov_count: usize, addr: u64, tag: u64, ignore: u64,
        context: Context, data: u64,
    }
    fi_rma_iov { addr: u64, len: usize, key: u64 }
    fi_msg_rma {
        msg_iov: Array<iovec>, desc: Array<u64>, iov_count: usize, addr: u64,
        rma_iov: Array<fi_rma_iov>, rma_iov_count: usize, context: Context, data: u64,
    }
    // A `fi_ioc` is an `iovec`, and a `fi_rma_ioc` a `fi_rma_iov`, whose length counts elements.
    fi_msg_atomic {
        msg_iov: Array<iovec>, desc: Array<u64>, iov_count: usize, addr: u64,
        rma_iov: Array<fi_rma_iov>, rma_iov_count: usize, datatype: u32, op: u32,
        context: Context, data: u64,
    }
    fi_atomic_attr { count: usize, size: usize }

    // Those of the C provider's `rdma/fi_ext_efa.h`, whose tables have no size.
    fi_efa_feature_ops { query: Slot }
    fi_efa_ops_domain { query_mr: Slot }
    fi_efa_ops_gda {
        query_addr: Slot, query_qp_wqs: Slot, query_cq: Slot, cq_open_ext: Slot, get_mr_lkey: Slot,
        cntr_open_ext: Slot,
    }
    fi_efa_wq_attr {
        buffer: *mut u8, entry_size: u32, num_entries: u32, doorbell: *mut u32, max_batch: u32,
    }
    fi_efa_cq_attr { buffer: *mut u8, entry_size: u32, num_entries: u32 }
    // In C, all but the flags are in a structure without a name, `ext_mem_dmabuf`.
    fi_efa_cq_init_attr { flags: u64, buffer: *mut u8, length: u64, offset: u64, fd: u32 }
    fi_efa_mr_attr {
        ic_id_validity: u16, recv_ic_id: u16, rdma_read_ic_id: u16, rdma_recv_ic_id: u16,
    }
}
