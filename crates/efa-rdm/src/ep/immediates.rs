//! The safe endpoint's immediate counters.

use efa_core::{Error, Iov};

use super::Ep;

impl Ep {
    /// See [`RawEp::count_immediates`](crate::RawEp::count_immediates).
    pub fn count_immediates(&mut self) {
        self.raw.count_immediates();
    }

    /// See [`RawEp::expect`](crate::RawEp::expect). Its completion has `immediate` as its data.
    pub fn expect(&mut self, immediate: u64, count: u64, context: u64) -> Result<(), Error> {
        let post = |_: &[Iov], key| self.raw.expect(immediate, count, key);
        // SAFETY: there is no buffer.
        Ok(unsafe { self.inflight.lend(&self.domain, (), context, post) }?)
    }

    /// See [`RawEp::landed`](crate::RawEp::landed).
    pub fn landed(&self, immediate: u64) -> u64 {
        self.raw.landed(immediate)
    }

    /// See [`RawEp::set_landed`](crate::RawEp::set_landed).
    pub fn set_landed(&mut self, immediate: u64, count: u64) -> Result<(), Error> {
        self.raw.set_landed(immediate, count)
    }
}
