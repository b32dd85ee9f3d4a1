//! The arithmetic of each datatype.

use super::{AtomicOp, Datatype};

/// A type that atomics work on. It has no padding, and every bit pattern is a valid value.
pub trait Element: sealed::Number {
    /// The matching `fi_datatype`.
    const DATATYPE: Datatype;
}

pub(super) mod sealed {
    pub trait Number: Copy + PartialOrd + Default {
        const ONE: Self;

        /// Converts the low bytes of `word`.
        fn from_word(word: u64) -> Self;
        fn to_word(self) -> u64;
        fn sum(self, other: Self) -> Self;
        fn product(self, other: Self) -> Self;
    }
}

macro_rules! elements {
    ($($type:ty: $datatype:ident, $one:expr, $from:expr, $to:expr, $sum:expr, $product:expr;)*) => {$(
        impl Element for $type {
            const DATATYPE: Datatype = Datatype::$datatype;
        }

        impl sealed::Number for $type {
            const ONE: Self = $one;

            fn from_word(word: u64) -> Self {
                $from(word)
            }

            fn to_word(self) -> u64 {
                $to(self)
            }

            fn sum(self, other: Self) -> Self {
                $sum(self, other)
            }

            fn product(self, other: Self) -> Self {
                $product(self, other)
            }
        }
    )*};
    ($($int:ty: $datatype:ident as $unsigned:ty),*) => {
        elements! {$(
            $int: $datatype, 1, |word| word as $int, |int| int as $unsigned as u64,
            <$int>::wrapping_add, <$int>::wrapping_mul;
        )*}
    };
}

elements!(
    i8: I8 as u8, u8: U8 as u8, i16: I16 as u16, u16: U16 as u16,
    i32: I32 as u32, u32: U32 as u32, i64: I64 as u64, u64: U64 as u64
);

elements! {
    f32: F32, 1.0, |word| f32::from_bits(word as u32), |x: f32| x.to_bits().into(),
        |a, b| a + b, |a, b| a * b;
    f64: F64, 1.0, f64::from_bits, f64::to_bits, |a, b| a + b, |a, b| a * b;
    [f32; 2]: ComplexF32, [1.0, 0.0],
        |word: u64| [word, word >> 32].map(f32::from_word),
        |[re, im]: [f32; 2]| re.to_word() | im.to_word() << 32,
        |[a, b]: [f32; 2], [c, d]: [f32; 2]| [a + c, b + d],
        |[a, b]: [f32; 2], [c, d]: [f32; 2]| [a * c - b * d, a * d + b * c];
}

/// Returns the new bits of an element, or `None` if it is unchanged.
#[inline]
pub(super) fn next<T: Element>(op: AtomicOp, old: u64, operand: u64, compare: u64) -> Option<u64> {
    let [x, b, c] = [old, operand, compare].map(T::from_word);
    let (x_is_set, b_is_set) = (x != T::default(), b != T::default());
    let truth = |holds| Some(if holds { T::ONE.to_word() } else { 0 });
    match op {
        AtomicOp::Min => (b < x).then_some(operand),
        AtomicOp::Max => (b > x).then_some(operand),
        AtomicOp::Sum => Some(x.sum(b).to_word()),
        AtomicOp::Prod => Some(x.product(b).to_word()),
        AtomicOp::LogicalOr => truth(x_is_set || b_is_set),
        AtomicOp::LogicalAnd => truth(x_is_set && b_is_set),
        AtomicOp::LogicalXor => truth(x_is_set != b_is_set),
        AtomicOp::BitOr => Some(old | operand),
        AtomicOp::BitAnd => Some(old & operand),
        AtomicOp::BitXor => Some(old ^ operand),
        AtomicOp::Read => None,
        AtomicOp::Write => Some(operand),
        // Compares bits, as the C provider does, so that a compare-and-swap loop on a NaN ends.
        AtomicOp::SwapEq => (compare == old).then_some(operand),
        AtomicOp::SwapNe => (c != x).then_some(operand),
        AtomicOp::SwapLe => (c <= x).then_some(operand),
        AtomicOp::SwapLt => (c < x).then_some(operand),
        AtomicOp::SwapGe => (c >= x).then_some(operand),
        AtomicOp::SwapGt => (c > x).then_some(operand),
        AtomicOp::SwapMasked => Some(operand & compare | old & !compare),
    }
}
