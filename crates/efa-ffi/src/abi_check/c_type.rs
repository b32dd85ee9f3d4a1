//! The C type of each argument of an extension, so that the header's can be held against it.

use std::ffi::c_void;

use efa_core::FiAddr;

use crate::abi::{Array, ArrayMut, CType, Text, TextMut};
use crate::boundary::Out;
use crate::extensible::Extensible;
use crate::object::{Fid, Ref};
use crate::{av, ep, fabric, rails};

macro_rules! plain {
    ($($type:ty = $spelling:literal,)*) => {$(
        impl CType for $type {
            fn spelling() -> String {
                $spelling.into()
            }
        }
    )*};
}

plain! {
    i32 = "int", u32 = "uint32_t", u64 = "uint64_t",
    isize = "ssize_t", usize = "size_t", u8 = "void", *mut c_void = "void *",
    Text = "const char *", TextMut = "char *", FiAddr = "fi_addr_t",
    av::Av = "struct fid_av", ep::Ep = "struct fid_ep", fabric::Fabric = "struct fid_fabric",
    rails::Rails = "struct fid_efa_rails", rails::mr::RailsMr = "struct fid_efa_rails_mr",
    *const u8 = "const void *", *mut u8 = "void *",
}

macro_rules! pointers {
    ($($type:ty = $suffix:literal,)*) => {$(
        impl<T: CType> CType for $type {
            fn spelling() -> String {
                T::spelling() + $suffix
            }
        }
    )*};
}

pointers! {
    Array<T> = " const *", Option<&T> = " const *", Option<&mut T> = " *", Out<T> = " *",
    ArrayMut<T> = " *", Fid<T> = " *", Ref<T> = " *", Extensible<T> = " *",
}

macro_rules! functions {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<R: CType, $first: CType, $($rest: CType),*> CType
            for unsafe extern "C" fn($first, $($rest),*) -> R
        {
            fn spelling() -> String {
                let arguments = [$first::spelling(), $($rest::spelling()),*];
                format!("{} (*)({})", R::spelling(), arguments.join(", "))
            }
        }

        functions!($($rest)*);
    };
}

functions!(A B C D E F G H I J K L);
