//! Loading a vendor's library at run time.

use std::ffi::{c_uint, c_void};
use std::io;
use std::ops::Range;

use efa_device::Error;

/// `CUresult`, `hsa_status_t`, `NRT_STATUS`, or GDRCopy's error number.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(transparent)]
#[must_use]
pub(crate) struct Status(pub(crate) c_uint);

impl Status {
    pub(crate) const OK: Self = Self(0);

    /// Converts this to a result. `name` gives the library's words for a failure.
    pub(crate) fn check(
        self,
        action: &'static str,
        name: impl FnOnce() -> String,
    ) -> Result<(), Error> {
        if self == Self::OK {
            return Ok(());
        }
        Err(Error::Os { action, source: io::Error::other(format!("{} ({})", name(), self.0)) })
    }
}

/// A library's pointer to one of its own objects, such as a context or a stream.
#[derive(Clone, Copy, Debug, Default)]
#[repr(transparent)]
pub(crate) struct Handle(pub(crate) *mut c_void);

// SAFETY: none of these objects is tied to the thread that created it.
unsafe impl Send for Handle {}
// SAFETY: a shared handle is only a number, and each call that takes one says why it may.
unsafe impl Sync for Handle {}

pub(crate) type LoadError = Box<dyn std::error::Error>;

/// Declares the table of a library's functions. Those after `optional` are missing from its older
/// versions. `get` loads the library once, and then calls the table's `start`.
macro_rules! library {
    (
        $(#[$doc:meta])*
        struct $table:ident($name:literal, $file:expr) {
            $($field:ident = $symbol:ident($($argument:ty),*) -> $result:ty;)*
        }
        optional {
            $($new_field:ident = $new_symbol:ident($($new_argument:ty),*);)*
        }
    ) => {
        $(#[$doc])*
        #[derive(Debug)]
        pub(crate) struct $table {
            $(pub(crate) $field: unsafe extern "system" fn($($argument),*) -> $result,)*
            $(pub(crate) $new_field: Option<unsafe extern "system" fn($($new_argument),*) -> Status>,)*
        }

        impl $table {
            /// Returns the library. Only the first call tries to load it.
            pub(crate) fn get() -> Result<&'static Self, efa_device::Error> {
                static g_table: std::sync::OnceLock<Result<$table, String>> =
                    std::sync::OnceLock::new();
                let table = g_table.get_or_init(|| {
                    Self::load().map_err(|error| match error.source() {
                        Some(cause) if error.is::<libloading::Error>() => cause.to_string(),
                        _ => error.to_string(),
                    })
                });
                let missing = |why| format!("{} is not available: {why}", $name);
                table.as_ref().map_err(|why| efa_device::Error::NoDevice(missing(why)))
            }

            fn load() -> Result<Self, $crate::library::LoadError> {
                // SAFETY: the library supports `dlopen`, and these are its signatures. It may start
                // threads, so it is never unloaded.
                let table = unsafe {
                    let library = std::mem::ManuallyDrop::new(libloading::Library::new($file)?);
                    Self {
                        $($field: *library.get(stringify!($symbol).as_bytes())?,)*
                        $($new_field: library
                            .get(stringify!($new_symbol).as_bytes())
                            .ok()
                            .map(|it| *it),)*
                    }
                };
                table.start().map(|()| table)
            }
        }
    };
}

/// Returns the error for a range that `runtime` does not know.
pub(crate) fn not_allocated(runtime: &str, range: &Range<usize>) -> Error {
    let why = format!("{runtime} did not allocate {:#x} to {:#x}", range.start, range.end);
    let source = io::Error::new(io::ErrorKind::InvalidInput, why);
    Error::Os { action: "register a GPU's memory", source }
}

/// Returns the whole pages that `range` touches.
pub(crate) fn pages(range: &Range<usize>, page: usize) -> Range<usize> {
    let end = range.end.checked_next_multiple_of(page).unwrap_or(usize::MAX);
    range.start - range.start % page..end
}
