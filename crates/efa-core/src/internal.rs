//! The parts from which the other efa-rs crates build endpoints. It has no stability promise.
//!
//! ```
//! use efa_core::internal::Completions;
//! use efa_core::{Flags, Side};
//!
//! let mut completions = Completions::default();
//! completions.finish_op(7, Flags::SEND | Flags::COMPLETION, None);
//! assert_eq!(completions.pop(Side::Tx).unwrap().context, 7);
//! ```

use efa_device::internal::KeyTable;
pub use efa_os::wait::Notifier;

use crate::Domain;
pub use crate::completions::{Completions, Expectation};
pub use crate::mem::allocation::Allocation;
pub use crate::mem::hmem::HmemPolicy;
pub use crate::mem::lease::Lease;
pub use crate::mem::mr_guard::MrGuard;
pub use crate::mem::pinned::Pinned;
pub use crate::mem::stager::Stager;
pub use crate::mem::transfer_key::TransferKey;
pub use crate::op::{IovList, Iovs};
pub use crate::raw_endpoint::{Linger, PortWait, RawEndpoint};
pub use crate::safe::SafeEp;
pub use crate::safe::inflight_bufs::InflightBufs;
pub use crate::settings::{parse_size, parse_time};
pub use crate::unwind_guard::on_unwind;

/// Returns the table of remote keys that endpoints of `domain` publish to peers on this host.
pub fn key_table(domain: &Domain) -> &KeyTable {
    domain.key_table()
}
