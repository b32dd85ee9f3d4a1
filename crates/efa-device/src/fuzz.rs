//! What the fuzz targets share.

use arbitrary::{Arbitrary, Unstructured};

/// A fuzzer's bytes as a series of choices. Past their end, each choice is the first.
pub struct Choices<'a>(Unstructured<'a>);

impl<'a> Choices<'a> {
    /// Starts at the first of `bytes`.
    pub fn new(bytes: &'a [u8]) -> Self {
        Self(Unstructured::new(bytes))
    }

    /// Returns whether any bytes are left.
    pub fn has_more(&self) -> bool {
        !self.0.is_empty()
    }

    /// Chooses any integer or Boolean.
    pub fn any<T: Arbitrary<'a> + Default>(&mut self) -> T {
        self.0.arbitrary().unwrap_or_default()
    }

    /// Chooses a number from 0 to `most`.
    pub fn up_to(&mut self, most: usize) -> usize {
        self.0.int_in_range(0..=most).unwrap_or_default()
    }

    /// Chooses one of `options`, which is not empty.
    pub fn one_of<T: Copy>(&mut self, options: &[T]) -> T {
        options[self.up_to(options.len() - 1)]
    }

    /// Takes at most `most` bytes.
    pub fn bytes(&mut self, most: usize) -> &'a [u8] {
        let len = self.up_to(most).min(self.0.len());
        self.0.bytes(len).unwrap_or_default()
    }

    /// Returns `right` most of the time, since only nearly valid input reaches deep states.
    pub fn near(&mut self, right: u64) -> u64 {
        match self.any::<u8>() {
            ..240 => right,
            240..246 => right.wrapping_add_signed(self.one_of(&[1, -1, 2, 8, -8, 100])),
            246..250 => right.wrapping_add_signed(self.any::<i16>().into()),
            250..254 => self.one_of(&[0, 1, 1 << 31, u32::MAX.into(), (1 << 62) - 1, u64::MAX]),
            254.. => self.any(),
        }
    }

    /// Returns a 32-bit value that is `right` most of the time.
    pub fn near_word(&mut self, right: u32) -> u32 {
        self.near(right.into()) as u32
    }
}
