//! C pointers, typed by what libfabric's manual guarantees about them.
//!
//! Values come from C as arguments or fields. Safe Rust code can only make a [`Ptr`] or a [`Text`]
//! that owns its target, so dereferencing one is safe.

use std::borrow::Cow;
use std::ffi::{CStr, CString, c_char};
use std::mem::MaybeUninit;
use std::ops::Deref;
use std::ptr::NonNull;

use super::fid;

/// A pointer that is null or points to a valid `T`.
#[repr(transparent)]
pub struct Ptr<T>(*mut T);

impl<T> Ptr<T> {
    /// Copies `value` into memory that C may `free`. Returns `None` if memory runs out.
    pub fn malloc(value: T) -> Option<Self> {
        // SAFETY: `malloc` returns null or a new block of this size, aligned for any C type.
        let block = unsafe { libc::malloc(size_of::<T>()).cast::<MaybeUninit<T>>().as_mut() };
        Some(Self(block?.write(value)))
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0
    }

    pub fn get(&self) -> Option<&T> {
        // SAFETY: a `Ptr` that is not null points to a valid `T`, from C or from `malloc`.
        unsafe { self.0.as_ref() }
    }

    pub fn get_mut(&mut self) -> Option<&mut T> {
        // SAFETY: the target is a valid `T`, and `Ptr` is not `Copy`, so `&mut self` is unique.
        unsafe { self.0.as_mut() }
    }
}

/// A pointer that is null or points to a C string.
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    /// Copies `text` into memory that C may `free`. `None` if it has a NUL, or memory runs out.
    pub fn malloc(text: &str) -> Option<Self> {
        let text = CString::new(text).ok()?;
        // SAFETY: a `CString` is NUL-terminated, and this one outlives the call.
        let copy = unsafe { libc::strdup(text.as_ptr()) };
        (!copy.is_null()).then_some(Self(copy))
    }

    pub fn get(&self) -> Option<Cow<'_, str>> {
        // SAFETY: a `Text` that is not null points to a C string, from C or from `strdup`.
        (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) }.to_string_lossy())
    }
}

/// The caller's buffer for a string result.
#[repr(transparent)]
pub struct TextMut(pub *mut c_char);

/// A pointer that is null or points to as many `T` as another argument says. `boundary` has the
/// methods that check it and turn it into a slice.
#[repr(transparent)]
pub struct Array<T>(pub *mut T);

impl<T> Clone for Array<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Array<T> {}

/// An [`Array`] that `rdma/fi_efa.h` does not declare `const`.
#[repr(transparent)]
pub struct ArrayMut<T>(pub Array<T>);

/// A pointer to an open object of any class and any provider.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct AnyRef(NonNull<fid>);

impl AnyRef {
    /// # Safety
    /// `object` points to an object that stays open while the result is used.
    pub unsafe fn new(object: NonNull<fid>) -> Self {
        Self(object)
    }

    pub fn as_non_null(self) -> NonNull<fid> {
        self.0
    }
}

impl Deref for AnyRef {
    type Target = fid;

    fn deref(&self) -> &fid {
        // SAFETY: an `AnyRef` points to an open object, and every object starts with a `fid`.
        unsafe { self.0.as_ref() }
    }
}

/// An entry of an ops table: an `extern "C"` function with the signature that the headers give it.
/// libfabric's inline functions call an entry without checking it, so none is ever null.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Slot(pub *const ());

// SAFETY: a slot points to code, which no thread changes.
unsafe impl Sync for Slot {}

impl Slot {
    /// Returns a function that fails with `ERRNO`. It fits any slot that returns an error number:
    /// in libfabric's C ABIs the caller pops the arguments, and `int` is the low half of `ssize_t`.
    pub const fn failing<const ERRNO: i32>() -> Self {
        extern "C" fn fail<const ERRNO: i32>() -> isize {
            -(ERRNO as isize)
        }
        Self(fail::<ERRNO> as *const ())
    }
}
