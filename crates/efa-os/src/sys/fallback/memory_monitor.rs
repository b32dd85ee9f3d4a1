//! No other system reports unmapped memory, and none has an adapter whose registrations would be
//! worth keeping.

use std::io;
use std::ops::Range;
use std::sync::Weak;

/// Would report ranges that were unmapped. This system cannot make one.
#[derive(Debug)]
pub struct MemoryMonitor(Never);

/// How far one reader has come in the reports.
#[derive(Debug, Default)]
pub struct Cursor(());

/// The pages of a range that is being watched.
#[derive(Clone, Debug)]
pub struct MonitoredRange(Never);

#[derive(Clone, Debug)]
enum Never {}

impl MemoryMonitor {
    /// It always fails.
    pub fn construct() -> io::Result<Self> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux reports unmapped memory"))
    }

    /// What it learns from, in words.
    pub fn source(&self) -> &'static str {
        match self.0 {}
    }

    /// Has a function called before a `fork`.
    pub fn before_fork(&self, _: Weak<dyn Fn() + Send + Sync>) {
        match self.0 {}
    }

    /// Whether anything is watched.
    pub fn is_live(&self) -> bool {
        match self.0 {}
    }

    /// Watches a range.
    pub fn add(&self, _: &Range<usize>) -> io::Result<MonitoredRange> {
        match self.0 {}
    }

    /// Whether it is still watched.
    pub fn confirms(&self, watched: &MonitoredRange) -> bool {
        match watched.0 {}
    }

    /// Reports what has lost its pages.
    pub fn drain(&self, _: &mut Cursor, _: impl FnMut(Range<usize>)) {
        match self.0 {}
    }
}
