//! Structures of `rdma/fi_efa.h` that may gain fields at the end. The application passes the size
//! that it was compiled with, which may be larger or smaller than ours.

use std::mem::MaybeUninit;
use std::{ptr, slice};

use crate::abi::{Array, FI_EINVAL, FI_ENOSYS};
use crate::boundary::{Result, require};

/// An output argument: null, or an array of results whose size is another argument.
#[repr(transparent)]
pub struct Extensible<T>(*mut T);

impl<T> Extensible<T> {
    /// Validates the pointer and `size`, and returns how many bytes of a result we can fill.
    pub fn check(&self, size: usize) -> Result<usize> {
        require(!self.0.is_null(), FI_EINVAL, "the pointer for the result is NULL")?;
        require(size >= size_of::<usize>(), FI_EINVAL, "the result's size is too small")?;
        Ok(size.min(size_of::<T>()))
    }

    /// Stores as much of `value` as fits in result `index`, and zeros the fields that we lack.
    ///
    /// # Safety
    /// [`Self::check`] has accepted `size`, and the array has more than `index` results.
    pub unsafe fn put(&self, index: usize, size: usize, value: &T) {
        let known = size.min(size_of::<T>());
        // SAFETY: result `index` has `size` bytes, and `known` exceeds neither that nor `value`.
        unsafe {
            let at = self.0.cast::<u8>().add(index * size);
            ptr::copy_nonoverlapping(ptr::from_ref(value).cast(), at, known);
            at.add(known).write_bytes(0, size - known);
        }
    }
}

/// Reads an input structure. Fields that it lacks become zero, and those we lack must be zero.
///
/// # Safety
/// `attr` is null or has `size` bytes, and zero is valid for every field of `T`.
pub unsafe fn read_attr<T>(attr: Array<T>, size: usize) -> Result<T> {
    let (bytes, size) = (attr.cast::<u8>(), if attr.is_null() { 0 } else { size });
    require(size.is_multiple_of(size_of::<usize>()), FI_EINVAL, "the size splits a field")?;
    // SAFETY: `attr` has `size` bytes, and `size` is 0 if it is null.
    let (known, unknown) = unsafe { bytes.read(size) }?.split_at(size.min(size_of::<T>()));
    let is_supported = unknown.iter().all(|byte| *byte == 0);
    require(is_supported, FI_ENOSYS, "an attribute is set that is newer than this library")?;
    let mut ours = MaybeUninit::<T>::zeroed();
    // SAFETY: `known` is no longer than a `T` and ends between fields. The rest are valid as zeros.
    unsafe {
        slice::from_raw_parts_mut(ours.as_mut_ptr().cast(), known.len()).copy_from_slice(known);
        Ok(ours.assume_init())
    }
}
