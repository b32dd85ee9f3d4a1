//! The `verbs` backend. These tests fail without an adapter, real or emulated, so they run only
//! when they are named: see docs/devices.md.
#![cfg(target_os = "linux")]

#[macro_use]
extern crate efa_harness_macro;

#[cfg(feature = "verbs")]
mod ibverbs;
mod panics;
mod queues;
#[macro_use]
#[path = "../conformance/suite/mod.rs"]
mod suite;

use std::cell::Cell;
use std::env;
use std::sync::Arc;

use efa_device::verbs::VerbsDevice;
use efa_device::{Backend, Device, select};

conformance_suite!(conformance, in_turn());

fn main() {
    efa_harness::main();
}

/// The EFA adapters, or the RDMA device that `EFA_TEST_DEVICE=NAME:GID_INDEX` names.
fn devices() -> Vec<Arc<dyn Device>> {
    let Ok(named) = env::var("EFA_TEST_DEVICE") else {
        return select(Some(Backend::Verbs), &[], &Default::default())
            .unwrap_or_else(|why| panic!("{why}"))
            .devices;
    };
    let (name, gid_index) = named.split_once(':').unwrap_or((&named, "0"));
    let device = VerbsDevice::open(name, gid_index.parse().expect("a GID index is a number"));
    vec![Arc::new(device.unwrap_or_else(|why| panic!("{why}")))]
}

/// Each adapter in turn, with a new protection domain every time.
fn in_turn() -> impl Fn() -> Arc<dyn Device> {
    let turn = Cell::new(0);
    move || {
        let mut devices = devices();
        devices.swap_remove(turn.replace(turn.get() + 1) % devices.len())
    }
}
