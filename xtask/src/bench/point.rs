//! What is measured: a test of peerbench at one size.

const K: usize = 1 << 10;
const M: usize = 1 << 20;
const SIZES: &[usize] = &[8, 64, 256, K, 4 * K, 16 * K, 64 * K, 256 * K, M, 4 * M];
const DEPTHS: &[usize] = &[16, 256, 4 * K, 16 * K];
const RMA_SIZES: &[usize] = &[8, 64 * K, M];
const TESTS: &[(&str, &[usize])] = &[
    ("lat", SIZES),
    ("bw", SIZES),
    ("write", RMA_SIZES),
    ("read", RMA_SIZES),
    ("fadd", &[8]),
    ("posted", DEPTHS),
    ("unexpected", DEPTHS),
    ("startup", &[1]),
];

#[derive(Clone, Copy)]
pub struct Point {
    pub test: &'static str,
    /// Bytes in a message, entries in a queue, or peers at start-up.
    pub size: usize,
}

impl Point {
    pub fn all() -> Vec<Self> {
        let points = |&(test, sizes): &(_, &'static [usize])| {
            sizes.iter().map(move |&size| Self { test, size })
        };
        TESTS.iter().flat_map(points).collect()
    }

    pub fn name(&self) -> String {
        format!("{} {}", self.test, short(self.size))
    }

    pub fn is_transfer(self) -> bool {
        self.is_stream() || matches!(self.test, "lat" | "fadd")
    }

    pub fn is_stream(self) -> bool {
        matches!(self.test, "bw" | "write" | "read")
    }
}

/// A size as peerbench's options spell it.
pub fn short(size: usize) -> String {
    match size {
        M.. => format!("{}m", size / M),
        K.. => format!("{}k", size / K),
        _ => size.to_string(),
    }
}
