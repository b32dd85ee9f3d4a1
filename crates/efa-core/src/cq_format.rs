//! libfabric's four completion formats, laid out as in `fi_eq.h`.

use crate::{CqEntry, Flags};

macro_rules! formats {
    ($($(#[$doc:meta])* $name:ident { $($field:ident: $type:ty),* })*) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        #[repr(C)]
        #[doc(hidden)]
        pub struct $name {
            $(#[doc = concat!("See [`CqEntry::", stringify!($field), "`].")] pub $field: $type,)*
        }

        impl From<&CqEntry> for $name {
            #[inline(always)]
            fn from(entry: &CqEntry) -> Self {
                Self { $($field: entry.$field),* }
            }
        }
    )*};
}

formats! {
    /// `FI_CQ_FORMAT_CONTEXT`.
    ContextFormat { context: usize }
    /// `FI_CQ_FORMAT_MSG`.
    MsgFormat { context: usize, flags: Flags, len: usize }
    /// `FI_CQ_FORMAT_DATA`.
    DataFormat { context: usize, flags: Flags, len: usize, buf: usize, data: u64 }
    /// `FI_CQ_FORMAT_TAGGED`.
    TaggedFormat { context: usize, flags: Flags, len: usize, buf: usize, data: u64, tag: u64 }
}
