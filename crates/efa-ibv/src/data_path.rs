//! Which code writes the WQEs and reads the CQEs.

use std::{env, fmt, io};

/// How a queue reaches the adapter.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DataPath {
    /// This crate writes and reads the rings.
    Direct,
    /// libibverbs does, for this reason.
    Libibverbs(&'static str),
}

impl DataPath {
    /// Fails unless the description starts with `EFA_TEST_DATA_PATH`, if a test has set that.
    pub(crate) fn check_expected(self) -> io::Result<()> {
        match env::var("EFA_TEST_DATA_PATH") {
            Ok(expected) if !self.to_string().starts_with(&expected) => Err(io::Error::other(
                format!("EFA_TEST_DATA_PATH is {expected:?}, but the data path is {self}"),
            )),
            _ => Ok(()),
        }
    }
}

impl fmt::Display for DataPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Direct => f.write_str("direct"),
            Self::Libibverbs(why) => write!(f, "libibverbs, because {why}"),
        }
    }
}
