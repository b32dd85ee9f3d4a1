//! EFA hardware, through rdma-core.
//!
//! It is written from rdma-core's headers and provider, and has not yet run on an adapter:
//! `docs/devices.md` says what it has run on instead.
//!
//! | Module | Job |
//! |---|---|
//! | `ibv` | owners of libibverbs objects; all the `unsafe` code |
//! | `adapter`, `advice` | finding adapters, and what to do when one refuses |
//! | `ah_table`, `routes`, `senders` | address handles: shared, held for sending, and read back |
//! | `send_queue`, `recv_queue` | buffers, which grow with load |
//! | `event`, `ledger` | what a completion means, and what it gives back |
//! | `gda_cq`, `gda_qp` | queues whose owner posts and polls by itself |

mod adapter;
mod advice;
mod ah_table;
mod device;
mod event;
mod gda_cq;
mod gda_qp;
#[allow(unsafe_code)]
mod ibv;
mod ledger;
pub(crate) mod qp;
mod recv_queue;
mod routes;
mod send_queue;
mod senders;
mod shortage;

pub use device::VerbsDevice;
pub(crate) use device::survey;
pub(crate) use qp::VerbsQp;
