//! Checks the declarations against the `ibverbs-sys` crate, and lists them in `abi.h`, which
//! `cargo xtask fabtest abi` compiles against the C headers of two rdma-core releases.

use std::mem::offset_of;
use std::{env, fs};

use super::{LAYOUTS, VALUES, verbs_context};

/// A structure's name and size, and the name, offset and size of each field.
pub type Layout = (&'static str, usize, &'static [(&'static str, usize, usize)]);

pub const fn field_size<S, F>(_: fn(&S) -> &F) -> usize {
    size_of::<F>()
}

macro_rules! layouts {
    (@in $module:ident $($name:ident { $($field:ident)* })*) => {
        &[$((stringify!($name), size_of::<$module::$name>(), &[$((
            stringify!($field),
            std::mem::offset_of!($module::$name, $field),
            check::field_size(|it: &$module::$name| &it.$field),
        ),)*]),)*]
    };
    ($($all:tt)*) => {
        const LAYOUTS: &[check::Layout] = check::layouts!(@in self $($all)*);
        #[cfg(feature = "verbs")]
        const THEIR_LAYOUTS: &[check::Layout] = {
            use check::theirs;
            check::layouts!(@in theirs $($all)*)
        };
    };
}

macro_rules! values {
    ($($name:ident)*) => {
        const VALUES: &[(&str, u64)] = &[$((stringify!($name), $name as u64),)*];
        #[cfg(feature = "verbs")]
        const THEIR_VALUES: &[u64] = &[$(check::theirs::$name as u64,)*];
    };
}

pub(super) use {layouts, values};

/// The items of `ibverbs-sys` under their C names.
#[cfg(feature = "verbs")]
pub mod theirs {
    pub use ibverbs_sys::{
        ibv_port_state::*, ibv_qp_state::*, ibv_qp_type::*, ibv_wc_opcode::*, ibv_wc_status::*,
        ibv_wr_opcode::*, *,
    };

    macro_rules! flags {
        ($($type:ident: $($name:ident)*;)*) => { $($(pub const $name: u32 = $type::$name.0;)*)* };
    }
    flags! {
        ibv_access_flags: IBV_ACCESS_LOCAL_WRITE IBV_ACCESS_REMOTE_WRITE IBV_ACCESS_REMOTE_READ;
        ibv_qp_attr_mask: IBV_QP_STATE IBV_QP_CUR_STATE IBV_QP_PKEY_INDEX IBV_QP_PORT IBV_QP_QKEY
            IBV_QP_RNR_RETRY IBV_QP_SQ_PSN;
        ibv_send_flags: IBV_SEND_SIGNALED IBV_SEND_INLINE;
        ibv_wc_flags: IBV_WC_WITH_IMM;
    }

    // `ibverbs-sys` lacks these, or hides their fields, so only the C headers check them.
    pub use crate::sys::{
        EFADV_COMP_CNTR_INIT_WITH_COMP_EXTERNAL_MEM, EFADV_COMP_CNTR_INIT_WITH_ERR_EXTERNAL_MEM,
        EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF, EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF,
        EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID, EFADV_DEVICE_ATTR_CAPS_RDMA_READ,
        EFADV_DEVICE_ATTR_CAPS_RDMA_WRITE, EFADV_DEVICE_ATTR_CAPS_RNR_RETRY,
        EFADV_DEVICE_ATTR_CAPS_UNSOLICITED_WRITE_RECV, EFADV_MEMORY_LOCATION_DMABUF,
        EFADV_MEMORY_LOCATION_VA, EFADV_QP_DRIVER_TYPE_SRD, EFADV_QP_FLAGS_INLINE_WRITE,
        EFADV_QP_FLAGS_UNSOLICITED_WRITE_RECV, EFADV_SQ_DEPTH_ATTR_INLINE_WRITE,
        EFADV_WC_EX_WITH_IS_UNSOLICITED, EFADV_WC_EX_WITH_SGID, EFADV_WQ_CAPS_64_BIT_REQ_ID,
        EFADV_WR_EX_WITH_PROCESSING_HINTS, EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE,
        IBV_ACCESS_OPTIONAL_RANGE, IBV_QUERY_QP_DATA_IN_ORDER_ALIGNED_128_BYTES,
        IBV_QUERY_QP_DATA_IN_ORDER_RETURN_CAPS, IBV_WC_STANDARD_FLAGS, efadv_ah_attr,
        efadv_comp_cntr_init_attr, efadv_cq, efadv_cq_attr, efadv_cq_init_attr, efadv_device_attr,
        efadv_memory_location, efadv_mr_attr, efadv_qp, efadv_qp_init_attr, efadv_sq_depth_attr,
        efadv_wq_attr, ibv_comp_cntr, ibv_comp_cntr_caps, ibv_comp_cntr_init_attr,
        ibv_qp_attach_comp_cntr_attr, ibv_send_wr, ibv_wc, verbs_context,
    };
}

#[test]
#[cfg(feature = "verbs")]
fn the_declarations_agree_with_ibverbs_sys() {
    for (&(name, ours), &theirs) in VALUES.iter().zip(super::THEIR_VALUES) {
        assert_eq!(ours, theirs, "{name}");
    }
    for (&(name, size, fields), theirs) in LAYOUTS.iter().zip(super::THEIR_LAYOUTS) {
        assert_eq!(fields, theirs.2, "{name}");
        // The exported `ibv_query_port` fills the first, shortest form of its structure.
        assert!(size == theirs.1 || name == "ibv_port_attr", "{name}: {size}, not {}", theirs.1);
    }
}

/// Parts of the lines that the headers of rdma-core 44 cannot check.
const NEWER: &str = "unsolicited;caps_rdma_write;size_ex;efadv_mr_attr;efadv_qp_init_attr, flags;\
    efadv_qp_init_attr, sl;dmabuf;efadv_cq_init_attr, flags;efadv_cq_attr;efadv_wq_attr;\
    inline_write;processing_hint;in_order;efadv_qp,;sq_depth_attr;efadv_qp_init_attr, wr_flags;\
    comp_cntr;memory_location;wq_caps";

fn field(name: &str, &(field, offset, size): &(&str, usize, usize)) -> String {
    let field = field.trim_start_matches("r#");
    let parent = match (name, field) {
        // This structure grows at its start.
        ("verbs_context", _) => {
            let distance = offset_of!(verbs_context, context) - offset;
            return format!("BEFORE_CONTEXT({field}, {distance})");
        }
        ("ibv_send_wr", "ah" | "remote_qpn" | "remote_qkey") => "wr.ud.",
        ("efadv_cq_init_attr", "buffer" | "length" | "offset" | "fd") => "ext_mem_dmabuf.",
        ("efadv_memory_location", "offset" | "fd") => "dmabuf.",
        _ => "",
    };
    format!("FIELD({name}, {parent}{field}, {offset}, {size})")
}

#[test]
fn the_listing_for_c_is_current() {
    let values = VALUES.iter().map(|(name, value)| format!("VALUE({name}, {value:#x})"));
    let fields = LAYOUTS.iter().flat_map(|(name, _, all)| all.iter().map(|it| field(name, it)));
    let line = |check: String| match NEWER.split(';').any(|it| check.to_lowercase().contains(it)) {
        true => format!("NEWER({check})\n"),
        false => check + "\n",
    };
    let listing = "/* Written by `UPDATE_ABI=1 cargo test -p efa-ibv`, from its src/sys.rs. */\n";
    let listing = listing.to_owned() + &String::from_iter(values.chain(fields).map(line));
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../efa-emu/tests/c/abi.h");
    if env::var_os("UPDATE_ABI").is_some() {
        fs::write(path, &listing).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == listing, "run again with UPDATE_ABI=1");
}
