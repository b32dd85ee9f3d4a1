//! Blocking until a descriptor is ready, a timer expires or another thread signals.
//!
//! Only macOS builds this on the `polling` crate. On Linux its poller takes three descriptors and
//! five system calls a poll, where epoll takes one of each. Its timer runs only inside its own
//! `wait`, so it cannot make an `FI_WAIT_FD` descriptor readable. On Windows its handle is a
//! completion port, which a program cannot wait on as it does on an event.
//!
//! ```
//! use std::time::Duration;
//!
//! let set = efa_os::wait::WaitSet::construct()?;
//! set.set_timer(Duration::from_micros(200));
//! set.sleep(Duration::MAX); // An event loop would watch `set.wait_handle()` instead.
//! # Ok::<(), std::io::Error>(())
//! ```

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
