//! A completion channel: the descriptor on which a completion queue's events arrive.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{io, ptr};

use crate::handle::Handle;
use crate::library::verbs;
use crate::sys::ibv_comp_channel;
use crate::{Context, status};

/// A non-blocking `ibv_comp_channel`.
#[derive(Debug)]
pub struct CompChannel {
    pub(crate) handle: Handle<ibv_comp_channel>,
    _context: Arc<Context>,
}

impl CompChannel {
    /// Creates a channel.
    ///
    /// # Errors
    /// The error of `ibv_create_comp_channel`, such as `EMFILE`.
    pub fn construct(context: &Arc<Context>) -> io::Result<Self> {
        let verbs = verbs()?;
        // SAFETY: the context is open, and the new channel and its descriptor have no other owner.
        unsafe {
            let raw = (verbs.ibv_create_comp_channel)(context.0.raw);
            let handle = Handle::construct(raw, verbs.ibv_destroy_comp_channel)?;
            let flags = libc::fcntl((*raw).fd, libc::F_GETFL);
            status(libc::fcntl((*raw).fd, libc::F_SETFL, flags | libc::O_NONBLOCK))?;
            Ok(Self { handle, _context: context.clone() })
        }
    }

    pub(crate) fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor stays open for as long as the channel lives.
        unsafe { BorrowedFd::borrow_raw((*self.handle.raw).fd) }
    }

    /// Reads, acknowledges and counts all events. A queue with unacknowledged events cannot be
    /// destroyed.
    pub(crate) fn drain(&self) -> u32 {
        let (Ok(verbs), mut count) = (verbs(), 0) else { return 0 };
        let (mut cq, mut cq_context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live, and its events name only the queue that owns it.
        unsafe {
            while (verbs.ibv_get_cq_event)(self.handle.raw, &mut cq, &mut cq_context) == 0 {
                (verbs.ibv_ack_cq_events)(cq, 1);
                count += 1;
            }
        }
        count
    }
}
