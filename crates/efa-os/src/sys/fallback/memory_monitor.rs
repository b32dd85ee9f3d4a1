//! A stub for the memory monitor. These systems report no unmapping, and have no adapter whose
//! registrations would be worth caching.

use std::convert::Infallible;
use std::io;
use std::ops::Range;
use std::sync::Weak;

#[derive(Debug)]
pub struct MemoryMonitor(Infallible);

#[derive(Debug, Default)]
pub struct Cursor(());

#[derive(Clone, Debug)]
pub struct MonitoredRange(Infallible);

impl MemoryMonitor {
    pub fn construct() -> io::Result<Self> {
        Err(io::Error::new(io::ErrorKind::Unsupported, "only Linux reports unmapped memory"))
    }

    pub fn source(&self) -> &'static str {
        match self.0 {}
    }

    pub fn before_fork(&self, _: Weak<dyn Fn() + Send + Sync>) {
        match self.0 {}
    }

    pub fn is_live(&self) -> bool {
        match self.0 {}
    }

    pub fn add(&self, _: &Range<usize>) -> io::Result<MonitoredRange> {
        match self.0 {}
    }

    pub fn confirms(&self, range: &MonitoredRange) -> bool {
        match range.0 {}
    }

    pub fn drain(&self, _: &mut Cursor, _: impl FnMut(Range<usize>)) {
        match self.0 {}
    }
}
