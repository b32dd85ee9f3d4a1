//! Blocking until a descriptor is ready, a timer expires or another thread signals.

mod notifier;
#[cfg(feature = "tokio")]
#[allow(unsafe_code)]
mod readiness;
mod wait_set;

pub use notifier::Notifier;
#[cfg(feature = "tokio")]
pub use readiness::Readiness;
pub use wait_set::WaitSet;

pub use crate::sys::native::{Poller, WaitHandle, wait_any, wait_datagram};
