//! The macros that declare the ABI. In tests each also lists what it declares, for `abi_check`.

/// Declares constants.
macro_rules! constants {
    ($($type:ty { $($name:ident = $value:expr),* $(,)? })*) => {
        $($(pub const $name: $type = $value;)*)*

        #[cfg(test)]
        pub const CONSTANTS: &[(&str, i128)] = &[$($((stringify!($name), $name as i128),)*)*];
    };
}

/// Declares `repr(C)` structures. In tests, `$list` has their layouts.
macro_rules! structs {
    ($list:ident: $($name:ident { $($field:ident: $type:ty),* $(,)? })*) => {
        $(#[repr(C)] pub struct $name { $(pub $field: $type,)* })*

        $(#[cfg(test)]
        impl $crate::abi::CType for $name {
            fn spelling() -> String {
                concat!("struct ", stringify!($name)).into()
            }
        })*

        #[cfg(test)]
        pub const $list: &[$crate::abi::Layout] = &[$((
            stringify!($name),
            &[$((stringify!($field), std::mem::offset_of!($name, $field), size_of::<$type>()),)*],
        ),)*];
    };
}

/// Declares tables of operations: a size, then one function in each slot.
macro_rules! tables {
    ($($name:ident { $($slot:ident)* })*) => {
        structs! { TABLES: $($name { size: usize, $($slot: Slot,)* })* }

        $(impl $name {
            /// Returns a table in which every operation fails with `ERRNO`.
            pub const fn failing<const ERRNO: i32>() -> Self {
                Self::filled(Slot::failing::<ERRNO>())
            }

            /// Returns a table that has `slot` for every operation.
            pub const fn filled(slot: Slot) -> Self {
                Self { size: size_of::<Self>(), $($slot: slot,)* }
            }
        })*
    };
}

/// Fills the named slots of a table. The others return `-FI_ENOSYS`, or come from `..base`.
macro_rules! table {
    (@slot $slot:ident) => { $crate::abi::Slot($slot as *const ()) };
    (@slot $slot:ident $function:expr) => { $crate::abi::Slot($function as *const ()) };
    ($name:ident { $($slot:ident $(: $function:expr)?,)* ..$base:expr }) => {
        $name { $($slot: table!(@slot $slot $($function)?),)* ..$base }
    };
    ($name:ident { $($slot:ident $(: $function:expr)?),* $(,)? }) => {
        table!($name { $($slot $(: $function)?,)* ..$name::failing::<FI_ENOSYS>() })
    };
}

pub(crate) use {constants, structs, table, tables};
