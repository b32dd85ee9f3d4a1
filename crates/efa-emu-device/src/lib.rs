//! The adapters of `efa emu`, and the network between them. docs/devices.md says how it is used.
//!
//! One process serves all adapters of a world. As hardware does, it takes [`admin`] commands from
//! the driver (`efa-emu-kernel`), watches doorbells, and reads and writes the programs' memory
//! without their help. It declares the descriptors by itself, from rdma-core's `efa_io_defs.h`, so
//! that it shares no mistake with efa-rs's own data path.
//!
//! | Module | Job |
//! |---|---|
//! | `server` | the loop that serves commands and doorbells, and sleeps when there are none |
//! | `client`, `context` | a process, and one of its open adapters |
//! | `adapter` | an adapter's objects, and the commands that create and destroy them |
//! | `qp`, `cq`, `cntr`, `mr` | those objects |
//! | `wqe`, `cqe` | the descriptors in the rings |
//! | `network` | carries out each request, between two adapters |

#![cfg(all(target_os = "linux", target_pointer_width = "64"))]

mod adapter;
pub mod admin;
mod client;
mod cntr;
mod context;
mod cq;
mod cqe;
pub mod limits;
mod mr;
mod network;
mod node;
#[allow(unsafe_code)]
mod pins;
mod qp;
#[allow(unsafe_code)]
mod ring;
mod server;
mod span;
mod stats;
mod table;
mod wqe;

use rustix::io::Errno;

use node::Node;
pub use pins::Pins;
pub use server::serve;

type Result<T, E = Errno> = std::result::Result<T, E>;

/// Returns the error number of a failed system call.
pub fn errno(error: std::io::Error) -> Errno {
    Errno::from_io_error(&error).unwrap_or(Errno::INVAL)
}

/// Returns `error` unless `condition` holds.
pub fn ensure<E>(condition: bool, error: E) -> Result<(), E> {
    if condition { Ok(()) } else { Err(error) }
}
