//! What libfabric finds when it loads the library.

use std::ffi::CString;
use std::ptr;

use efa_ext::{Setting, Settings};

use crate::abi::{FI_ENOSYS, FI_PARAM_STRING, Slot, fi_provider, version};
use crate::boundary::catch;
use crate::errno::Errno;
use crate::fabric::Fabric;
use crate::host::{self, Host};
use crate::info;
use crate::log::Log;

/// libfabric writes to its `context`, and Rust only takes its address.
static mut g_provider: fi_provider = fi_provider {
    // That of the C provider which this one follows. Applications choose workarounds by it.
    version: version(206, 0),
    fi_version: version(2, 6),
    context: [0; 4],
    name: c"efa".as_ptr(),
    getinfo: Slot(info::getinfo as *const ()),
    fabric: Slot(Fabric::open as *const ()),
    cleanup: Slot(finalize as *const ()),
};

pub fn get() -> *mut fi_provider {
    &raw mut g_provider
}

/// The library's one export. Null makes libfabric pass it over.
#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    let initialized = catch(|| host::get().map(initialize).ok_or(Errno(FI_ENOSYS)));
    initialized.map_or(ptr::null_mut(), |()| get())
}

fn initialize(host: &'static Host) {
    // This library has its own copy of `tracing`, so only an earlier load can have set one.
    _ = tracing::subscriber::set_global_default(Log(host));
    Settings::ALL.iter().for_each(|setting| define(host, setting));
}

/// Everything belongs to some object, and libfabric forgets the settings by itself.
extern "C" fn finalize() {}

/// Lists `setting` in `fi_info -e`. Its value is read by [`Settings`], which checks it.
fn define(host: &Host, setting: &Setting) {
    let name = setting.variable.trim_start_matches("FI_EFA_").to_lowercase();
    if let (Ok(name), Ok(help)) = (CString::new(name), CString::new(setting.help)) {
        let format = c"%s".as_ptr();
        // SAFETY: the strings are C strings, which it copies, and the format takes one.
        unsafe {
            (host.param_define)(get(), name.as_ptr(), FI_PARAM_STRING, format, help.as_ptr())
        };
    }
}
