//! A completion channel: the descriptor through which a completion queue wakes its owner.

use std::io;
use std::os::fd::BorrowedFd;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use ibverbs_sys::{self as sys, ibv_comp_channel};
use rustix::fs::{OFlags, fcntl_getfl, fcntl_setfl};

use super::{Context, Owner, created, destroy};

#[derive(Debug)]
pub struct Channel {
    raw: NonNull<ibv_comp_channel>,
    owner: Owner,
    _context: Arc<Context>,
}

// SAFETY: it belongs to no thread.
unsafe impl Send for Channel {}

impl Channel {
    pub fn construct(context: &Arc<Context>) -> io::Result<Self> {
        // SAFETY: the context is open.
        let raw = created(unsafe { sys::ibv_create_comp_channel(context.raw()) })?;
        let channel = Self { raw, owner: Owner::default(), _context: context.clone() };
        fcntl_setfl(channel.fd(), fcntl_getfl(channel.fd())? | OFlags::NONBLOCK)?;
        Ok(channel)
    }

    pub fn fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open for as long as the channel.
        unsafe { BorrowedFd::borrow_raw((*self.raw()).fd) }
    }

    /// Takes the wake-ups that have come. A queue with unacknowledged ones cannot be destroyed.
    pub(super) fn clear(&self) {
        let (mut cq, mut cq_context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the pointers are valid, and an event names the queue that owns this channel.
        unsafe {
            while sys::ibv_get_cq_event(self.raw(), &mut cq, &mut cq_context) == 0 {
                sys::ibv_ack_cq_events(cq, 1);
            }
        }
    }

    pub(super) fn raw(&self) -> *mut ibv_comp_channel {
        self.raw.as_ptr()
    }
}

impl Drop for Channel {
    fn drop(&mut self) {
        // SAFETY: it is ours, and its queue has been destroyed.
        destroy("a completion channel", self.owner, || unsafe {
            sys::ibv_destroy_comp_channel(self.raw())
        });
    }
}
