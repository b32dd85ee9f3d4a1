//! Ownership of one libibverbs object.

use std::ffi::c_int;
use std::io;

use efa_os::process::Owner;

use crate::status;

/// A non-null pointer to a libibverbs object, which is destroyed on drop.
///
/// An owner declares its handle before the reference to its parent, so that it is dropped first.
#[derive(Debug)]
pub struct Handle<T> {
    pub raw: *mut T,
    pub owner: Owner,
    destroy: unsafe extern "C" fn(*mut T) -> c_int,
}

// SAFETY: libibverbs objects belong to no thread.
unsafe impl<T> Send for Handle<T> {}
// SAFETY: verbs are thread-safe, except posting and polling, for which the owners take `&mut self`.
unsafe impl<T> Sync for Handle<T> {}

impl<T> Handle<T> {
    /// Takes the result of a verb that returns null and sets `errno` on failure.
    ///
    /// # Safety
    /// `raw` is null, or a new object that `destroy` frees and that nothing else frees.
    pub unsafe fn construct(
        raw: *mut T,
        destroy: unsafe extern "C" fn(*mut T) -> c_int,
    ) -> io::Result<Self> {
        if raw.is_null() {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { raw, owner: Owner::default(), destroy })
    }
}

impl<T> Drop for Handle<T> {
    /// A forked child shares the driver's objects with its parent, so it destroys only its own.
    fn drop(&mut self) {
        // SAFETY: this handle owns the object. If another object still uses it, the verb fails
        // with `EBUSY` and frees nothing.
        let destroy = || status(unsafe { (self.destroy)(self.raw) });
        if let Some(Err(error)) = self.owner.is_this_process().then(destroy) {
            let name = std::any::type_name::<T>().rsplit(':').next().unwrap_or_default();
            tracing::warn!("cannot destroy an {name}: {error}");
        }
    }
}
