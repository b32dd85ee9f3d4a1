//! Structures that may be longer or shorter in the caller's header than here.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use crate::abi::{Array, FI_EINVAL, FI_ENOSYS};
use crate::boundary::{Result, require};

/// Null, or points to results that are each as long as another argument says.
#[repr(transparent)]
pub struct Extensible<T>(*mut T);

impl<T> Extensible<T> {
    /// Fails unless it can take results of `size` bytes. Returns how many of those we know.
    pub fn check(&self, size: usize) -> Result<usize> {
        require(!self.0.is_null(), FI_EINVAL, "the pointer for the result is NULL")?;
        require(size >= size_of::<usize>(), FI_EINVAL, "the result's size is too small")?;
        Ok(size.min(size_of::<T>()))
    }

    /// Stores as much of `value` as fits result number `index`, and zeros for what we do not know.
    ///
    /// # Safety
    /// `size` has been [checked](Self::check), and there is room for that result.
    pub unsafe fn put(&self, index: usize, size: usize, value: &T) {
        let known = size.min(size_of::<T>());
        // SAFETY: by the caller.
        unsafe {
            let at = self.0.cast::<u8>().add(index * size);
            ptr::copy_nonoverlapping(ptr::from_ref(value).cast(), at, known);
            at.add(known).write_bytes(0, size - known);
        }
    }
}

/// The caller's attributes. Those that it lacks are zero, and so must be those that we lack.
///
/// # Safety
/// `attr` is null or has `size` bytes. Zeros are a `T`, also in place of its last fields.
pub unsafe fn read_attr<T>(attr: Array<T>, size: usize) -> Result<T> {
    let (bytes, size) = (attr.cast::<u8>(), if attr.is_null() { 0 } else { size });
    require(size.is_multiple_of(size_of::<usize>()), FI_EINVAL, "the size cuts an attribute")?;
    // SAFETY: by the caller.
    let (known, unknown) = unsafe { bytes.read(size) }?.split_at(size.min(size_of::<T>()));
    let is_served = unknown.iter().all(|byte| *byte == 0);
    require(is_served, FI_ENOSYS, "an attribute is set that is newer than this library")?;
    let mut ours = MaybeUninit::<T>::zeroed();
    // SAFETY: it has that many bytes, and the result is a `T` by the caller.
    unsafe {
        slice::from_raw_parts_mut(ours.as_mut_ptr().cast(), known.len()).copy_from_slice(known);
        Ok(ours.assume_init())
    }
}
