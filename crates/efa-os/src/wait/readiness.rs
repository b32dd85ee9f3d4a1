//! Waiting for a handle under tokio.

use std::io;

use super::WaitHandle;

cfg_select! {
    unix => {
        use std::os::fd::OwnedFd;

        use rustix::event::{PollFd, PollFlags, Timespec, poll};
        use tokio::io::Interest;
        use tokio::io::unix::AsyncFd;

        /// A copy of a handle that the current runtime watches.
        #[derive(Debug)]
        pub struct Readiness(AsyncFd<OwnedFd>);

        impl Readiness {
            /// It must be called within a runtime that has its I/O driver.
            pub fn construct(handle: WaitHandle<'_>) -> io::Result<Self> {
                let own = handle.try_clone_to_owned()?;
                // SAFETY: it owns the descriptor, which nothing replaces.
                Ok(Self(unsafe { AsyncFd::register_with_interest(own, Interest::READABLE) }?))
            }

            /// Returns once the handle is ready.
            pub async fn wait(&self) -> io::Result<()> {
                // The runtime hears only of changes, so its word is kept until the handle denies it.
                let look = |fd: &OwnedFd| {
                    let (mut fds, now) = ([PollFd::new(fd, PollFlags::IN)], Timespec::default());
                    let is_idle = poll(&mut fds, Some(&now)) == Ok(0);
                    if is_idle { Err(io::ErrorKind::WouldBlock.into()) } else { Ok(()) }
                };
                self.0.async_io(Interest::READABLE, look).await
            }
        }
    }
    _ => {
        use std::os::windows::io::{AsHandle, OwnedHandle};
        use std::sync::Arc;
        use std::time::Duration;

        /// A copy of a handle. tokio cannot watch an event, so one of its threads does.
        #[derive(Debug)]
        pub struct Readiness(Arc<OwnedHandle>);

        impl Readiness {
            /// Copies `handle`.
            pub fn construct(handle: WaitHandle<'_>) -> io::Result<Self> {
                Ok(Self(Arc::new(handle.try_clone_to_owned()?)))
            }

            /// Returns once the handle is ready, or after a second, so that a runtime can end.
            pub async fn wait(&self) -> io::Result<()> {
                let handle = Arc::clone(&self.0);
                let sleep = move || super::wait_any([handle.as_handle()], Duration::from_secs(1));
                Ok(tokio::task::spawn_blocking(sleep).await?)
            }
        }
    }
}
