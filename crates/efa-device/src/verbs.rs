//! EFA hardware, through rdma-core's libibverbs and libefa, which are loaded at run time.
//!
//! [`select`](crate::select) finds the adapters. This backend is written from rdma-core's headers
//! and provider, and has run only on emulated adapters and soft-RoCE.
//!
//! ```
//! use efa_device::{Device, verbs::VerbsDevice};
//!
//! match VerbsDevice::open("efa_0", 0) {
//!     Ok(device) => println!("packets hold {} bytes", device.attr().caps.packet_size),
//!     Err(error) => println!("{error}"), // No such adapter, or no libibverbs.
//! }
//! ```
//!
//! With the cargo feature `verbs`, a program that uses the `ibverbs` crate can share an adapter
//! with efa-rs, through `VerbsDevice::open_with_ibverbs` and `ibverbs_context`.

mod adapter;
mod advice;
mod ah_table;
mod backoff;
#[allow(unsafe_code)]
mod chunk;
mod cqe;
mod device;
mod direct_cq;
pub(crate) mod direct_qp;
mod hw_cntr;
pub(crate) mod qp;
mod recv_queue;
mod reservations;
mod routes;
mod send_queue;
mod senders;

pub use device::VerbsDevice;
pub(crate) use device::discover;
#[cfg(feature = "verbs")]
pub use {device::ibverbs_context, ibverbs};
