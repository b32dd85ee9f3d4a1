//! Finds the definitions that this library hides.
//!
//! A hook calls the next definition rather than the kernel, because others stand in front of libc
//! too: libfabric and UCX patch it, and a user may preload more.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::sync::atomic::AtomicPtr;
use std::sync::atomic::Ordering::Relaxed;

/// The definition of the function `$name` that this library hides, if there is one.
macro_rules! next {
    ($name:ident as $type:ty) => {{
        use std::ffi::c_void;
        use std::sync::atomic::AtomicPtr;
        static g_next: AtomicPtr<c_void> = AtomicPtr::new(std::ptr::null_mut());
        let next = $crate::hooks::next::resolve(&g_next, concat!(stringify!($name), "\0"));
        // SAFETY: that is the function's type in libc.
        unsafe { std::mem::transmute::<*mut c_void, Option<$type>>(next) }
    }};
}

/// Null also if `dlsym` itself is the caller, by way of the allocator.
pub fn resolve(next: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    thread_local!(static g_is_resolving: Cell<bool> = const { Cell::new(false) });
    if next.load(Relaxed).is_null() && !g_is_resolving.replace(true) {
        // SAFETY: `next!` ends the name with a NUL.
        let found = unsafe { libc::dlsym(libc::RTLD_NEXT, name.as_ptr().cast::<c_char>()) };
        next.store(found, Relaxed);
        g_is_resolving.set(false);
    }
    next.load(Relaxed)
}
