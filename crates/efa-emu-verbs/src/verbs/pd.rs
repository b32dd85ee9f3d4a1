//! A protection domain.

use std::ffi::c_int;
use std::sync::Arc;
use std::sync::atomic::AtomicU32;
use std::sync::atomic::Ordering::Relaxed;

use rustix::io::Errno;

use super::context::Context;
use super::device::Device;
use super::{destroy, ensure, publish};
use efa_ibv::sys::*;

#[repr(C)]
pub struct Pd {
    pub raw: ibv_pd,
    pub device: &'static Device,
    /// Each object in the domain holds a clone.
    pub users: Arc<()>,
}

impl Pd {
    pub fn as_raw(&self) -> *mut ibv_pd {
        std::ptr::from_ref(self).cast_mut().cast()
    }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_alloc_pd(context: *mut ibv_context) -> *mut ibv_pd {
    static g_next: AtomicU32 = AtomicU32::new(1);
    let raw = ibv_pd { context, handle: g_next.fetch_add(1, Relaxed) };
    // SAFETY: the program passes a context that this library opened and has not closed.
    let device = unsafe { Context::of(context) }.device;
    publish(Ok(Box::new(Pd { raw, device, users: Arc::new(()) })))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dealloc_pd(pd: *mut Pd) -> c_int {
    // SAFETY: the program destroys an object once, and this library created it.
    unsafe { destroy(pd, |pd| ensure(Arc::strong_count(&pd.users) == 1, Errno::BUSY)) }
}
