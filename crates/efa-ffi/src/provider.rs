//! What libfabric finds when it loads the library.

use std::ffi::{CStr, CString, OsStr, OsString, c_char};
use std::os::unix::ffi::OsStrExt;
use std::{env, ptr};

use efa_ext::{Error, Setting, Settings};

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
    // libfabric passes over a provider whose API is older than the program's, and `fi_info` and
    // most programs name the newest. Later ones only add what a program must ask for by a
    // capability, which we then refuse.
    fi_version: version(2, 0xffff),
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

/// From the environment, and from `libfabric.conf` where the host reads one.
pub fn settings() -> Result<Settings, Error> {
    Settings::from_lookup(|variable| lookup(variable).or_else(|| env::var_os(variable)))
}

fn lookup(variable: &str) -> Option<OsString> {
    let (host, name, mut value) = (host::get()?, param_name(variable)?, ptr::null::<c_char>());
    // SAFETY: `define` made it a string, so on success `value` points to one.
    unsafe {
        let code = (host.param_get)(get(), name.as_ptr(), (&raw mut value).cast());
        (code == 0).then(|| OsStr::from_bytes(CStr::from_ptr(value).to_bytes()).to_owned())
    }
}

fn param_name(variable: &str) -> Option<CString> {
    CString::new(variable.trim_start_matches("FI_EFA_").to_lowercase()).ok()
}

/// Lists `setting` in `fi_info -e`. As a string, since [`Settings`] reads more than libfabric does.
fn define(host: &Host, setting: &Setting) {
    if let (Some(name), Ok(help)) = (param_name(setting.variable), CString::new(setting.help)) {
        let format = c"%s".as_ptr();
        // SAFETY: the strings are C strings, which it copies, and the format takes one.
        unsafe {
            (host.param_define)(get(), name.as_ptr(), FI_PARAM_STRING, format, help.as_ptr())
        };
    }
}
