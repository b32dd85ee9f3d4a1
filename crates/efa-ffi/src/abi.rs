//! libfabric's binary interface, under its own names: constants, structures and ops tables.
//!
//! A structure that grew after libfabric 1.17 is declared only as far as 1.17 has it, because the
//! libfabric that loads the provider may be that old. `tests/c/abi.c` checks every offset and value
//! here against the headers.

#![allow(non_camel_case_types)]

pub mod extensions;
mod macros;
mod pointer;

use std::cell::Cell;
use std::ffi::c_char;

use efa_core::Flags;

pub(crate) use self::macros::table;
use self::macros::{constants, structs, tables};
pub use self::pointer::{AnyRef, Array, ArrayMut, Ptr, Slot, Text, TextMut};

/// The application's context pointer, which the provider returns to it and never dereferences.
pub type Context = usize;

/// An endpoint address as `fi_getname` returns it.
pub type RawAddr = [u8; efa_device::Addr::LEN];

/// A structure's name, and the name, offset and size of each field.
#[cfg(test)]
pub type Layout = (&'static str, &'static [(&'static str, usize, usize)]);

/// A type that has a counterpart in C.
#[cfg(test)]
pub trait CType {
    /// Returns the C spelling of the type.
    fn spelling() -> String;
}

/// Packs a version number, as `FI_VERSION` does.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}

/// The first provider-specific endpoint option of EFA.
const EFA_OPTIONS: i32 = -(0xefa << 16);

constants! {
    // Capabilities, and the flags of operations.
    u64 {
        FI_MSG = 1 << 1, FI_RMA = 1 << 2, FI_TAGGED = 1 << 3, FI_ATOMIC = 1 << 4,
        FI_MULTI_RECV = 1 << 16, FI_READ = 1 << 8, FI_WRITE = 1 << 9,
        FI_RECV = 1 << 10, FI_SEND = 1 << 11, FI_REMOTE_READ = 1 << 12, FI_REMOTE_WRITE = 1 << 13,
        FI_REMOTE_CQ_DATA = 1 << 17, FI_MORE = 1 << 18, FI_PEEK = 1 << 19,
        FI_COMPLETION = 1 << 24, FI_INJECT = 1 << 25, FI_INJECT_COMPLETE = 1 << 26,
        FI_TRANSMIT_COMPLETE = 1 << 27, FI_DELIVERY_COMPLETE = 1 << 28, FI_AFFINITY = 1 << 29,
        FI_MATCH_COMPLETE = 1 << 31,
        FI_LOCAL_COMM = 1 << 51, FI_REMOTE_COMM = 1 << 52, FI_PROV_ATTR_ONLY = 1 << 54,
        FI_HMEM = 1 << 47, FI_SOURCE = 1 << 57, FI_DIRECTED_RECV = 1 << 59,
    }
    // Traffic classes.
    u32 { FI_TC_UNSPEC = 0, FI_TC_BEST_EFFORT = 0x200, FI_TC_LOW_LATENCY = 0x201, }
    // Flags whose bits mean other things in other calls.
    u64 {
        FI_DISCARD = 1 << 58, FI_CLAIM = 1 << 59, FI_SYNC_ERR = 1 << 58, FI_SYMMETRIC = 1 << 59,
        FI_SELECTIVE_COMPLETION = 1 << 59, FI_ORDER_SAS = 1 << 8, FI_ADDR_UNSPEC = u64::MAX,
        FI_ORDER_ATOMIC_RAR = 1 << 36, FI_ORDER_ATOMIC_RAW = 1 << 37, FI_ORDER_ATOMIC_WAR = 1 << 38,
        FI_ORDER_ATOMIC_WAW = 1 << 39, FI_FETCH_ATOMIC = 1 << 58, FI_COMPARE_ATOMIC = 1 << 59,
        FI_CONTEXT2 = 1 << 52, FI_RX_CQ_DATA = 1 << 56, FI_MSG_PREFIX = 1 << 58,
        FI_EFA_CQ_INIT_FLAGS_EXT_MEM_DMABUF = 1,
        FI_EFA_WR_HIGH_PPS = 1 << 60, FI_HMEM_DEVICE_ONLY = 1 << 46, FI_HMEM_HOST_ALLOC = 1 << 45,
        FI_MR_DMABUF = 1 << 40, FI_KEY_NOTAVAIL = u64::MAX,
    }
    usize {
        FI_CLASS_FABRIC = 1, FI_CLASS_DOMAIN = 2, FI_CLASS_EP = 3, FI_CLASS_AV = 11,
        FI_CLASS_MR = 12, FI_CLASS_EQ = 13, FI_CLASS_CQ = 14, FI_CLASS_CNTR = 15, FI_CLASS_NIC = 20,
        FI_HMEM_P2P_ENABLED = 0, FI_HMEM_P2P_REQUIRED = 1, FI_HMEM_P2P_PREFERRED = 2,
        FI_HMEM_P2P_DISABLED = 3,
    }
    // In each of these enumerations, 0 means "unspecified".
    u32 {
        FI_ADDR_EFA = 12, FI_PROTO_EFA = 20, FI_EP_DGRAM = 2, FI_EP_RDM = 3,
        FI_AV_MAP = 1, FI_AV_TABLE = 2, FI_RM_DISABLED = 1,
        FI_PROGRESS_AUTO = 1, FI_PROGRESS_MANUAL = 2, FI_RM_ENABLED = 2,
        FI_THREAD_SAFE = 1, FI_THREAD_DOMAIN = 3, FI_THREAD_COMPLETION = 4, FI_THREAD_ENDPOINT = 5,
        FI_CQ_FORMAT_UNSPEC = 0, FI_CQ_FORMAT_CONTEXT = 1, FI_CQ_FORMAT_MSG = 2,
        FI_CQ_FORMAT_DATA = 3, FI_CQ_FORMAT_TAGGED = 4, FI_BUS_UNKNOWN = 0, FI_BUS_PCI = 1,
        FI_LINK_DOWN = 1, FI_LINK_UP = 2,
    }
    u32 {
        FI_WAIT_NONE = 0, FI_WAIT_UNSPEC = 1, FI_WAIT_FD = 3, FI_WAIT_YIELD = 5,
        FI_EFA_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM = 1, FI_EFA_COMP_CNTR_INIT_WITH_ERR_EXTERNAL_MEM = 2,
        FI_EFA_MEMORY_LOCATION_VA = 0, FI_EFA_MEMORY_LOCATION_DMABUF = 1,
        FI_CNTR_EVENTS_COMP = 0, FI_HMEM_SYSTEM = 0, FI_HMEM_CUDA = 1,
        FI_HMEM_ROCR = 2, FI_HMEM_ZE = 3, FI_HMEM_NEURON = 4, FI_HMEM_SYNAPSEAI = 5,
        FI_LOG_WARN = 0, FI_LOG_INFO = 2, FI_LOG_DEBUG = 3, FI_LOG_CORE = 0, FI_PARAM_STRING = 0,
    }
    u32 {
        FI_MR_BASIC = 1, FI_MR_SCALABLE = 2, FI_MR_LOCAL = 1 << 2, FI_MR_VIRT_ADDR = 1 << 4,
        FI_MR_ALLOCATED = 1 << 5, FI_MR_PROV_KEY = 1 << 6, FI_MR_HMEM = 1 << 10,
    }
    u16 {
        FI_EFA_MR_ATTR_RECV_IC_ID = 1, FI_EFA_MR_ATTR_RDMA_READ_IC_ID = 2,
        FI_EFA_MR_ATTR_RDMA_RECV_IC_ID = 4, FI_EFA_WQ_CAPS_64_BIT_REQ_ID = 1,
    }
    // Commands of `fi_control`, and options.
    i32 {
        FI_GETOPSFLAG = 2, FI_SETOPSFLAG = 3, FI_GETWAIT = 5, FI_ENABLE = 6, FI_DUP = 15,
        FI_GETWAITOBJ = 16, FI_OPT_MIN_MULTI_RECV = 0, FI_OPT_FI_HMEM_P2P = 8,
        FI_OPT_ENDPOINT = 0, FI_OPT_TX_SIZE = 6, FI_OPT_RX_SIZE = 7,
        FI_OPT_CUDA_API_PERMITTED = 10, FI_OPT_SHARED_MEMORY_PERMITTED = 11,
        FI_OPT_MAX_MSG_SIZE = 12, FI_OPT_MAX_TAGGED_SIZE = 13,
        FI_OPT_MAX_RMA_SIZE = 14, FI_OPT_MAX_ATOMIC_SIZE = 15,
        FI_OPT_INJECT_MSG_SIZE = 16, FI_OPT_INJECT_TAGGED_SIZE = 17,
        FI_OPT_INJECT_RMA_SIZE = 18, FI_OPT_INJECT_ATOMIC_SIZE = 19,
        FI_OPT_EFA_RNR_RETRY = EFA_OPTIONS, FI_OPT_EFA_EMULATED_READ = EFA_OPTIONS + 1,
        FI_OPT_EFA_EMULATED_WRITE = EFA_OPTIONS + 2, FI_OPT_EFA_EMULATED_ATOMICS = EFA_OPTIONS + 3,
        FI_OPT_EFA_USE_DEVICE_RDMA = EFA_OPTIONS + 4,
        FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES = EFA_OPTIONS + 5,
        FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES = EFA_OPTIONS + 6,
        FI_OPT_EFA_HOMOGENEOUS_PEERS = EFA_OPTIONS + 7,
        FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV = EFA_OPTIONS + 8,
    }
    i32 {
        FI_ENOENT = libc::ENOENT, FI_EIO = libc::EIO, FI_EAGAIN = libc::EAGAIN, FI_ENOMEM = libc::ENOMEM,
        FI_EBUSY = libc::EBUSY, FI_EINVAL = libc::EINVAL, FI_ENOSYS = libc::ENOSYS,
        FI_ENOMSG = libc::ENOMSG, FI_ENODATA = libc::ENODATA, FI_EMSGSIZE = libc::EMSGSIZE,
        FI_ENOPROTOOPT = libc::ENOPROTOOPT, FI_EOPNOTSUPP = libc::EOPNOTSUPP,
        FI_EADDRNOTAVAIL = libc::EADDRNOTAVAIL, FI_ECONNABORTED = libc::ECONNABORTED,
        FI_ENOTCONN = libc::ENOTCONN, FI_ETIMEDOUT = libc::ETIMEDOUT,
        FI_EHOSTUNREACH = libc::EHOSTUNREACH, FI_EREMOTEIO = libc::EREMOTEIO,
        FI_ECANCELED = libc::ECANCELED, FI_EOTHER = 256, FI_ETOOSMALL = 257, FI_EOPBADSTATE = 258,
        FI_EAVAIL = 259, FI_EBADFLAGS = 260, FI_EDOMAIN = 262, FI_ENOCQ = 263, FI_ETRUNC = 265,
        FI_ENOAV = 267, FI_ENORX = 269,
    }
}

structs! {
    STRUCTS:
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

    // From the C provider's `rdma/fi_ext_efa.h`. Its ops tables have no `size` field.
    fi_efa_feature_ops { query: Slot }
    fi_efa_ops_domain { query_mr: Slot }
    fi_efa_ops_gda {
        query_addr: Slot, query_qp_wqs: Slot, query_cq: Slot, cq_open_ext: Slot, get_mr_lkey: Slot,
        cntr_open_ext: Slot,
    }
    fi_efa_wq_attr {
        buffer: *mut u8, entry_size: u32, num_entries: u32, doorbell: *mut u32, max_batch: u32,
        // Newer than libfabric 2.6. It is in what was padding, so every caller has room for it.
        caps: u16,
    }
    fi_efa_cq_attr { buffer: *mut u8, entry_size: u32, num_entries: u32 }
    // In C, the fields after `flags` are in the nested structure `ext_mem_dmabuf`.
    fi_efa_cq_init_attr { flags: u64, buffer: *mut u8, length: u64, offset: u64, fd: u32 }
    // In C, `offset`, `fd` and the padding after them are in the nested structure `dmabuf`.
    fi_efa_memory_location { ptr: *mut u8, offset: u64, fd: i32, reserved: u32, r#type: u8 }
    fi_efa_comp_cntr_init_attr {
        comp_mask: u64, flags: u32, comp_cntr_ext_mem: fi_efa_memory_location,
        err_cntr_ext_mem: fi_efa_memory_location,
    }
    fi_efa_mr_attr {
        ic_id_validity: u16, recv_ic_id: u16, rdma_read_ic_id: u16, rdma_recv_ic_id: u16,
    }
}

tables! {
    fi_ops { close bind control ops_open tostr ops_set }
    fi_ops_fabric { domain passive_ep eq_open wait_open trywait domain2 }
    fi_ops_domain {
        av_open cq_open endpoint scalable_ep cntr_open poll_open stx_ctx srx_ctx
        query_atomic query_collective endpoint2
    }
    fi_ops_mr { reg regv regattr }
    fi_ops_av {
        insert insertsvc insertsym remove lookup straddr av_set
        insert_auth_key lookup_auth_key set_user_id
    }
    fi_ops_eq { read readerr write sread strerror }
    fi_ops_cq { read readfrom readerr sread sreadfrom signal strerror }
    fi_ops_cntr { read readerr add set wait adderr seterr }
    fi_ops_ep { cancel getopt setopt tx_ctx rx_ctx rx_size_left tx_size_left }
    fi_ops_cm { setname getname getpeer connect listen accept reject shutdown join }
    fi_ops_msg { recv recvv recvmsg send sendv sendmsg inject senddata injectdata }
    fi_ops_tagged { recv recvv recvmsg send sendv sendmsg inject senddata injectdata }
    fi_ops_rma { read readv readmsg write writev writemsg inject writedata injectdata }
    fi_ops_atomic {
        write writev writemsg inject readwrite readwritev readwritemsg
        compwrite compwritev compwritemsg writevalid readwritevalid compwritevalid
    }
    fi_ops_collective {
        barrier broadcast alltoall allreduce allgather reduce_scatter reduce scatter gather
        msg barrier2
    }
}
