//! What all objects share: ownership, and the calls of `struct fi_ops`.
//!
//! An object lives in an [`Arc`]. The application holds one reference, and each object that depends
//! on it holds another, so `fi_close` fails with `FI_EBUSY` while the count is above one.

use std::cell::Cell;
use std::ffi::{c_char, c_void};
use std::marker::PhantomData;
use std::ops::Deref;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use crate::abi::*;
use crate::boundary::{Errno, Out, Result, c_call, fail, non_null, require};
use crate::text;
use crate::wait::Wait;

/// A type that C sees as a `struct fid`. [`fid_class`] implements it.
///
/// # Safety
/// The type starts with a [`fid`], and no other type returns the same table from `ops`.
pub unsafe trait FidClass: Sized + 'static {
    const CLASS: usize;

    /// Ends the object's life, given the last reference.
    const CLOSE: fn(Arc<Self>);

    /// Returns the type's `fi_ops`, whose address identifies the type in a downcast.
    fn ops() -> &'static fi_ops;

    fn fid(context: Context) -> fid {
        fid { fclass: Self::CLASS, context: Cell::new(context), ops: Self::ops() }
    }

    /// Moves the object to the heap, and returns the application's reference to it.
    fn into_fid(self) -> Ref<Self> {
        // SAFETY: `Arc::into_raw` never returns null.
        Ref(unsafe { NonNull::new_unchecked(Arc::into_raw(Arc::new(self)).cast_mut()) })
    }
}

/// Implements [`FidClass`] for a type that has a `close` method, and its C structure in `base`.
macro_rules! fid_class {
    ($type:ident, $class:ident) => {
        const _: () = assert!(std::mem::offset_of!($type, base.fid) == 0);

        // SAFETY: the assertion shows that the `fid` comes first, and each use has its own static.
        unsafe impl $crate::object::FidClass for $type {
            const CLASS: usize = $class;
            const CLOSE: fn(Arc<Self>) = Self::close;

            fn ops() -> &'static fi_ops {
                static g_fid_ops: fi_ops = $crate::object::ops::<$type>();
                &g_fid_ops
            }
        }
    };
}

pub(crate) use fid_class;

/// The calls of `struct fi_ops`, with defaults for the objects that lack them.
pub trait Object: FidClass {
    /// Finishes outstanding work just before the object is closed. `fi_close` returns the result,
    /// but closes the object even after an error.
    fn linger(&self) -> Result {
        Ok(())
    }

    /// Implements `fi_ep_bind` or `fi_domain_bind`.
    fn bind(_this: Ref<Self>, _other: AnyRef, _flags: u64) -> Result {
        Err(fail(FI_ENOSYS, "nothing can be bound to this object"))
    }

    /// Returns the wait object, if this class has one.
    fn wait(&self) -> Option<&Wait> {
        None
    }

    /// Implements `fi_control`. The default serves `FI_GETWAIT` and `FI_GETWAITOBJ`.
    ///
    /// # Safety
    /// `argument` is null, or points to the type that the manual gives for `command`.
    unsafe fn control(this: Ref<Self>, command: i32, argument: *mut c_void) -> Result {
        let answer = this.wait().ok_or(Errno(FI_ENOSYS))?.control(command)?;
        // SAFETY: `Wait::control` accepts two commands, and both take a pointer to an `int`.
        let place = unsafe { argument.cast::<i32>().as_mut() };
        non_null(place, "the pointer for the result").map(|place| *place = answer)
    }

    /// Returns the tables that `fi_open_ops` can find on this object.
    fn extensions(&self) -> &[Extension] {
        &[]
    }

    /// Fails if this object cannot serve the extension `name`, although its class has it.
    fn check_extension(&self, _name: &str) -> Result {
        Ok(())
    }

    /// Returns the lines that `fi_tostr` prints for the object.
    fn describe(&self) -> String {
        format!("fid: {self:p}\n")
    }
}

/// An extension's ops table, and the name by which `fi_open_ops` finds it.
pub struct Extension {
    pub name: &'static str,
    pub table: *const c_void,
}

impl Extension {
    pub const fn new<T: ?Sized>(name: &'static str, table: &'static T) -> Self {
        Self { name, table: ptr::from_ref(table).cast() }
    }
}

