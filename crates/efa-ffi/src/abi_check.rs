//! Tests that `tests/c/abi.h` matches the declarations in `abi`. `tests/c/abi.c` compares that file
//! with libfabric's headers and ours, so this test needs no headers.

use std::ffi::c_void;
use std::fmt::Write;
use std::{env, fs};

use efa_core::{FiAddr, Flags};

use crate::abi::{self, Array, ArrayMut, CType, Text, TextMut, extensions};
use crate::boundary::Out;
use crate::extensible::Extensible;
use crate::extension::tables::signatures;
use crate::object::{Fid, Ref};
use crate::{av, ep, fabric, rails};

/// The declarations that the headers of libfabric 1.17 lack.
const NEWER: &[&str] = &[
    "src_addr of fi_cq_err_entry",
    "insert_auth_key of fi_ops_av",
    "lookup_auth_key of fi_ops_av",
    "set_user_id of fi_ops_av",
    "FI_EFA_WR_HIGH_PPS",
    "FI_MR_DMABUF",
    "fd of fi_mr_dmabuf",
    "offset of fi_mr_dmabuf",
    "len of fi_mr_dmabuf",
    "base_addr of fi_mr_dmabuf",
];
/// The only endpoint options that libfabric 1.17 has, each without its `FI_OPT_`.
const OLD_OPTIONS: &[&str] = &["ENDPOINT", "MIN_MULTI_RECV", "TX_SIZE", "RX_SIZE", "FI_HMEM_P2P"];
/// The declarations that the C provider's header has only after libfabric 2.6.
const NEWEST: &[&str] = &["FI_EFA_WQ_CAPS_64_BIT_REQ_ID", "caps of fi_efa_wq_attr"];
/// The declarations that libfabric 2 deprecates.
const OLDER: &[&str] = &["FI_MR_BASIC", "FI_MR_SCALABLE"];

fn listing() -> String {
    let mut text =
        "/* Written by `UPDATE_ABI=1 cargo test -p efa-ffi`, from src/abi. */\n".to_owned();
    let mut line = |name: &str, check: String| {
        let is_newer_option = name.starts_with("FI_OPT_") && !OLD_OPTIONS.contains(&&name[7..]);
        _ = match (is_newer_option || NEWER.contains(&name), OLDER.contains(&name)) {
            _ if NEWEST.contains(&name) => writeln!(text, "WITH_WQ_CAPS({check})"),
            (true, _) => writeln!(text, "IN_V2({check})"),
            (_, true) => writeln!(text, "IN_V1({check})"),
            _ => writeln!(text, "{check}"),
        };
    };
    for (name, value) in abi::CONSTANTS.iter().chain(extensions::CONSTANTS) {
        let value = if *value < 0 { value.to_string() } else { format!("{value:#x}") };
        line(name, format!("VALUE({name}, {value})"));
    }
    // `QUIET` is not a libfabric flag, and never crosses the ABI. `HIGH_PPS` has a longer name.
    assert_eq!(Flags::HIGH_PPS.bits(), abi::FI_EFA_WR_HIGH_PPS);
    for (name, flag) in (Flags::all() - Flags::QUIET - Flags::HIGH_PPS).iter_names() {
        line(name, format!("VALUE(FI_{name}, {:#x})", flag.bits()));
    }
    for (name, fields) in abi::STRUCTS.iter().chain(abi::TABLES).chain(extensions::STRUCTS) {
        for (field, offset, size) in *fields {
            let field = field.trim_start_matches("r#");
            let outer = match (*name, field) {
                ("fi_efa_cq_init_attr", "buffer" | "length" | "offset" | "fd") => "ext_mem_dmabuf.",
                ("fi_efa_memory_location", "offset" | "fd" | "reserved") => "dmabuf.",
                _ => "",
            };
            line(
                &format!("{field} of {name}"),
                format!("FIELD({name}, {outer}{field}, {offset}, {size})"),
            );
        }
    }
    for (name, slots) in abi::TABLES {
        line(name, format!("TABLE({name}, {})", slots.len() * size_of::<usize>()));
    }
    for (name, size) in [
        ("fi_cq_entry", size_of::<abi::fi_cq_entry>()),
        ("fi_cq_msg_entry", size_of::<abi::fi_cq_msg_entry>()),
        ("fi_cq_data_entry", size_of::<abi::fi_cq_data_entry>()),
        ("fi_cq_tagged_entry", size_of::<abi::fi_cq_tagged_entry>()),
        ("fi_efa_wq_attr", size_of::<abi::fi_efa_wq_attr>()),
        ("fi_efa_cq_attr", size_of::<abi::fi_efa_cq_attr>()),
        ("fi_efa_cq_init_attr", size_of::<abi::fi_efa_cq_init_attr>()),
        ("fi_efa_comp_cntr_init_attr", size_of::<abi::fi_efa_comp_cntr_init_attr>()),
    ] {
        line(name, format!("VALUE(sizeof(struct {name}), {size})"));
    }
    text + &exact_listing()
}

