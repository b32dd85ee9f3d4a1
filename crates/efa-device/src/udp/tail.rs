//! The part of a packet that stays in the caller's memory, which needs no registration.

use std::{ptr, slice};

use crate::Sge;

/// A borrowed payload. It is dropped before its send completes, or with its queue pair.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Tail(pub(super) Option<Sge>);

impl Tail {
    #[inline]
    pub(super) fn bytes(&self) -> &[u8] {
        // SAFETY: `Sge::new` requires the range to stay mapped and unwritten until the send
        // completes, and a `Tail` does not live longer than that.
        self.0.filter(|sge| sge.size() > 0).map_or(&[], |sge| unsafe {
            slice::from_raw_parts(ptr::with_exposed_provenance(sge.addr()), sge.size() as usize)
        })
    }
}
