//! An open adapter. It has no state in the device, so a forked child can go on using it.

use std::ffi::c_int;
use std::mem::offset_of;
use std::os::fd::{AsRawFd, OwnedFd};
use std::ptr;

use rustix::event::{EventfdFlags, eventfd};

use super::device::Device;
use super::{cq, or_errno, poll, post, qp, query};
use crate::Result;
use crate::process::Process;
use efa_ibv::sys::*;

pub const VECTORS: u32 = 4;

#[repr(C)]
pub struct Context {
    raw: verbs_context,
    pub device: &'static Device,
    /// Never readable: an EFA adapter raises no asynchronous events.
    events: OwnedFd,
}

impl Context {
    fn construct(device: &'static Device) -> Result<Self> {
        Process::get()?;
        let events = eventfd(0, EventfdFlags::CLOEXEC)?;
        let ops = ibv_context_ops {
            poll_cq: Some(poll::poll_cq),
            req_notify_cq: Some(cq::req_notify),
            post_send: Some(post::post_send),
            post_recv: Some(post::post_recv),
            ..Default::default()
        };
        let context = ibv_context {
            device: ptr::from_ref(device).cast(),
            ops,
            cmd_fd: -1,
            async_fd: events.as_raw_fd(),
            num_comp_vectors: VECTORS as c_int,
            // Says that a `verbs_context` surrounds it.
            abi_compat: usize::MAX,
            ..Default::default()
        };
        let raw = verbs_context {
            query_port: Some(query::port),
            create_cq_ex: Some(cq::extended),
            create_qp_ex: Some(qp::extended),
            sz: size_of::<verbs_context>(),
            context,
            ..Default::default()
        };
        Ok(Self { raw, device, events })
    }

    fn around(context: *mut ibv_context) -> *mut Self {
        context.wrapping_byte_sub(offset_of!(verbs_context, context)).cast()
    }

    pub unsafe fn of<'a>(context: *mut ibv_context) -> &'a Self {
        // SAFETY: the program passes a context that this library opened and has not closed.
        unsafe { &*Self::around(context) }
    }
}

#[unsafe(no_mangle)]
extern "C" fn ibv_open_device(device: &'static Device) -> *mut ibv_context {
    let inner = |outer: *mut Context| outer.wrapping_byte_add(offset_of!(verbs_context, context));
    let context = Context::construct(device).map(|context| Box::into_raw(Box::new(context)));
    or_errno(context.map(inner), ptr::null_mut()).cast()
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_close_device(context: *mut ibv_context) -> c_int {
    // SAFETY: the program destroys an object once, and this library created it.
    unsafe { super::destroy(Context::around(context), |_| Ok(())) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_get_async_event(context: *mut ibv_context, _event: *mut u8) -> c_int {
    // SAFETY: the program passes a context that this library opened and has not closed.
    let events = &unsafe { Context::of(context) }.events;
    or_errno(rustix::io::read(events, &mut [0; 8]).map(|_| -1), -1)
}
