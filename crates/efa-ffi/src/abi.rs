//! libfabric's binary interface, under its own names.
//!
//! Structures that grew after 1.17 stop where 1.17's do, since the host's may be no longer.
//! `tests/c/abi.c` checks every offset and value here against the headers.

#![allow(non_camel_case_types)]

/// Declares constants, and lists them for the check.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        pub(super) const CONSTANTS: &[(&str, i128)] = &[$($((stringify!($name), $name as i128),)*)*];
    };
}

/// Declares structures, and lists their layouts for the check.
macro_rules! structs {
    ($($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $type,)* })*

        $(#[cfg(test)]
        impl super::check::CType for $name {
            fn spelling() -> String {
                concat!("struct ", stringify!($name)).into()
            }
        })*

        #[cfg(test)]
        pub(super) const STRUCTS: &[super::check::Layout] = &[$((
            stringify!($name),
            &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),)*],
        ),)*];
    };
}

/// Declares tables of operations: a size, then one function in each slot.
macro_rules! tables {
    ($($name:ident { $($slot:ident)* })*) => {
        structs! { $($name { size: usize, $($slot: Slot,)* })* }

        $(impl $name {
            /// The table in which every operation fails with `ERRNO`.
            pub const fn refusing<const ERRNO: i32>() -> Self {
                Self::filled(Slot::refusing::<ERRNO>())
            }

            /// The table that has `slot` for every operation.
            pub const fn filled(slot: Slot) -> Self {
                Self { size: size_of::<Self>(), $($slot: slot,)* }
            }
        })*
    };
}

/// Fills the named slots of a table. The others answer `-FI_ENOSYS`, or come from `..base`.
macro_rules! table {
    (@slot $slot:ident) => { $crate::abi::Slot($slot as *const ()) };
    (@slot $slot:ident $function:expr) => { $crate::abi::Slot($function as *const ()) };
    ($name:ident { $($slot:ident $(: $function:expr)?,)* ..$base:expr }) => {
        $name { $($slot: table!(@slot $slot $($function)?),)* ..$base }
    };
    ($name:ident { $($slot:ident $(: $function:expr)?),* $(,)? }) => {
        table!($name { $($slot $(: $function)?,)* ..$name::refusing::<FI_ENOSYS>() })
    };
}

#[cfg(test)]
pub mod check;
mod constants;
mod extensions;
mod pointer;
mod structs;
mod tables;

pub use constants::*;
pub use extensions::*;
pub use pointer::{Array, Chars, Out, Ptr, Room, Text};
pub use structs::*;
pub(crate) use table;
pub use tables::*;

/// `FI_VERSION`.
pub const fn version(major: u32, minor: u32) -> u32 {
    major << 16 | minor
}
