//! What extensions build on.

use std::time::Duration;

use efa_core::{Error, FiAddr};

use crate::{Ep, Outstanding, RawEp};

/// An [`Ep`] or a [`RawEp`], as far as neither buffers nor completions are concerned.
///
/// An extension, in any crate, is a trait with one `impl` for all `E: Endpoint`.
pub trait Endpoint: Sealed {
    /// It, to look at.
    fn as_raw(&self) -> &RawEp;

    /// All that is unfinished, with the caller's contexts.
    fn outstanding(&self) -> Vec<Outstanding>;

    /// Starts to exchange handshakes with `peer`, unless that has begun. Both sides must then poll.
    fn handshake(&mut self, peer: FiAddr) -> Result<(), Error>;

    /// Drives it until `look` finds something, or fails with [`Error::TimedOut`]. Completions stay
    /// to be read. It sleeps as [`RawEp::wait`] does.
    fn drive_until<T>(
        &mut self,
        timeout: Duration,
        look: impl FnMut(&RawEp) -> Option<T>,
    ) -> Result<T, Error>;
}

/// No other crate can name it, so [`Endpoint`] may gain methods.
pub trait Sealed {}
impl Sealed for Ep {}
impl Sealed for RawEp {}
