//! What all objects share: ownership, and the calls of `struct fi_ops`.
//!
//! An object lives in an [`Arc`]. The application has one reference, and each object that depends
//! on it has another, so "in use" is a count above one.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use crate::abi::*;
use crate::boundary::guard;
use crate::errno::{Errno, Result, fail, given, require};
use crate::extension::{self, Extension};
use crate::text;

/// Something that C knows as a `struct fid`.
///
/// # Safety
/// The type is `repr(C)`, and starts with the [`fid`] that [`Object::fid`] made.
pub unsafe trait Object: Sized + 'static {
    const CLASS: usize;

    /// `fi_close`, given the last reference.
    const CLOSE: fn(Arc<Self>);

    /// What `fi_open_ops` finds.
    const EXTENSIONS: &[Extension] = &[];

    /// A static of its own, made by [`ops`]. Its address tells this type from all others.
    fn ops() -> &'static fi_ops;

    /// What `fi_close` returns. It runs just before [`CLOSE`](Self::CLOSE), which follows even an error.
    fn linger(&self) -> Result {
        Ok(())
    }

    /// `fi_*_bind`.
    fn bind(_this: Ref<Self>, _other: AnyRef, _flags: u64) -> Result {
        Err(fail(FI_ENOSYS, "nothing can be bound to this object"))
    }

    /// `fi_control`.
    ///
    /// # Safety
    /// `argument` is null, or what the manual gives `command`.
    unsafe fn control(_this: Ref<Self>, _command: i32, _argument: *mut c_void) -> Result {
        Err(Errno(FI_ENOSYS))
    }

    /// Refuses one of [`Self::EXTENSIONS`] that this object cannot serve.
    fn check_extension(&self, _name: &str) -> Result {
        Ok(())
    }

    /// For `fi_tostr`: what follows the label, to the end of the line.
    fn describe(&self) -> String {
        format!("fid: {self:p}\n")
    }

    fn fid(context: Context) -> fid {
        fid { fclass: Self::CLASS, context: Cell::new(context), ops: Self::ops() }
    }

    /// Gives the object to the application.
    fn publish(self) -> Ref<Self> {
        // SAFETY: an `Arc` is not null.
        Ref(unsafe { NonNull::new_unchecked(Arc::into_raw(Arc::new(self)).cast_mut()) })
    }
}

/// The application's pointer to an object that it has not closed.
#[repr(transparent)]
pub struct Ref<T>(NonNull<T>);

impl<T> Ref<T> {
    /// Keeps the object from being closed.
    pub fn share(self) -> Arc<T> {
        // SAFETY: the pointer is from `publish`, whose reference is still held.
        unsafe {
            Arc::increment_strong_count(self.0.as_ptr());
            Arc::from_raw(self.0.as_ptr())
        }
    }

    pub fn as_ptr(self) -> *const c_void {
        self.0.as_ptr().cast()
    }
}

impl<T: Object> Ref<T> {
    pub fn erase(self) -> AnyRef {
        Ref(self.0.cast())
    }
}

impl<T> Clone for Ref<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Ref<T> {}

impl<T> Deref for Ref<T> {
    type Target = T;

    #[inline(always)]
    fn deref(&self) -> &T {
        // SAFETY: see the type.
        unsafe { self.0.as_ref() }
    }
}

/// A pointer to an object of any class and any provider.
pub type AnyRef = Ref<fid>;

impl AnyRef {
    /// The object, if it is ours and a `T`.
    #[inline]
    pub fn cast<T: Object>(self) -> Option<Ref<T>> {
        (self.fclass == T::CLASS && ptr::eq(self.ops, T::ops())).then(|| Ref(self.0.cast()))
    }

    /// Likewise, and kept from being closed.
    pub fn downcast<T: Object>(self) -> Option<Arc<T>> {
        self.cast().map(Ref::share)
    }
}

pub const fn ops<T: Object>() -> fi_ops {
    table!(fi_ops {
        close: fid_close::<T>,
        bind: bind::<T>,
        control: control::<T>,
        ops_open: ops_open::<T>,
        tostr: tostr::<T>,
    })
}

extern "C" fn fid_close<T: Object>(object: Ref<T>) -> isize {
    guard(|| {
        let shared = object.share();
        let is_unused = Arc::strong_count(&shared) == 2;
        require(is_unused, FI_EBUSY, "the object is in use: first close those that depend on it")?;
        let result = shared.linger();
        // SAFETY: this is the reference of `publish`, which the application now gives up.
        unsafe { Arc::decrement_strong_count(object.0.as_ptr()) };
        T::CLOSE(shared);
        result
    })
}

extern "C" fn bind<T: Object>(object: Ref<T>, other: Option<AnyRef>, flags: u64) -> isize {
    guard(|| T::bind(object, given(other, "the object to bind")?, flags))
}

unsafe extern "C" fn control<T: Object>(object: Ref<T>, command: i32, arg: *mut c_void) -> isize {
    // SAFETY: by the caller.
    guard(|| unsafe { T::control(object, command, arg) })
}

extern "C" fn ops_open<T: Object>(
    object: Ref<T>,
    name: Text,
    _flags: u64,
    table: Out<*const c_void>,
) -> isize {
    guard(|| {
        let name = given(name.get(), "the name")?;
        object.check_extension(&name)?;
        table.put(|| extension::find(T::EXTENSIONS, &name))
    })
}

unsafe extern "C" fn tostr<T: Object>(object: Ref<T>, buf: *mut c_char, len: usize) -> isize {
    guard(|| {
        // SAFETY: libfabric passes the string that it is building, and no more than its room.
        unsafe { text::append(buf, len, &object.describe()) };
        Ok(())
    })
}
