//! A completion channel: a pipe, into which whoever completes work writes the queue's token.

use std::ffi::{c_int, c_void};
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use rustix::fs::{OFlags, fcntl_setfl};
use rustix::io::Errno;
use rustix::pipe::{PipeFlags, pipe_with};

use super::cq::Cq;
use super::{destroy, ensure, or_errno, publish};
use crate::Result;
use crate::process::Process;
use efa_ibv::sys::*;

#[repr(C)]
pub struct Channel {
    raw: ibv_comp_channel,
    reader: OwnedFd,
    /// Each completion queue on the channel holds a clone.
    pub writer: Arc<OwnedFd>,
}

impl Channel {
    fn construct(context: *mut ibv_context) -> Result<Box<Self>> {
        let (reader, writer) = pipe_with(PipeFlags::CLOEXEC)?;
        fcntl_setfl(&writer, OFlags::NONBLOCK)?;
        let raw = ibv_comp_channel { context, fd: reader.as_raw_fd(), refcnt: 0 };
        Ok(Box::new(Self { raw, reader, writer: writer.into() }))
    }

    fn next_event(&self) -> Result<*mut Cq> {
        loop {
            let mut token = [0; 4];
            rustix::io::read(&self.reader, &mut token)?;
            if let Some(cq) = Process::get()?.nic().cq_find(u32::from_ne_bytes(token)) {
                return Ok(cq as _);
            }
        }
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_create_comp_channel(context: *mut ibv_context) -> *mut ibv_comp_channel {
    publish(Channel::construct(context))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_destroy_comp_channel(channel: *mut Channel) -> c_int {
    let is_unused =
        |channel: &Channel| Arc::strong_count(&channel.writer) == 1 || Process::current().is_none();
    // SAFETY: the program destroys an object once, and this library created it.
    unsafe { destroy(channel, |channel| ensure(is_unused(channel), Errno::BUSY)) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_cq_event(
    channel: &Channel,
    cq: *mut *mut Cq,
    context: *mut *mut c_void,
) -> c_int {
    // SAFETY: the output pointers are valid, and a CQ stays alive while its events are fetched.
    let hand_over = |found: *mut Cq| unsafe {
        (*found).unacknowledged.fetch_add(1, Relaxed);
        cq.write(found);
        context.write((*(*found).raw.get()).cq_context);
        0
    };
    or_errno(channel.next_event().map(hand_over), -1)
}

#[unsafe(no_mangle)]
extern "C" fn ibv_ack_cq_events(cq: &Cq, count: u32) {
    cq.unacknowledged.fetch_sub(count, Relaxed);
}
