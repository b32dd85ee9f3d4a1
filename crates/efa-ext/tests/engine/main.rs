//! The transfer engine, on a simulated network and on the software devices.

mod cluster;
mod failover;
mod grants;
mod memory;
mod messages;
mod peers;
mod seeds;
mod threads;
mod transfers;
