//! Flags, enumerations and error numbers.

constants! {
    // Capabilities, and the flags of operations.
    u64 {
        FI_MSG = 1 << 1, FI_TAGGED = 1 << 3, FI_READ = 1 << 8, FI_WRITE = 1 << 9,
        FI_RECV = 1 << 10, FI_SEND = 1 << 11, FI_REMOTE_READ = 1 << 12, FI_REMOTE_WRITE = 1 << 13,
        FI_REMOTE_CQ_DATA = 1 << 17, FI_MORE = 1 << 18, FI_PEEK = 1 << 19,
        FI_COMPLETION = 1 << 24, FI_INJECT = 1 << 25, FI_INJECT_COMPLETE = 1 << 26,
        FI_TRANSMIT_COMPLETE = 1 << 27, FI_DELIVERY_COMPLETE = 1 << 28, FI_AFFINITY = 1 << 29,
        FI_LOCAL_COMM = 1 << 51, FI_REMOTE_COMM = 1 << 52, FI_PROV_ATTR_ONLY = 1 << 54,
        FI_SOURCE = 1 << 57, FI_DIRECTED_RECV = 1 << 59,
    }
    // Flags whose bits mean other things in other calls.
    u64 {
        FI_DISCARD = 1 << 58, FI_CLAIM = 1 << 59, FI_SYNC_ERR = 1 << 58, FI_SYMMETRIC = 1 << 59,
        FI_SELECTIVE_COMPLETION = 1 << 59, FI_ORDER_SAS = 1 << 8, FI_ADDR_UNSPEC = u64::MAX,
    }
    usize {
        FI_CLASS_FABRIC = 1, FI_CLASS_DOMAIN = 2, FI_CLASS_EP = 3, FI_CLASS_AV = 11,
        FI_CLASS_MR = 12, FI_CLASS_EQ = 13, FI_CLASS_CQ = 14, FI_CLASS_NIC = 20,
    }
    // In all of these, 0 is "unspecified".
    u32 {
        FI_ADDR_EFA = 12, FI_PROTO_EFA = 20, FI_EP_RDM = 3, FI_AV_MAP = 1, FI_AV_TABLE = 2,
        FI_PROGRESS_AUTO = 1, FI_PROGRESS_MANUAL = 2, FI_RM_ENABLED = 2,
        FI_THREAD_SAFE = 1, FI_THREAD_DOMAIN = 3, FI_THREAD_COMPLETION = 4, FI_THREAD_ENDPOINT = 5,
        FI_CQ_FORMAT_UNSPEC = 0, FI_CQ_FORMAT_CONTEXT = 1, FI_CQ_FORMAT_MSG = 2,
        FI_CQ_FORMAT_DATA = 3, FI_CQ_FORMAT_TAGGED = 4, FI_BUS_UNKNOWN = 0, FI_BUS_PCI = 1,
        FI_LINK_DOWN = 1, FI_LINK_UP = 2,
    }
    u32 {
        FI_WAIT_NONE = 0, FI_WAIT_UNSPEC = 1, FI_WAIT_YIELD = 5, FI_HMEM_SYSTEM = 0,
        FI_LOG_WARN = 0, FI_LOG_INFO = 2, FI_LOG_DEBUG = 3, FI_LOG_CORE = 0, FI_PARAM_STRING = 0,
    }
    u32 {
        FI_MR_BASIC = 1, FI_MR_SCALABLE = 2, FI_MR_LOCAL = 1 << 2, FI_MR_VIRT_ADDR = 1 << 4,
        FI_MR_ALLOCATED = 1 << 5, FI_MR_PROV_KEY = 1 << 6,
    }
    // Commands of `fi_control`, and options.
    i32 {
        FI_GETOPSFLAG = 2, FI_SETOPSFLAG = 3, FI_ENABLE = 6, FI_DUP = 15,
        FI_OPT_ENDPOINT = 0, FI_OPT_TX_SIZE = 6, FI_OPT_RX_SIZE = 7,
        FI_OPT_CUDA_API_PERMITTED = 10, FI_OPT_SHARED_MEMORY_PERMITTED = 11,
        FI_OPT_MAX_MSG_SIZE = 12, FI_OPT_MAX_TAGGED_SIZE = 13,
        FI_OPT_INJECT_MSG_SIZE = 16, FI_OPT_INJECT_TAGGED_SIZE = 17,
    }
    i32 {
        FI_EIO = libc::EIO, FI_EAGAIN = libc::EAGAIN, FI_ENOMEM = libc::ENOMEM,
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
