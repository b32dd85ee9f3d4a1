//! Counts peers' writes by their immediate data.

use efa_core::Error;

use super::RawEp;

impl RawEp {
    /// From now on, peers' writes with data are counted by that data and get no completion. So are
    /// the earlier ones whose completions have not been read.
    pub fn count_immediates(&mut self) {
        self.engine.ep.completions.count_immediates();
    }

    /// Completes once `count` writes with `immediate` have landed, earlier ones included. Like a
    /// receive, it waits until it is met or [cancelled](Self::cancel).
    ///
    /// # Errors
    /// [`Error::Invalid`] unless [`count_immediates`](Self::count_immediates) was called.
    pub fn expect(&mut self, immediate: u64, count: u64, context: usize) -> Result<(), Error> {
        self.engine.ep.completions.expect(immediate, count, context).map(|()| self.flush())
    }

    /// Returns how many writes with `immediate` have landed that no expectation has used up.
    pub fn landed(&self, immediate: u64) -> u64 {
        self.engine.ep.completions.landed(immediate)
    }

    /// Sets the count of [`landed`](Self::landed). Zero frees what an abandoned immediate holds. A write that is still on
    /// its way counts when it lands: only a rail group can have its senders stop.
    ///
    /// # Errors
    /// [`Error::Invalid`] unless [`count_immediates`](Self::count_immediates) was called.
    pub fn set_landed(&mut self, immediate: u64, count: u64) -> Result<(), Error> {
        self.engine.ep.completions.set_landed(immediate, count).map(|()| self.flush())
    }
}
