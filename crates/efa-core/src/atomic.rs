//! Atomic operations and datatypes. The values are libfabric's, which protocol v4 also uses.

#[allow(unsafe_code)]
mod apply;
mod element;

use efa_device::{Access, Reader, Writer};
pub use element::Element;

use crate::{Error, Fault, Iov, MemoryKind};

macro_rules! numbered {
    ($(#[$doc:meta])* $name:ident { $($(#[$about:meta])* $variant:ident,)* }) => {
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        #[non_exhaustive]
        pub enum $name { $($(#[$about])* $variant,)* }

        impl $name {
            /// Every variant, in the order of libfabric's values.
            pub const ALL: &[Self] = &[$(Self::$variant),*];

            #[inline]
            fn from_number(number: u32) -> Option<Self> {
                Self::ALL.get(number as usize).copied()
            }
        }
    };
}

numbered! {
    /// The type of the elements (`fi_datatype`).
    Datatype {
        /// `i8`.
        I8,
        /// `u8`.
        U8,
        /// `i16`.
        I16,
        /// `u16`.
        U16,
        /// `i32`.
        I32,
        /// `u32`.
        U32,
        /// `i64`.
        I64,
        /// `u64`.
        U64,
        /// `f32`.
        F32,
        /// `f64`.
        F64,
        /// `[f32; 2]`: the real part, then the imaginary one.
        ComplexF32,
    }
}

numbered! {
    /// The new value of each element `x`, given an operand `b` and a compare value `c` (`fi_op`).
    AtomicOp {
        /// `b` if `b < x`.
        Min,
        /// `b` if `b > x`.
        Max,
        /// `x + b`. Integers wrap.
        Sum,
        /// `x * b`. Integers wrap.
        Prod,
        /// 1 if either is not 0, or else 0.
        LogicalOr,
        /// 1 if neither is 0, or else 0.
        LogicalAnd,
        /// `x | b`.
        BitOr,
        /// `x & b`.
        BitAnd,
        /// 1 if just one is 0, or else 0.
        LogicalXor,
        /// `x ^ b`.
        BitXor,
        /// `x` is unchanged, and only fetched.
        Read,
        /// `b`.
        Write,
        /// `b` if `c` has the bits of `x`.
        SwapEq,
        /// `b` if `c != x`.
        SwapNe,
        /// `b` if `c <= x`.
        SwapLe,
        /// `b` if `c < x`.
        SwapLt,
        /// `b` if `c >= x`.
        SwapGe,
        /// `b` if `c > x`.
        SwapGt,
        /// The bits of `b` where `c` has ones, and those of `x` elsewhere.
        SwapMasked,
    }
}

impl Datatype {
    /// Returns the size of one element in bytes.
    #[inline]
    pub fn size(self) -> usize {
        match self {
            Self::I8 | Self::U8 => 1,
            Self::I16 | Self::U16 => 2,
            Self::I32 | Self::U32 | Self::F32 => 4,
            Self::I64 | Self::U64 | Self::F64 | Self::ComplexF32 => 8,
        }
    }
}

impl AtomicOp {
    /// Whether the operation takes an operand.
    #[inline]
    pub fn has_operand(self) -> bool {
        self != Self::Read
    }

    /// Whether the operation takes a compare value.
    #[inline]
    pub fn has_compare(self) -> bool {
        self >= Self::SwapEq
    }

    /// Whether the operation exists only in a form that returns the old values.
    #[inline]
    pub fn must_fetch(self) -> bool {
        self.has_compare() || !self.has_operand()
    }
}

/// Picks the instance of a generic function for the [`Element`] of a datatype.
macro_rules! for_datatype {
    ($datatype:expr, $function:ident) => {
        match $datatype {
            Datatype::I8 => $function::<i8>,
            Datatype::U8 => $function::<u8>,
            Datatype::I16 => $function::<i16>,
            Datatype::U16 => $function::<u16>,
            Datatype::I32 => $function::<i32>,
            Datatype::U32 => $function::<u32>,
            Datatype::I64 => $function::<i64>,
            Datatype::U64 => $function::<u64>,
            Datatype::F32 => $function::<f32>,
            Datatype::F64 => $function::<f64>,
            Datatype::ComplexF32 => $function::<[f32; 2]>,
        }
    };
}

/// An operation together with a datatype on which it is defined.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Atomic {
    /// The operation.
    pub op: AtomicOp,
    /// The type of the elements.
    pub datatype: Datatype,
}

impl Atomic {
    /// Pairs `op` with `datatype`.
    ///
    /// # Errors
    /// [`Error::Unsupported`] for bit operations on floats and ordering of complex numbers.
    #[inline]
    pub fn new(op: AtomicOp, datatype: Datatype) -> Result<Self, Error> {
        use AtomicOp::*;
        let last = match op {
            BitOr | BitAnd | BitXor | SwapMasked => Datatype::U64,
            Min | Max | SwapLe | SwapLt | SwapGe | SwapGt => Datatype::F64,
            _ => Datatype::ComplexF32,
        };
        if datatype > last {
            return Err(Error::Unsupported(
                format!("{op:?} is not defined on {datatype:?}").into(),
            ));
        }
        Ok(Self { op, datatype })
    }

    /// Converts libfabric's `fi_op` and `fi_datatype` values.
    ///
    /// # Errors
    /// [`Error::Unsupported`] if either value is unknown or [`new`](Self::new) rejects the pair.
    #[inline(always)]
    pub fn from_numbers(op: u32, datatype: u32) -> Result<Self, Error> {
        let unknown = |what: &str, number| {
            Error::Unsupported(format!("atomic {what} {number} is not offered").into())
        };
        Self::new(
            AtomicOp::from_number(op).ok_or_else(|| unknown("operation", op))?,
            Datatype::from_number(datatype).ok_or_else(|| unknown("datatype", datatype))?,
        )
    }

    /// Returns the access that the target needs. As in the C provider, write access allows a fetch.
    #[inline]
    pub fn access(self) -> Access {
        if self.op.has_operand() { Access::REMOTE_WRITE } else { Access::REMOTE_READ }
    }

    /// Returns what the operation makes of an element, or `None` if it leaves that alone. Each value is
    /// in the low bytes of its word.
    pub fn next(self, old: u64, operand: u64, compare: u64) -> Option<u64> {
        use element::next;
        for_datatype!(self.datatype, next)(self.op, old, operand, compare)
    }

    /// Applies the operation to `target`, which an `MrGuard` with [`access`](Self::access) covers.
    #[inline]
    pub(crate) fn apply(
        self,
        target: &Iov,
        operands: &mut Reader<'_>,
        compares: &mut Reader<'_>,
        old: Option<&mut Writer<'_>>,
    ) -> Result<(), Fault> {
        use apply::in_place;
        let apply = for_datatype!(self.datatype, in_place);
        if target.desc().kind() != MemoryKind::Host {
            return apply::staged(target, |copy| apply(self.op, copy, operands, compares, old));
        }
        apply(self.op, target, operands, compares, old);
        Ok(())
    }
}
