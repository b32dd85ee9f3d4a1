//! The libfabric that loaded us.
//!
//! Its functions are looked up rather than linked: a link would pin symbol versions that only one
//! release has, and an unversioned one would get the structures of libfabric 1.0.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::mem::transmute_copy;
use std::sync::OnceLock;

use crate::abi::{fi_info, fi_provider};

type Provider = *const fi_provider;

/// The host's functions, each without its `fi_`.
pub struct Host {
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub log_enabled: unsafe extern "C" fn(Provider, u32, u32) -> c_int,
    pub log: unsafe extern "C" fn(Provider, u32, u32, *const c_char, c_int, *const c_char, ...),
    pub param_get: unsafe extern "C" fn(Provider, *const c_char, *mut c_void) -> c_int,
    pub param_define:
        unsafe extern "C" fn(Provider, *const c_char, u32, *const c_char, ...) -> c_int,
}

/// The host, unless no libfabric is loaded.
pub fn get() -> Option<&'static Host> {
    static g_host: OnceLock<Option<Host>> = OnceLock::new();
    g_host.get_or_init(find).as_ref()
}

fn find() -> Option<Host> {
    // SAFETY: this loads nothing. The handle sees a library that was loaded `RTLD_LOCAL`; a null
    // one is `RTLD_DEFAULT`, which sees one that was renamed or linked statically.
    let library =
        unsafe { libc::dlopen(c"libfabric.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    let host = resolve(library);
    if !library.is_null() {
        // SAFETY: whoever called us holds the library too, and unloads us before itself.
        unsafe { libc::dlclose(library) };
    }
    host
}

fn resolve(library: *mut c_void) -> Option<Host> {
    // SAFETY: each field has the type of the function that it is named after.
    unsafe {
        Some(Host {
            dupinfo: function(library, c"fi_dupinfo")?,
            freeinfo: function(library, c"fi_freeinfo")?,
            log_enabled: function(library, c"fi_log_enabled")?,
            log: function(library, c"fi_log")?,
            param_get: function(library, c"fi_param_get")?,
            param_define: function(library, c"fi_param_define")?,
        })
    }
}

/// # Safety
/// `library` is a handle for `dlsym`, and `F` is the type of its function `name`.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: by the caller.
    unsafe {
        let symbol = libc::dlsym(library, name.as_ptr());
        (!symbol.is_null()).then(|| transmute_copy(&symbol))
    }
}
