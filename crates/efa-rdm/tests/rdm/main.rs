//! The codec against recorded packets, and endpoints on the simulated network and on shared memory.

mod aborts;
mod atomics;
mod close;
mod confirms;
mod recovery;
mod restarts;

mod backlog;
mod codec;
mod failures;
mod forgeries;
mod handshake;
mod limits;
mod mock_peer;
mod multi_recv;
mod reads;
mod refusals;
mod rig;
mod rma;
mod scale;
mod shm;
mod silence;
mod transfers;
mod violations;
mod waits;
