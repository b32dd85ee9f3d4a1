//! Loading libibverbs and libefa with `dlopen`, once for each process.
//!
//! libibverbs exports several versions of some functions, and `dlsym` returns the default one. The
//! tables name the version that each signature belongs to, and a test checks that it is the
//! default. `dlvsym` would skip the unversioned definitions of the emulator and of `LD_PRELOAD`.

use std::ffi::{c_int, c_void};
use std::io;
use std::mem::ManuallyDrop;
use std::sync::LazyLock;

use libloading::os::unix::Library;

use crate::sys::*;

/// Declares a table of the functions of the library `$file`, and `$get`, which returns it. With
/// `interposable`, definitions in the program or a preloaded library win, as if it were linked.
macro_rules! library {
    (
        fn $get:ident() -> $table:ident, $file:literal, interposable: $interposable:literal;
        required { $($version:literal $name:ident($($argument:ty),*) $(-> $result:ty)?;)* }
        optional { $($newer:ident($($newer_argument:ty),*) -> $newer_result:ty;)* }
    ) => {
        pub struct $table {
            $(pub $name: unsafe extern "C" fn($($argument),*) $(-> $result)?,)*
            $(pub $newer: Option<unsafe extern "C" fn($($newer_argument),*) -> $newer_result>,)*
        }

        pub fn $get() -> io::Result<&'static $table> {
            static g_table: LazyLock<Result<$table, String>> = LazyLock::new(|| {
                let scope = &search_order($file, $interposable)?;
                // SAFETY: each field has the type that rdma-core's headers give its function.
                Ok(unsafe {
                    $table {
                        $($name: find(scope, stringify!($name))?,)*
                        $($newer: find(scope, stringify!($newer)).ok(),)*
                    }
                })
            });
            g_table.as_ref().map_err(|why| io::Error::other(why.as_str()))
        }

        #[cfg(all(test, feature = "verbs", target_env = "gnu"))]
        impl $table {
            const VERSIONS: &[(&str, &str)] = &[$((stringify!($name), $version),)*];
        }
    };
}

type Context = *mut ibv_context;
type Cntr = *mut ibv_comp_cntr;
type Cq = *mut ibv_cq_ex;
type Qp = *mut ibv_qp_ex;

library! {
    fn verbs() -> Verbs, "libibverbs.so.1", interposable: true;
    required {
        "IBVERBS_1.1" ibv_get_device_list(*mut c_int) -> *mut *mut ibv_device;
        "IBVERBS_1.1" ibv_free_device_list(*mut *mut ibv_device);
        "IBVERBS_1.1" ibv_open_device(*mut ibv_device) -> Context;
        "IBVERBS_1.1" ibv_close_device(Context) -> c_int;
        "IBVERBS_1.1" ibv_query_device(Context, *mut ibv_device_attr) -> c_int;
        "IBVERBS_1.1" ibv_query_port(Context, u8, *mut ibv_port_attr) -> c_int;
        "IBVERBS_1.1" ibv_query_gid(Context, u8, c_int, *mut [u8; 16]) -> c_int;
        "IBVERBS_1.1" ibv_fork_init() -> c_int;
        "IBVERBS_1.13" ibv_is_fork_initialized() -> u32;
        "IBVERBS_1.1" ibv_alloc_pd(Context) -> *mut ibv_pd;
        "IBVERBS_1.1" ibv_dealloc_pd(*mut ibv_pd) -> c_int;
        "IBVERBS_1.8" ibv_reg_mr_iova2(*mut ibv_pd, *mut u8, usize, u64, u32) -> *mut ibv_mr;
        "IBVERBS_1.12" ibv_reg_dmabuf_mr(*mut ibv_pd, u64, usize, u64, c_int, u32) -> *mut ibv_mr;
        "IBVERBS_1.1" ibv_dereg_mr(*mut ibv_mr) -> c_int;
        "IBVERBS_1.1" ibv_create_ah(*mut ibv_pd, *mut ibv_ah_attr) -> *mut ibv_ah;
        "IBVERBS_1.1" ibv_destroy_ah(*mut ibv_ah) -> c_int;
        "IBVERBS_1.0" ibv_create_comp_channel(Context) -> *mut ibv_comp_channel;
        "IBVERBS_1.0" ibv_destroy_comp_channel(*mut ibv_comp_channel) -> c_int;
        "IBVERBS_1.1" ibv_get_cq_event(*mut ibv_comp_channel, *mut Cq, *mut *mut c_void) -> c_int;
        "IBVERBS_1.1" ibv_ack_cq_events(Cq, u32);
        "IBVERBS_1.1" ibv_destroy_cq(Cq) -> c_int;
        "IBVERBS_1.6" ibv_qp_to_qp_ex(Qp) -> Qp;
        "IBVERBS_1.1" ibv_modify_qp(Qp, *mut ibv_qp_attr, u32) -> c_int;
        "IBVERBS_1.1" ibv_destroy_qp(Qp) -> c_int;
    }
    optional {
        ibv_query_qp_data_in_order(Qp, u32, u32) -> c_int;
        _ibv_query_comp_cntr_caps(Context, *mut ibv_comp_cntr_caps, usize) -> c_int;
        ibv_destroy_comp_cntr(Cntr) -> c_int;
        ibv_read_comp_cntr(Cntr, *mut u64) -> c_int;
        ibv_read_err_comp_cntr(Cntr, *mut u64) -> c_int;
        ibv_set_comp_cntr(Cntr, u64) -> c_int;
        ibv_set_err_comp_cntr(Cntr, u64) -> c_int;
        ibv_inc_comp_cntr(Cntr, u64) -> c_int;
        ibv_inc_err_comp_cntr(Cntr, u64) -> c_int;
        ibv_qp_attach_comp_cntr(Qp, Cntr, *mut ibv_qp_attach_comp_cntr_attr) -> c_int;
    }
}

