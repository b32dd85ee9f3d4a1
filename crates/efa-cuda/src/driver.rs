//! The few calls of NVIDIA's driver that [`Gpu`](crate::Gpu) needs, loaded on first use.
//!
//! Signatures and constants are those of the CUDA Driver API. Its enumerations are 32 bits wide.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::{io, ptr};

use libloading::Library;

use efa_device::Error;

const LIBRARY: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

pub(super) const CU_POINTER_ATTRIBUTE_MEMORY_TYPE: c_uint = 2;
pub(super) const CU_POINTER_ATTRIBUTE_SYNC_MEMOPS: c_uint = 6;
pub(super) const CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL: c_uint = 9;
pub(super) const CU_MEMORYTYPE_HOST: c_uint = 1;
pub(super) const CU_STREAM_NON_BLOCKING: c_uint = 1;
pub(super) const CU_STREAM_CAPTURE_MODE_RELAXED: c_uint = 2;
pub(super) const CUDA_ERROR_NOT_SUPPORTED: Status = Status(801);

/// `CUresult`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(super) struct Status(c_uint);

impl Status {
    pub(super) const OK: Self = Self(0);
}

/// `CUcontext` or `CUstream`.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub(super) struct Handle(*mut c_void);

// SAFETY: contexts and streams are not tied to the thread that created them.
unsafe impl Send for Handle {}
// SAFETY: the driver lets several threads use a context or a stream at once.
unsafe impl Sync for Handle {}

/// `cuMemGetHandleForAddressRange`.
type Export = unsafe extern "system" fn(*mut c_int, u64, usize, c_uint, u64) -> Status;

macro_rules! calls {
    ($($field:ident = $symbol:ident($($argument:ty),*);)*) => {
        /// The driver, initialised and with at least one device.
        #[derive(Debug)]
        pub(super) struct Cuda {
            $(pub(super) $field: unsafe extern "system" fn($($argument),*) -> Status,)*
            /// The dmabuf export, which drivers before CUDA 11.7 lack.
            #[cfg_attr(not(target_os = "linux"), allow(dead_code))]
            pub(super) export: Option<Export>,
        }

        impl Cuda {
            fn find(library: &'static Library) -> Result<Self, libloading::Error> {
                // SAFETY: these are the driver's signatures, and it is never unloaded.
                unsafe {
                    Ok(Self {
                        $($field: *library.get(stringify!($symbol).as_bytes())?,)*
                        export: library.get(b"cuMemGetHandleForAddressRange").ok().map(|it| *it),
                    })
                }
            }
        }
    };
}

calls! {
    init = cuInit(c_uint);
    error_name = cuGetErrorName(Status, *mut *const c_char);
    device_count = cuDeviceGetCount(*mut c_int);
    device = cuDeviceGet(*mut c_int, c_int);
    context_retain = cuDevicePrimaryCtxRetain(*mut Handle, c_int);
    context_push = cuCtxPushCurrent_v2(Handle);
    context_pop = cuCtxPopCurrent_v2(*mut Handle);
    swap_capture_mode = cuThreadExchangeStreamCaptureMode(*mut c_uint);
    stream_create = cuStreamCreate(*mut Handle, c_uint);
    stream_wait = cuStreamSynchronize(Handle);
    attributes = cuPointerGetAttributes(c_uint, *mut c_uint, *mut *mut c_void, u64);
    set_attribute = cuPointerSetAttribute(*const c_void, c_uint, u64);
    to_device = cuMemcpyHtoDAsync_v2(u64, *const u8, usize, Handle);
    to_host = cuMemcpyDtoHAsync_v2(*mut u8, u64, usize, Handle);
}

impl Cuda {
    /// Returns the driver. Only the first call tries to load it.
    pub(super) fn get() -> Result<&'static Self, Error> {
        static g_cuda: OnceLock<Result<Cuda, String>> = OnceLock::new();
        let cuda = g_cuda.get_or_init(|| Self::load().map_err(|error| error.to_string()));
        cuda.as_ref().map_err(|why| Error::NoDevice(format!("CUDA is not available: {why}")))
    }

    fn load() -> Result<Self, Box<dyn std::error::Error>> {
        // SAFETY: the driver supports `dlopen`. It starts threads, so it is never unloaded.
        let cuda = Self::find(Box::leak(Box::new(unsafe { Library::new(LIBRARY) }?)))?;
        let mut count = 0;
        // SAFETY: `cuInit` takes no pointer, and `count` is writable.
        unsafe {
            cuda.check("start the driver", (cuda.init)(0))?;
            cuda.check("count the GPUs", (cuda.device_count)(&mut count))?;
        }
        if count > 0 { Ok(cuda) } else { Err("the driver has no GPU".into()) }
    }

    /// Converts `status` to a result. An error carries the driver's name for the status.
    pub(super) fn check(&self, action: &'static str, status: Status) -> Result<(), Error> {
        if status == Status::OK {
            return Ok(());
        }
        let mut name = ptr::null();
        // SAFETY: `cuGetErrorName` writes a static string, or null for an unknown status.
        let name = unsafe {
            _ = (self.error_name)(status, &mut name);
            if name.is_null() { c"CUDA error" } else { CStr::from_ptr(name) }
        };
        let source = io::Error::other(format!("{} ({})", name.to_string_lossy(), status.0));
        Err(Error::Os { action, source })
    }
}