/// Lists the declarations of `rdma/fi_efa.h`, whose sizes and signatures must match exactly.
fn exact_listing() -> String {
    let mut lines = Vec::new();
    for (name, how) in extensions::SUBPROTOCOLS {
        lines.push(format!("VALUE(FI_EFA_{name}, {})", how as usize));
    }
    // These structures have no trailing padding, in which a new field could go unnoticed.
    for (name, fields) in extensions::STRUCTS {
        let end = fields.last().map_or(0, |(_, offset, size)| offset + size);
        lines.push(format!("VALUE(sizeof(struct {name}), {end})"));
    }
    for (constant, extension, table, slots) in signatures() {
        lines.push(format!("NAME({constant}, {:?})", extension.name));
        lines.push(format!("FIELD({table}, size, 0, 8)"));
        for (index, (slot, signature)) in slots.iter().enumerate() {
            lines.push(format!("SLOT({table}, {slot}, {}, {signature})", 8 + 8 * index));
        }
        lines.push(format!("VALUE(sizeof(struct {table}), {})", 8 + 8 * slots.len()));
    }
    lines.join("\n") + "\n"
}

#[test]
fn the_listing_for_c_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/c/abi.h");
    if env::var_os("UPDATE_ABI").is_some() {
        fs::write(path, listing()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == listing(), "run again with UPDATE_ABI=1");
}

macro_rules! plain {
    ($($type:ty = $spelling:literal,)*) => {$(
        impl CType for $type {
            fn spelling() -> String {
                $spelling.into()
            }
        }
    )*};
}

plain! {
    i32 = "int", u32 = "uint32_t", u64 = "uint64_t",
    isize = "ssize_t", usize = "size_t", u8 = "void", *mut c_void = "void *",
    Text = "const char *", TextMut = "char *", FiAddr = "fi_addr_t",
    av::Av = "struct fid_av", ep::Ep = "struct fid_ep", fabric::Fabric = "struct fid_fabric",
    rails::Rails = "struct fid_efa_rails", rails::mr::RailsMr = "struct fid_efa_rails_mr",
    *const u8 = "const void *", *mut u8 = "void *",
}

macro_rules! pointers {
    ($($type:ty = $suffix:literal,)*) => {$(
        impl<T: CType> CType for $type {
            fn spelling() -> String {
                T::spelling() + $suffix
            }
        }
    )*};
}

pointers! {
    Array<T> = " const *", Option<&T> = " const *", Option<&mut T> = " *", Out<T> = " *",
    ArrayMut<T> = " *", Fid<T> = " *", Ref<T> = " *", Extensible<T> = " *",
}

macro_rules! functions {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<R: CType, $first: CType, $($rest: CType),*> CType
            for unsafe extern "C" fn($first, $($rest),*) -> R
        {
            fn spelling() -> String {
                let arguments = [$first::spelling(), $($rest::spelling()),*];
                format!("{} (*)({})", R::spelling(), arguments.join(", "))
            }
        }

        functions!($($rest)*);
    };
}

functions!(A B C D E F G H I J K L);