/// The application's pointer to one of our objects, which it has not closed.
#[repr(transparent)]
pub struct Ref<T>(NonNull<T>);

impl<T: FidClass> Ref<T> {
    /// Returns a counted reference, which makes `fi_close` fail until it is dropped.
    pub fn to_arc(self) -> Arc<T> {
        // SAFETY: the pointer is from `Arc::into_raw` in `into_fid`, and the object is still open.
        unsafe {
            Arc::increment_strong_count(self.0.as_ptr());
            Arc::from_raw(self.0.as_ptr())
        }
    }

    pub fn as_any(self) -> AnyRef {
        // SAFETY: a `Ref` points to an open object, and a `FidClass` starts with its `fid`.
        unsafe { AnyRef::new(self.0.cast()) }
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

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the object is open, so the application's reference keeps its `Arc` alive.
        unsafe { self.0.as_ref() }
    }
}

impl AnyRef {
    /// Returns the object as a `T`, or `None` if it has another class or provider.
    #[inline]
    pub fn cast<T: FidClass>(self) -> Option<Ref<T>> {
        let is_same = self.fclass == T::CLASS && ptr::eq(self.ops, T::ops());
        is_same.then(|| Ref(self.as_non_null().cast()))
    }

    /// Returns a counted reference to the object, if it is a `T`.
    pub fn downcast<T: FidClass>(self) -> Option<Arc<T>> {
        self.cast().map(Ref::to_arc)
    }
}

/// An extension's argument that should be a `T`. The application may pass any provider's object.
#[repr(transparent)]
pub struct Fid<T>(pub Option<AnyRef>, PhantomData<T>);

impl<T: FidClass> Fid<T> {
    pub fn new(object: Option<AnyRef>) -> Self {
        Self(object, PhantomData)
    }

    /// Returns the object, or fails with a message that calls the argument `name`.
    #[inline]
    pub fn get(&self, name: &'static str) -> Result<Ref<T>> {
        non_null(self.0, name)?.cast().ok_or_else(|| {
            let causes = "it is of another class or provider, or FI_HOOK has wrapped it";
            fail(FI_EINVAL, format_args!("{name} is not efa-rs's: {causes}"))
        })
    }
}

/// Builds the `fi_ops` of `T`.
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
    c_call(|| {
        let last = object.to_arc();
        let is_unused = Arc::strong_count(&last) == 2;
        require(is_unused, FI_EBUSY, "the object is in use: first close those that depend on it")?;
        let result = last.linger();
        // SAFETY: this drops the reference made by `into_fid`, which the application gives up here.
        unsafe { Arc::decrement_strong_count(object.0.as_ptr()) };
        T::CLOSE(last);
        result
    })
}

extern "C" fn bind<T: Object>(object: Ref<T>, other: Option<AnyRef>, flags: u64) -> isize {
    c_call(|| T::bind(object, non_null(other, "the object to bind")?, flags))
}

unsafe extern "C" fn control<T: Object>(object: Ref<T>, command: i32, arg: *mut c_void) -> isize {
    // SAFETY: fi_control(3) requires `arg` to have the type that goes with `command`.
    c_call(|| unsafe { T::control(object, command, arg) })
}

extern "C" fn ops_open<T: Object>(
    object: Ref<T>,
    name: Text,
    _flags: u64,
    table: Out<*const c_void>,
) -> isize {
    c_call(|| {
        let (name, all) = (non_null(name.get(), "the name")?, object.extensions());
        object.check_extension(&name)?;
        let found = all.iter().find(|it| it.name == name).ok_or_else(|| {
            let all: Vec<_> = all.iter().map(|it| it.name).collect();
            fail(FI_EINVAL, format_args!("no extension is named {name:?}; this object has {all:?}"))
        })?;
        table.put(|| Ok(found.table))
    })
}

unsafe extern "C" fn tostr<T: Object>(object: Ref<T>, buf: *mut c_char, len: usize) -> isize {
    c_call(|| {
        if !buf.is_null() {
            // SAFETY: libfabric passes the C string that it is building, and its buffer's size in
            // `len`. `strnlen` returns at most `len`.
            unsafe {
                let used = libc::strnlen(buf, len);
                text::put(buf.add(used), len - used, &object.describe());
            }
        }
        Ok(())
    })
}
