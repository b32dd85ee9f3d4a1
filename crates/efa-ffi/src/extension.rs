//! The C form of each extension of [`efa_ext`]. `docs/extensions.md` shows how to add one.

mod av;
pub mod ep;
mod fid;
mod growing;
pub mod tables;
pub mod upstream;

use std::ffi::c_void;

pub use self::fid::Fid;
pub use self::growing::{Growing, read_attr};
use crate::abi::FI_EINVAL;
use crate::errno::{Result, fail};

/// A table of operations, and the name that `fi_open_ops` takes for it.
#[derive(Clone, Copy)]
pub struct Extension {
    pub name: &'static str,
    pub table: *const c_void,
}

impl Extension {
    const fn new<T: ?Sized>(name: &'static str, table: &'static T) -> Self {
        Self { name, table: std::ptr::from_ref(table).cast() }
    }
}

/// The table of `offered` that is called exactly `name`.
pub fn find(offered: &[Extension], name: &str) -> Result<*const c_void> {
    offered.iter().find(|it| it.name == name).map(|it| it.table).ok_or_else(|| {
        let known: Vec<_> = offered.iter().map(|it| it.name).collect();
        fail(FI_EINVAL, format_args!("no extension is named {name:?}; this object has {known:?}"))
    })
}
