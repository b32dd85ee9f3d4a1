//! C's pointers, by what the manual promises of them. Rust code can make only null ones and ones
//! that own their target, so following one is safe.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::{ptr, slice};

use super::{FI_EINVAL, FI_ENOMEM};
use crate::errno::{Errno, Result, fail};

/// Null, or points to a `T`.
#[repr(transparent)]
pub struct Ptr<T>(*mut T);

impl<T> Ptr<T> {
    /// A copy of `value` in memory that C may `free`.
    pub fn malloc(value: T) -> Result<Self> {
        // SAFETY: any size may be asked for, and the result is aligned for any type of the ABI.
        let at = unsafe { libc::malloc(size_of::<T>()).cast::<MaybeUninit<T>>().as_mut() };
        Ok(Self(at.ok_or(Errno(FI_ENOMEM))?.write(value)))
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: see the type.
        unsafe { self.0.as_ref() }
    }

    pub fn get_mut(&mut self) -> Option<&mut T> {
        // SAFETY: see the type.
        unsafe { self.0.as_mut() }
    }
}

/// Null, or points to a C string.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    /// A copy of `text` in memory that C may `free`.
    pub fn malloc(text: &str) -> Result<Self> {
        let text = CString::new(text).map_err(|error| fail(FI_EINVAL, error))?;
        // SAFETY: it is a C string.
        let copy = unsafe { libc::strdup(text.as_ptr()) };
        if copy.is_null() { Err(Errno(FI_ENOMEM)) } else { Ok(Self(copy)) }
    }

    pub fn get(&self) -> Option<Cow<'_, str>> {
        // SAFETY: see the type.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_string_lossy())
    }
}

/// Null, or points to where a result goes.
#[repr(transparent)]
pub struct Out<T>(*mut MaybeUninit<T>);

impl<T> Out<T> {
    /// Stores the result of `make`, which runs only if there is somewhere to store it.
    pub fn put(self, make: impl FnOnce() -> Result<T>) -> Result {
        // SAFETY: see the type.
        let at = unsafe { self.0.as_mut() };
        at.ok_or_else(|| fail(FI_EINVAL, "the pointer for the result is NULL"))?.write(make()?);
        Ok(())
    }
}

/// A buffer for a string, as [`text::put`](crate::text::put) takes it.
#[repr(transparent)]
pub struct Chars(pub *mut c_char);

/// An [`Array`] that the header does not declare `const`.
#[repr(transparent)]
pub struct Room<T>(pub Array<T>);

/// Null, or points to as many `T` as another argument says.
#[repr(transparent)]
pub struct Array<T>(*mut T);

impl<T> Clone for Array<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Array<T> {}

impl<T> Array<T> {
    pub const NULL: Self = Self(ptr::null_mut());

    #[inline(always)]
    pub fn is_null(&self) -> bool {
        self.0.is_null()
    }

    /// Its bytes, or another member of the union that it is in.
    pub fn cast<U>(self) -> Array<U> {
        Array(self.0.cast())
    }

    /// # Safety
    /// `count` is the one that the caller gave for this array.
    #[inline(always)]
    pub unsafe fn read(&self, count: usize) -> Result<&[T]> {
        // SAFETY: by the caller.
        Ok(unsafe { slice::from_raw_parts(self.start(count)?, count) })
    }

    /// # Safety
    /// As for [`read`](Self::read), and the array is one that the call fills.
    #[inline(always)]
    pub unsafe fn fill(&mut self, count: usize) -> Result<&mut [MaybeUninit<T>]> {
        // SAFETY: by the caller.
        Ok(unsafe { slice::from_raw_parts_mut(self.start(count)?.cast(), count) })
    }

    #[inline(always)]
    fn start(&self, count: usize) -> Result<*mut T> {
        match self.0.is_null() {
            false => Ok(self.0),
            true if count == 0 => Ok(ptr::dangling_mut()),
            true => Err(fail(FI_EINVAL, "an array is NULL, but its length is not 0")),
        }
    }
}
