//! What the other efa-rs crates and the tests need from this one. Nothing here is stable.
//!
//! ```
//! use efa_rdm::internal::{Notice, NoticeKind};
//!
//! let notice = Notice { kind: NoticeKind::Drained, immediate: Some(7), serial: 1 };
//! let (range, _data) = notice.to_write();
//! assert_eq!((range.addr, range.len), (7, 0));
//! ```

pub use crate::raw_ep::rail::{Posted, RailEp};
pub use crate::wire::notice::{Notice, NoticeKind};

/// Returns how often `ep` has taken each of its fast paths.
#[cfg(feature = "sim")]
pub fn fast_path_counts(ep: &crate::RawEp) -> [u64; 9] {
    ep.engine.fast_paths.taken
}
