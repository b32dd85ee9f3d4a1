//! Direct and datagram endpoints, on simulated devices and on this machine's own. That is shared
//! memory, or an adapter under `cargo xtask fabtest`.

mod messages;
mod quiet;
mod rig;
mod rma;
mod zero_copy;