library! {
    fn efa() -> Efa, "libefa.so.1", interposable: false;
    required {
        "EFA_1.1" efadv_query_device(Context, *mut efadv_device_attr, u32) -> c_int;
        "EFA_1.1" efadv_query_ah(*mut ibv_ah, *mut efadv_ah_attr, u32) -> c_int;
        "EFA_1.1" efadv_create_qp_ex(Context, *mut ibv_qp_init_attr_ex, *mut efadv_qp_init_attr, u32) -> Qp;
    }
    optional {
        efadv_create_cq(Context, *mut ibv_cq_init_attr_ex, *mut efadv_cq_init_attr, u32) -> Cq;
        efadv_cq_from_ibv_cq_ex(Cq) -> *mut efadv_cq;
        efadv_query_mr(*mut ibv_mr, *mut efadv_mr_attr, u32) -> c_int;
        efadv_query_cq(Cq, *mut efadv_cq_attr, u32) -> c_int;
        efadv_query_qp_wqs(Qp, *mut efadv_wq_attr, *mut efadv_wq_attr, u32) -> c_int;
        efadv_get_max_sq_depth(Context, *mut efadv_sq_depth_attr, u32) -> c_int;
        efadv_qp_from_ibv_qp_ex(Qp) -> *mut efadv_qp;
        efadv_create_comp_cntr(Context, *mut ibv_comp_cntr_init_attr, *mut efadv_comp_cntr_init_attr, u32) -> Cntr;
    }
}

/// Loads libibverbs, and libefa, which makes libibverbs recognise EFA adapters.
///
/// # Errors
/// The dynamic loader's message, if a library is missing or too old to have a required function.
pub fn load() -> io::Result<()> {
    verbs().and_then(|_| efa()).map(drop)
}

/// The libraries to search for a function, in order. They are never closed.
type Scope = ManuallyDrop<[Option<Library>; 2]>;

/// Opens `file` for the rest of the process, and returns where to look for its functions.
fn search_order(file: &str, interposable: bool) -> Result<Scope, String> {
    if !cfg!(target_pointer_width = "64") {
        return Err("efa-rs uses RDMA devices only in 64-bit programs".into());
    }
    // SAFETY: the constructors of rdma-core's libraries only register providers with libibverbs.
    let library = unsafe { Library::new(file) }.map_err(|error| error.to_string())?;
    Ok(ManuallyDrop::new([interposable.then(Library::this), Some(library)]))
}

/// # Safety
/// `F` is the type of a pointer to the function `name`.
unsafe fn find<F: Copy>(scope: &Scope, name: &str) -> Result<F, String> {
    // SAFETY: the caller gives the function's type, and the libraries are never closed.
    let found = scope.iter().flatten().find_map(|it| unsafe { it.get::<F>(name.as_bytes()) }.ok());
    found.map(|symbol| *symbol).ok_or_else(|| format!("rdma-core is too old to have {name}"))
}

#[test]
#[cfg(all(feature = "verbs", target_env = "gnu"))]
fn the_default_symbol_versions_are_the_declared_ones() {
    load().unwrap();
    let text = |text: &str| std::ffi::CString::new(text).unwrap();
    for (file, versions) in [(c"libibverbs.so.1", Verbs::VERSIONS), (c"libefa.so.1", Efa::VERSIONS)]
    {
        for (name, version) in versions.iter().map(|(name, version)| (text(name), text(version))) {
            // SAFETY: the arguments are C strings, and `load` has opened the library.
            unsafe {
                let library = libc::dlopen(file.as_ptr(), libc::RTLD_LAZY);
                let declared = libc::dlvsym(library, name.as_ptr(), version.as_ptr());
                assert_eq!(libc::dlsym(library, name.as_ptr()), declared, "{name:?}");
            }
        }
    }
}
