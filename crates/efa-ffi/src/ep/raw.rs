//! The two raw endpoints behind one trait. Tables are generic over it, so no post asks which it has.

use std::borrow::BorrowMut;

use efa_ext::{
    Cntr, CqEntry, CqSource, Error, EventQueue, Flags, Iov, Match, Msg, RawDirectEp, RawEp, RmaIov,
};

use super::{atomic, msg, rma, tagged};
use crate::abi::fid_ep;
use crate::driver::{AnyCq, CqOf};

/// Something of fabric `efa`'s reliable endpoints, or of those with no protocol.
pub enum ByKind<R, D> {
    Rdm(R),
    Direct(D),
}

/// Runs the same code on whichever it is.
macro_rules! either {
    ($value:expr, |$inner:ident| $body:expr) => {
        match $value {
            $crate::ep::ByKind::Rdm($inner) => $body,
            $crate::ep::ByKind::Direct($inner) => $body,
        }
    };
}

pub(crate) use either;

pub type AnyRaw = ByKind<RawEp, RawDirectEp>;
type Done = Result<(), Error>;

/// Declares [`Raw`] with these methods, which both endpoints have under the same names.
macro_rules! raw {
    ($(fn $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => {
        pub trait Raw: CqSource<Completion = CqEntry> + Sized + 'static {
            fn into_any(self) -> AnyRaw;
            fn of(any: &mut AnyRaw) -> Option<&mut Self>;
            fn cq(any: &mut AnyCq) -> Option<&mut CqOf<Self>>;
            /// Gives an enabled endpoint its tables, for the `directions` that can complete.
            fn activate<const LOCKED: bool>(head: &fid_ep, directions: u64);
            $(fn $name(&mut self, $($argument: $type),*) $(-> $result)?;)*
        }

        raw!(RawEp, Rdm, [msg rma tagged atomic], $($name($($argument: $type),*) $(-> $result)?;)*);
        raw!(RawDirectEp, Direct, [msg rma], $($name($($argument: $type),*) $(-> $result)?;)*);
    };
    (
        $raw:ident, $variant:ident, [$($table:ident)*],
        $($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*
    ) => {
        impl Raw for $raw {
            fn into_any(self) -> AnyRaw {
                ByKind::$variant(self)
            }

            #[inline(always)]
            fn of(any: &mut AnyRaw) -> Option<&mut Self> {
                if let ByKind::$variant(raw) = any { Some(raw) } else { None }
            }

            #[inline(always)]
            fn cq(any: &mut AnyCq) -> Option<&mut CqOf<Self>> {
                if let ByKind::$variant(cq) = any { Some(cq) } else { None }
            }

            fn activate<const LOCKED: bool>(head: &fid_ep, directions: u64) {
                $(head.$table.set($table::ops::<Self, LOCKED>(directions));)*
            }

            $(#[inline(always)]
            fn $name(&mut self, $($argument: $type),*) $(-> $result)? {
                $raw::$name(self, $($argument),*)
            })*
        }
    };
}

raw! {
    fn send(iovs: &[Iov], msg: Msg, context: usize, flags: Flags) -> Done;
    fn recv(iovs: &[Iov], wanted: Match, context: usize, flags: Flags) -> Done;
    fn write(iovs: &[Iov], to: &[RmaIov], msg: Msg, context: usize, flags: Flags) -> Done;
    fn read(iovs: &[Iov], from: &[RmaIov], msg: Msg, context: usize, flags: Flags) -> Done;
    fn bind_cntr(cntr: &Cntr, kinds: Flags) -> Done;
    fn bind_eq(eq: &EventQueue, context: usize);
}

/// The one that has tags and atomics too.
pub trait Rdm: Raw + BorrowMut<RawEp> {}

impl Rdm for RawEp {}
