//! The provider's entry point, `fi_prov_ini`, which libfabric calls when it loads the library.

use std::ptr;

use efa_core::Settings;

use crate::abi::*;
use crate::boundary::{Errno, Out, Result, c_call, catch_panic, non_null};
use crate::fabric::Fabric;
use crate::log::Log;
use crate::object::Ref;
use crate::tables::TABLES;
use crate::{info, libfabric};

/// libfabric writes to `context`. Rust only takes the address of this static.
static mut g_provider: fi_provider = fi_provider {
    // The version of the C provider that this one follows. Applications choose workarounds by it.
    version: version(206, 0),
    // libfabric skips a provider whose API version is below the application's, and most
    // applications ask for the newest. Later versions only add features behind capabilities, which
    // we reject.
    fi_version: version(2, 0xffff),
    context: [0; 4],
    name: c"efa".as_ptr(),
    getinfo: Slot(info::getinfo as *const ()),
    fabric: Slot(fabric_open as *const ()),
    cleanup: Slot(finalize as *const ()),
};

/// The library's only export. If it returns null, libfabric skips the provider.
#[unsafe(no_mangle)]
extern "C" fn fi_prov_ini() -> *mut fi_provider {
    catch_panic(initialize).map_or(ptr::null_mut(), |()| &raw mut g_provider)
}

fn initialize() -> Result {
    // SAFETY: `g_provider` is a static.
    let libfabric = unsafe { libfabric::load(&raw const g_provider) }.ok_or(Errno(FI_ENOSYS))?;
    // The library has its own copy of `tracing`, so only an earlier load can have set a subscriber.
    _ = tracing::subscriber::set_global_default(Log(libfabric));
    Settings::ALL.iter().for_each(|setting| libfabric.define(setting));
    Ok(())
}

/// Does nothing: every resource belongs to an object, and libfabric frees the parameters itself.
extern "C" fn finalize() {}

extern "C" fn fabric_open(
    attr: Option<&fi_fabric_attr>,
    fabric: Out<Ref<Fabric>>,
    context: Context,
) -> isize {
    c_call(|| fabric.put(|| Fabric::open(non_null(attr, "attr")?, context, &TABLES)))
}
