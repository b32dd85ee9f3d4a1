//! The codec against recorded packets, and endpoints on the simulated network and on shared memory.

mod codec;
mod failures;
mod forgeries;
mod handshake;
mod limits;
mod model;
mod puppet;
mod reads;
mod refusals;
mod rig;
mod shm;
mod traffic;
mod transfers;
