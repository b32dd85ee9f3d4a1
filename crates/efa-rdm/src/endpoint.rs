//! The trait that extensions build on.

use std::time::Duration;

use efa_core::{Error, FiAddr};

use crate::{Ep, Outstanding, RawEp};

/// The operations of [`Ep`] and [`RawEp`] that involve neither buffers nor completions.
///
/// An extension, in any crate, is a trait with one `impl` for all `E: Endpoint`.
pub trait Endpoint: Sealed {
    /// Returns the underlying [`RawEp`], for read-only inspection.
    fn as_raw(&self) -> &RawEp;

    /// Returns every unfinished operation, with the caller's contexts.
    fn outstanding(&self) -> Vec<Outstanding>;

    /// Starts the handshake with `peer`, or nudges one that has begun. Both sides must then poll.
    ///
    /// # Errors
    /// [`Error::Invalid`] if `peer` is not in the address vector.
    fn handshake(&mut self, peer: FiAddr) -> Result<(), Error>;

    /// Progresses the endpoint until `look` returns a value, sleeping as [`RawEp::wait`] does.
    /// Completions stay queued.
    ///
    /// # Errors
    /// [`Error::TimedOut`] if `timeout` passes first.
    fn drive_until<T>(
        &mut self,
        timeout: Duration,
        look: impl FnMut(&RawEp) -> Option<T>,
    ) -> Result<T, Error>;
}

/// Seals [`Endpoint`], so that it may gain methods.
pub trait Sealed {}
impl Sealed for Ep {}
impl Sealed for RawEp {}
