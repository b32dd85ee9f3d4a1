//! A wait in the system's thread pool, which has no limit of 64 handles.

use std::ffi::c_void;
use std::os::windows::io::{AsHandle, AsRawHandle, OwnedHandle};
use std::sync::Mutex;
use std::{io, ptr};

use slab::Slab;
use windows_sys::Win32::System::Threading::{
    CloseThreadpoolWait, CreateThreadpoolWait, PTP_CALLBACK_INSTANCE, PTP_WAIT, SetThreadpoolWait,
    WaitForThreadpoolWaitCallbacks,
};

use super::{WaitHandle, lock};

/// The pool is given an index, not a pointer, so that a late call cannot reach freed memory.
static g_callbacks: Mutex<Slab<Box<dyn Fn() + Send>>> = Mutex::new(Slab::new());

/// Calls a function once for each [`arm`](Self::arm), when the handle is ready or spuriously.
#[derive(Debug)]
pub struct PoolWait {
    wait: PTP_WAIT,
    index: usize,
    handle: OwnedHandle,
}

impl PoolWait {
    pub fn construct(handle: WaitHandle<'_>, call: impl Fn() + Send + 'static) -> io::Result<Self> {
        let (handle, mut callbacks) = (handle.try_clone_to_owned()?, lock(&g_callbacks));
        let context = ptr::without_provenance_mut(callbacks.vacant_key());
        // SAFETY: the pool passes the context on without reading through it.
        match unsafe { CreateThreadpoolWait(Some(call_back), context, ptr::null()) } {
            0 => Err(io::Error::last_os_error()),
            wait => Ok(Self { wait, index: callbacks.insert(Box::new(call)), handle }),
        }
    }

    pub fn arm(&self) {
        // SAFETY: the wait ends before the handle closes.
        unsafe { SetThreadpoolWait(self.wait, self.handle.as_raw_handle(), ptr::null()) };
    }

    pub fn wait_handle(&self) -> WaitHandle<'_> {
        self.handle.as_handle()
    }
}

impl Drop for PoolWait {
    fn drop(&mut self) {
        // SAFETY: the wait is ours, and is not used again.
        unsafe {
            SetThreadpoolWait(self.wait, ptr::null_mut(), ptr::null());
            WaitForThreadpoolWaitCallbacks(self.wait, true.into());
            CloseThreadpoolWait(self.wait);
        }
        drop(lock(&g_callbacks).remove(self.index));
    }
}

extern "system" fn call_back(_: PTP_CALLBACK_INSTANCE, index: *mut c_void, _: PTP_WAIT, _: u32) {
    lock(&g_callbacks).get(index.addr()).inspect(|call| call());
}
