//! Immediate counters: counting peers' writes by their remote CQ data, with no completion for each.
//! A write has *landed* once its data is in memory. An *expectation* asks for one completion after
//! a number of them.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;
use std::ops::ControlFlow;

use rustc_hash::FxHashMap;

use super::Completions;
use crate::{CqEntry, Error, Flags, Side};

const REMOTE_WRITE_DATA: Flags = Flags::RMA.union(Flags::REMOTE_WRITE).union(Flags::REMOTE_CQ_DATA);

/// The counter of each immediate that has writes or expectations.
pub(super) type Immediates = FxHashMap<u64, ImmediateCounter>;

#[derive(Debug, Default)]
pub(super) struct ImmediateCounter {
    landed: u64,
    expected: VecDeque<Expectation>,
}

/// A request for one completion once `count` writes with `immediate` have arrived.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Expectation {
    /// The remote CQ data of the writes.
    pub immediate: u64,
    /// The number of writes.
    pub count: u64,
    /// The context of the completion.
    pub context: usize,
}

impl Expectation {
    fn entry(&self) -> CqEntry {
        let (len, data) = (self.count as usize, self.immediate);
        CqEntry { len, data, ..CqEntry::new(self.context, REMOTE_WRITE_DATA) }
    }
}

impl Completions {
    /// Counts peers' writes by their remote CQ data from now on, instead of completing each. Writes
    /// whose completions are still unread are counted too.
    pub fn count_immediates(&mut self) {
        if self.immediates.is_some() {
            return;
        }
        self.immediates = Some(Box::default());
        let mut unread = Vec::new();
        self.drain(Side::Rx, usize::MAX, |entry| {
            unread.push(entry);
            ControlFlow::Continue(())
        });
        for entry in unread {
            if entry.flags == REMOTE_WRITE_DATA && entry.error.is_none() {
                self.add_landed(entry.data);
            } else {
                self.rx.push(entry);
            }
        }
    }

    /// Completes or counts a peer's write with remote CQ data.
    #[inline(always)]
    pub fn finish_write(&mut self, entry: CqEntry) {
        if self.immediates.is_none() {
            return self.finish_rx(entry, true);
        }
        self.count(entry.flags, true);
        self.add_landed(entry.data);
    }

    #[inline]
    fn add_landed(&mut self, immediate: u64) {
        _ = self
            .update_counter(immediate, |counter| counter.landed = counter.landed.saturating_add(1));
    }

    /// Completes with `context` once `count` writes with `immediate` have landed, earlier ones
    /// included, and subtracts them. Expectations on one immediate complete in order.
    ///
    /// # Errors
    /// [`count_immediates`](Self::count_immediates) has not been called.
    pub fn expect(&mut self, immediate: u64, count: u64, context: usize) -> Result<(), Error> {
        self.update_counter(immediate, |counter| {
            counter.expected.push_back(Expectation { immediate, count, context })
        })
    }

    /// Returns how many writes with `immediate` have landed and met no expectation yet.
    pub fn landed(&self, immediate: u64) -> u64 {
        self.immediates
            .as_ref()
            .and_then(|counters| counters.get(&immediate))
            .map_or(0, |counter| counter.landed)
    }

    /// Sets the count of `immediate`. Zero frees the counter of an immediate that is abandoned.
    ///
    /// # Errors
    /// [`count_immediates`](Self::count_immediates) has not been called.
    pub fn set_landed(&mut self, immediate: u64, count: u64) -> Result<(), Error> {
        self.update_counter(immediate, |counter| counter.landed = count)
    }

    /// Returns the expectations that are not met yet.
    pub fn expectations(&self) -> impl Iterator<Item = &Expectation> {
        self.immediates
            .iter()
            .flat_map(|counters| counters.values())
            .flat_map(|counter| &counter.expected)
    }

    /// Cancels an expectation whose context `key_of` maps to `key`, if there is one.
    pub fn cancel_expectation(&mut self, key: u64, key_of: impl Fn(usize) -> u64) -> bool {
        let Some(&found) = self.expectations().find(|it| key_of(it.context) == key) else {
            return false;
        };
        self.rx.push(found.entry().failed(Error::Canceled));
        let remove = |counter: &mut ImmediateCounter| {
            counter
                .expected
                .iter()
                .position(|it| *it == found)
                .map(|at| counter.expected.remove(at));
        };
        self.update_counter(found.immediate, remove).is_ok()
    }

    #[inline(never)]
    fn update_counter(
        &mut self,
        immediate: u64,
        change: impl FnOnce(&mut ImmediateCounter),
    ) -> Result<(), Error> {
        let counters = self.immediates.as_mut().ok_or_else(|| {
            Error::invalid("immediates are not counted: call `count_immediates` first")
        })?;
        let mut slot = match counters.entry(immediate) {
            Entry::Occupied(slot) => slot,
            vacant => vacant.insert_entry(ImmediateCounter::default()),
        };
        let counter = slot.get_mut();
        change(counter);
        while let Some(met) = counter.expected.pop_front_if(|next| next.count <= counter.landed) {
            counter.landed -= met.count;
            self.rx.push(met.entry());
        }
        if counter.landed == 0 && counter.expected.is_empty() {
            slot.remove();
        }
        Ok(())
    }
}
