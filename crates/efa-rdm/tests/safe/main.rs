//! What a program with no `unsafe` cannot do to its own memory, or to a peer's.
#![forbid(unsafe_code)]

mod contexts;
mod exposure;
mod panics;
#[allow(dead_code)]
#[path = "../rdm/rig.rs"]
mod rig;
mod windows;

use efa_rdm::*;

use crate::rig::{EAGER, LONG, Rig, settings, sim_attr, to};

/// Two endpoints that have exchanged handshakes, and whose receiver fetches `LONG` bytes.
fn with_rdma() -> Rig {
    let mut settings = settings();
    settings.min_read_size = LONG;
    after_handshake(Rig::open_with(2, 2, sim_attr().rdma_read(true).rdma_write(true), &settings))
}

fn on_shm() -> Rig {
    after_handshake(Rig::open_with(2, 2, sim_attr(), &Settings::default().backend(Backend::Shm)))
}

/// One for each way to a peer's memory: packets, an adapter, and the kernel.
fn each_rig() -> [Rig; 3] {
    [after_handshake(Rig::open(2)), with_rdma(), on_shm()]
}

fn after_handshake(mut rig: Rig) -> Rig {
    rig.transfer(0, 1, EAGER, to(1));
    rig.transfer(1, 0, EAGER, to(0));
    rig
}
