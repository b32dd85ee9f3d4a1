//! rdma-core's structures and constants, as far as the emulator uses them. efa-emu's
//! tests/c/abi.c holds each of them against the system's headers.

#![allow(non_camel_case_types)]

/// Declares C structures, for which all zeros are a value.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty,)* })*) => {
        $(
            #[derive(Clone, Copy)]
            #[repr(C)]
            pub struct $name { $(pub $field: $type,)* }

            impl Default for $name {
                fn default() -> Self {
                    // SAFETY: it holds only numbers, raw pointers and optional functions.
                    unsafe { std::mem::zeroed() }
                }
            }
        )*

        #[cfg(test)]
        pub(super) const LAYOUTS: &[super::check::Layout] = &[$((stringify!($name), &[$(
            (stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),
        )*]),)*];
    };
}

macro_rules! constants {
    ($($name:ident: $type:ty = $value:expr,)*) => {
        $(pub const $name: $type = $value;)*

        #[cfg(test)]
        const CONSTANTS: &[(&str, u64)] = &[$((stringify!($name), $name as u64),)*];
    };
}

/// A slot of a table of functions.
macro_rules! slot {
    (($($argument:ty),*) $(-> $result:ty)?) => {
        Option<unsafe extern "C" fn($($argument),*) $(-> $result)?>
    };
}

#[cfg(test)]
mod check;
mod device;
mod queues;

pub use device::*;
pub use queues::*;

constants! {
    IBV_NODE_UNSPECIFIED: u32 = 7,
    IBV_TRANSPORT_UNSPECIFIED: u32 = 4,
    IBV_FORK_UNNEEDED: u32 = 2,
    IBV_PORT_ACTIVE: u32 = 4,
    IBV_MTU_4096: u32 = 5,
    IBV_ACCESS_LOCAL_WRITE: u32 = 1,
    IBV_ACCESS_REMOTE_WRITE: u32 = 2,
    IBV_ACCESS_REMOTE_READ: u32 = 4,
    IBV_ACCESS_OPTIONAL_RANGE: u32 = 0x3ff0_0000,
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
    IBV_WR_SEND: u32 = 2,
    IBV_WR_SEND_WITH_IMM: u32 = 3,
    IBV_SEND_SIGNALED: u32 = 2,
    IBV_SEND_INLINE: u32 = 8,
    EFADV_DEVICE_ATTR_CAPS_RDMA_READ: u32 = 1,
    EFADV_DEVICE_ATTR_CAPS_RNR_RETRY: u32 = 2,
    EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID: u32 = 4,
    EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE: u32 = 8,
    EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV: u32 = 16,
    EFADV_QP_DRIVER_TYPE_SRD: u32 = 0,
    EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV: u16 = 1,
    EFADV_WC_EX_WITH_SGID: u64 = 1,
    EFADV_WC_EX_WITH_IS_UNSOLICITED: u64 = 2,
}
