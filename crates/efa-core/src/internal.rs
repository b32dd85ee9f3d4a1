//! What the other efa-rs crates build their endpoints from. It has no stability promise.

use efa_device::internal::KeyTable;

pub use efa_os::wait::Notifier;

pub use crate::completions::{Completions, Expectation};
pub use crate::inflight_bufs::InflightBufs;
pub use crate::iov::{IovList, Iovs};
pub use crate::linger::Linger;
pub use crate::mr_guard::MrGuard;
pub use crate::pinned::Pinned;
pub use crate::settings::{parse_size, parse_time};
pub use crate::unwind_guard::on_unwind;
use crate::{CqEntry, CqSource, Domain, Error};

/// What the safe wrapper and the C ABI need from every kind of raw endpoint.
pub trait RawEndpoint: CqSource<Completion = CqEntry> {
    /// Does everything that `close` does except free the endpoint. Later calls do nothing.
    ///
    /// # Errors
    /// An unsignaled operation, such as an inject, did not reach its peer.
    fn linger(&mut self) -> Result<(), Error>;

    /// Calls [`linger`](Self::linger) and logs its error, for `Drop`.
    fn linger_or_warn(&mut self) {
        if let Err(error) = self.linger() {
            tracing::warn!("{error}");
        }
    }

    /// Cancels one receive or expectation whose context `key_of` maps to `key`. Returns whether
    /// there was one.
    fn cancel_by_key(&mut self, key: u64, key_of: impl Fn(usize) -> u64) -> bool;
}

/// Returns the table of remote keys that endpoints of `domain` publish to peers on this host.
pub fn key_table(domain: &Domain) -> &KeyTable {
    domain.key_table()
}
