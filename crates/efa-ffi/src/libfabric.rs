//! The functions of the libfabric that loaded the provider, and the parameters that it holds.
//!
//! The functions are looked up at run time. Linking would pin symbol versions that only one release
//! has, and unversioned symbols would use the structures of libfabric 1.0.

use std::ffi::{CStr, CString, OsStr, OsString, c_char, c_int, c_void};
use std::mem::transmute_copy;
use std::os::unix::ffi::OsStrExt;
use std::sync::OnceLock;
use std::{env, ptr};

use efa_core::{Error, Setting, Settings};

use crate::abi::{FI_PARAM_STRING, fi_info, fi_provider};

type Provider = *const fi_provider;

/// libfabric's functions, each named without its `fi_`.
pub struct Libfabric {
    /// Our `fi_provider`, which the logging and parameter functions take.
    pub provider: Provider,
    pub dupinfo: unsafe extern "C" fn(*const fi_info) -> *mut fi_info,
    pub freeinfo: unsafe extern "C" fn(*mut fi_info),
    pub log_enabled: unsafe extern "C" fn(Provider, u32, u32) -> c_int,
    pub log: unsafe extern "C" fn(Provider, u32, u32, *const c_char, c_int, *const c_char, ...),
    param_get: unsafe extern "C" fn(Provider, *const c_char, *mut c_void) -> c_int,
    param_define: unsafe extern "C" fn(Provider, *const c_char, u32, *const c_char, ...) -> c_int,
}

// SAFETY: `provider` points to a static, and is only passed to libfabric, from any thread.
unsafe impl Send for Libfabric {}
// SAFETY: no field changes after `load`, and Rust never dereferences `provider`.
unsafe impl Sync for Libfabric {}

static g_libfabric: OnceLock<Option<Libfabric>> = OnceLock::new();

/// Returns what [`load`] found.
pub fn get() -> Option<&'static Libfabric> {
    g_libfabric.get()?.as_ref()
}

/// Looks the functions up. Returns `None` if the process has no libfabric.
///
/// # Safety
/// `provider` points to a static.
pub unsafe fn load(provider: Provider) -> Option<&'static Libfabric> {
    let flags = libc::RTLD_LAZY | libc::RTLD_NOLOAD;
    // SAFETY: `RTLD_NOLOAD` runs no constructor. The handle sees a library loaded `RTLD_LOCAL`; a
    // null handle is `RTLD_DEFAULT`, which sees one that was renamed or linked statically.
    let library = unsafe { libc::dlopen(c"libfabric.so.1".as_ptr(), flags) };
    // SAFETY: `library` is a handle for `dlsym`, and each field has its function's C signature.
    let found = g_libfabric.get_or_init(|| unsafe {
        Some(Libfabric {
            provider,
            dupinfo: function(library, c"fi_dupinfo")?,
            freeinfo: function(library, c"fi_freeinfo")?,
            log_enabled: function(library, c"fi_log_enabled")?,
            log: function(library, c"fi_log")?,
            param_get: function(library, c"fi_param_get")?,
            param_define: function(library, c"fi_param_define")?,
        })
    });
    if !library.is_null() {
        // SAFETY: libfabric stays loaded by its first user, and unloads providers before itself.
        unsafe { libc::dlclose(library) };
    }
    found.as_ref()
}

/// # Safety
/// `library` is a handle for `dlsym`, and `F` is the pointer type of its function `name`.
unsafe fn function<F>(library: *mut c_void, name: &CStr) -> Option<F> {
    // SAFETY: the handle is valid, and a symbol that is not null is the address of an `F`.
    unsafe {
        let symbol = libc::dlsym(library, name.as_ptr());
        (!symbol.is_null()).then(|| transmute_copy(&symbol))
    }
}

/// Reads the settings from the environment, and from `libfabric.conf` if libfabric has read one.
pub fn settings() -> Result<Settings, Error> {
    Settings::from_lookup(|name| get().and_then(|it| it.param(name)).or_else(|| env::var_os(name)))
}

impl Libfabric {
    /// Lists `setting` in `fi_info -e`, as a string: [`Settings`] parses more forms than libfabric.
    pub fn define(&self, setting: &Setting) {
        if let (Some(name), Ok(help)) = (param_name(setting.variable), CString::new(setting.help)) {
            let (name, format, help) = (name.as_ptr(), c"%s".as_ptr(), help.as_ptr());
            // SAFETY: libfabric copies the C strings, and the format takes exactly one string.
            unsafe { (self.param_define)(self.provider, name, FI_PARAM_STRING, format, help) };
        }
    }

    fn param(&self, variable: &str) -> Option<OsString> {
        let (name, mut value) = (param_name(variable)?, ptr::null::<c_char>());
        // SAFETY: `define` made the parameter a string, so on success `value` points to a C string.
        unsafe {
            let code = (self.param_get)(self.provider, name.as_ptr(), (&raw mut value).cast());
            (code == 0).then(|| OsStr::from_bytes(CStr::from_ptr(value).to_bytes()).to_owned())
        }
    }
}

fn param_name(variable: &str) -> Option<CString> {
    CString::new(variable.trim_start_matches("FI_EFA_").to_lowercase()).ok()
}
