//! Which code writes the WQEs and reads the CQEs.

use std::fmt;

/// How a queue reaches the adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataPath {
    /// This crate writes and reads the rings.
    Direct,
    /// libibverbs does, for this reason.
    Libibverbs(&'static str),
}

impl fmt::Display for DataPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct => f.write_str("direct"),
            Self::Libibverbs(why) => write!(f, "libibverbs, because {why}"),
        }
    }
}
