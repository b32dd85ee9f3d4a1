//! The codec against recorded packets, and endpoints on the simulated network.

mod codec;
mod failures;
mod forgeries;
mod handshake;
mod limits;
mod model;
mod puppet;
mod refusals;
mod rig;
mod traffic;
mod transfers;
