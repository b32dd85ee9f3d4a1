//! Keeps `abi.h` the same as the declarations here. `abi.c` holds that file against rdma-core's
//! headers, which this test therefore does not need.

use std::{env, fs};

use super::{CONSTANTS, device, queues};

/// A structure's name, and the name, offset and size of each field.
pub type Layout = (&'static str, &'static [(&'static str, usize, usize)]);

/// Parts of the lines that the headers of rdma-core 44 cannot check.
const NEWER: &[&str] = &[
    "unsolicited",
    "caps_rdma_write",
    "size_ex",
    "efadv_mr_attr",
    "efadv_qp_init_attr, flags",
    "efadv_qp_init_attr, sl",
];

fn field(name: &str, &(field, offset, size): &(&str, usize, usize)) -> String {
    match (name, field) {
        // It grows at its start.
        ("verbs_context", _) => {
            let before = std::mem::offset_of!(device::verbs_context, context) - offset;
            format!("BEFORE_CONTEXT({field}, {before})")
        }
        ("ibv_send_wr", "ah" | "remote_qpn" | "remote_qkey") => {
            format!("FIELD({name}, wr.ud.{field}, {offset}, {size})")
        }
        _ => format!("FIELD({name}, {field}, {offset}, {size})"),
    }
}

fn listing() -> String {
    let values = CONSTANTS.iter().map(|(name, value)| format!("VALUE({name}, {value:#x})"));
    let fields = device::LAYOUTS.iter().chain(queues::LAYOUTS).flat_map(|(name, fields)| {
        fields.iter().filter(|(field, ..)| !field.starts_with('_')).map(|f| field(name, f))
    });
    let line = |check: String| match NEWER.iter().any(|part| check.to_lowercase().contains(part)) {
        true => format!("NEWER({check})\n"),
        false => check + "\n",
    };
    let lines: String = values.chain(fields).map(line).collect();
    format!(
        "/* Written by `UPDATE_ABI=1 cargo test -p efa-emu-verbs`, from its src/abi. */\n{lines}"
    )
}

#[test]
fn the_listing_for_c_is_current() {
    let path = concat!(env!("CARGO_MANIFEST_DIR"), "/../efa-emu/tests/c/abi.h");
    if env::var_os("UPDATE_ABI").is_some() {
        fs::write(path, listing()).unwrap();
    }
    assert!(fs::read_to_string(path).unwrap() == listing(), "run again with UPDATE_ABI=1");
}
