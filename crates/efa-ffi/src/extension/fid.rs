//! Objects as arguments of extensions.

use std::marker::PhantomData;

use crate::abi::FI_EINVAL;
use crate::errno::{Result, fail, given};
use crate::object::{AnyRef, Object, Ref};

/// What should be a `T`. Unlike an object's own table, an extension can be given any provider's.
#[repr(transparent)]
pub struct Fid<T>(Option<AnyRef>, PhantomData<T>);

impl<T> Clone for Fid<T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for Fid<T> {}

impl<T: Object> Fid<T> {
    pub fn is_null(self) -> bool {
        self.0.is_none()
    }

    /// Whether it is a `U` instead.
    pub fn is<U: Object>(self) -> bool {
        self.0.and_then(AnyRef::cast::<U>).is_some()
    }

    #[inline]
    pub fn get(self, name: &'static str) -> Result<Ref<T>> {
        given(self.0, name)?.cast().ok_or_else(|| {
            let causes = "it is of another class or provider, or FI_HOOK has wrapped it";
            fail(FI_EINVAL, format_args!("{name} is not efa-rs's: {causes}"))
        })
    }
}
