//! Waiting for a handle under tokio.

use std::io;

use super::WaitHandle;

cfg_select! {
    unix => {
        use std::os::fd::OwnedFd;

        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        use tokio::io::Interest;
        use tokio::io::unix::AsyncFd;

        /// A duplicate of a wait handle, registered with the current tokio runtime.
        #[derive(Debug)]
        pub struct Readiness(AsyncFd<OwnedFd>);

        impl Readiness {
            /// Registers `handle`. The current runtime must have its I/O driver enabled.
            ///
            /// # Errors
            /// The process has no descriptor left, or the runtime is shutting down.
            pub fn construct(handle: WaitHandle<'_>) -> io::Result<Self> {
                let own = handle.try_clone_to_owned()?;
                // SAFETY: the `AsyncFd` owns the descriptor, so it stays open and unchanged.
                Ok(Self(unsafe { AsyncFd::register_with_interest(own, Interest::READABLE) }?))
            }

            /// Returns once the handle is ready.
            ///
            /// # Errors
            /// The runtime is shutting down.
            pub async fn wait(&self) -> io::Result<()> {
                // tokio is edge-triggered, so readiness is cleared only once `poll` finds the
                // descriptor idle.
                let check = |fd: &OwnedFd| {
                    let (mut fds, now) = ([PollFd::new(fd, PollFlags::IN)], Timespec::default());
                    let is_idle = poll(&mut fds, Some(&now)) == Ok(0);
                    if is_idle { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
                };
                self.0.async_io(Interest::READABLE, check).await
            }
        }
    }
    _ => {
        use std::os::windows::io::{AsHandle, OwnedHandle};
        use std::sync::Arc;
        use std::time::Duration;

        /// A duplicate of a wait handle. tokio cannot watch an event, so a blocking task does.
        #[derive(Debug)]
        pub struct Readiness(Arc<OwnedHandle>);

        impl Readiness {
            /// Duplicates `handle`.
            ///
            /// # Errors
            /// The process has no handle left.
            pub fn construct(handle: WaitHandle<'_>) -> io::Result<Self> {
                Ok(Self(Arc::new(handle.try_clone_to_owned()?)))
            }

            /// Returns once the handle is ready, or after a second, so that a runtime can shut
            /// down.
            ///
            /// # Errors
            /// The runtime is shutting down.
            pub async fn wait(&self) -> io::Result<()> {
                let handle = Arc::clone(&self.0);
                let sleep = move || super::wait_any([handle.as_handle()], Duration::from_secs(1));
                Ok(tokio::task::spawn_blocking(sleep).await?)
            }
        }
    }
}
