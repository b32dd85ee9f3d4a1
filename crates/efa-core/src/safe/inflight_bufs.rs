//! The table that owns the buffers of operations in flight. A *quiet* operation is an unsignaled
//! one.

use std::mem::ManuallyDrop;

use crate::internal::on_unwind;
use crate::{Completion, CqEntry, Error, Flags, Payload, PostFailed, Source};

/// The buffers of a safe endpoint's outstanding operations.
#[derive(Debug, Default)]
pub struct InflightBufs {
    /// Indexed by key minus one. Not a `Slab`, whose insert costs a call and another copy.
    slots: Vec<Slot>,
    vacant: Vec<usize>,
    /// A panic has unwound through [`guard`](Self::guard). No slot is vacant after that.
    is_poisoned: bool,
}

#[derive(Debug, Default)]
struct Slot {
    payload: Payload,
    context: u64,
    state: State,
}

#[derive(Debug, Default, PartialEq)]
enum State {
    #[default]
    Vacant,
    Posted,
    /// A multi-receive, whose bytes may be read only where a completion says.
    MultiRecv,
    /// The buffer is kept until the table is dropped, and the operation fails without it.
    Poisoned,
}

impl InflightBufs {
    #[inline(always)]
    pub(super) fn insert<B: Source>(
        &mut self,
        buf: B,
        context: u64,
        post: impl FnOnce(usize) -> Result<(), Error>,
    ) -> Result<(), PostFailed<B>> {
        let key = self.vacant_key();
        // A post that panics may have started the operation, so a panic leaks the buffer.
        let buf = ManuallyDrop::new(buf);
        on_unwind(
            self,
            #[inline(always)]
            |inflight| {
                let Some(slot) = inflight.slots.get_mut(key) else {
                    return Err(PostFailed {
                        buf: ManuallyDrop::into_inner(buf),
                        error: *poisoned(),
                    });
                };
                // Key 0 is for operations without a slot, such as injects.
                if let Err(error) = post(key + 1) {
                    return Err(PostFailed { buf: ManuallyDrop::into_inner(buf), error });
                }
                inflight.vacant.pop();
                (slot.context, slot.state) = (context, State::Posted);
                let payload = ManuallyDrop::into_inner(buf).into();
                // The old value is always `None`; `forget` skips the drop check on the hot path.
                std::mem::forget(std::mem::replace(&mut slot.payload, payload));
                Ok(())
            },
            move |inflight| inflight.poison(context),
        )
    }

    /// Runs a `call` that progresses the raw endpoint. After a panic in it, the endpoint may
    /// complete an operation whose buffers it still uses, so none is returned or accepted again.
    #[inline]
    pub(super) fn guard<T>(&mut self, call: impl FnOnce(&mut Self) -> T) -> T {
        on_unwind(self, call, |inflight| inflight.poison(0))
    }

    /// Poisons every slot. `context` is that of the operation that was being posted.
    #[cold]
    #[inline(never)]
    fn poison(&mut self, context: u64) {
        self.vacant.last().into_iter().for_each(|&key| self.slots[key].context = context);
        self.is_poisoned = true;
        self.vacant.clear();
        self.slots.iter_mut().for_each(|slot| slot.state = State::Poisoned);
    }

    /// Returns the index of the next slot to fill, which is out of bounds if the table is poisoned.
    #[inline]
    pub(super) fn vacant_key(&mut self) -> usize {
        self.vacant.last().copied().unwrap_or_else(|| self.grow())
    }

    #[cold]
    fn grow(&mut self) -> usize {
        let key = self.slots.len();
        if !self.is_poisoned {
            self.slots.push(Slot::default());
            self.vacant.push(key);
        }
        key
    }

    /// Turns the slot at `key` into that of a multi-receive.
    pub(super) fn share(&mut self, key: usize) {
        let slot = &mut self.slots[key];
        if let Payload::Buf(buf) = std::mem::take(&mut slot.payload) {
            (slot.payload, slot.state) = (buf.share().into(), State::MultiRecv);
        }
    }

    /// Reads entries with `poll` until one gives a completion, skipping quiet successes.
    #[inline(always)]
    pub fn next<R>(
        &mut self,
        raw: &mut R,
        mut poll: impl FnMut(&mut R) -> Option<CqEntry>,
    ) -> Option<Completion> {
        loop {
            let entry = self.guard(
                #[inline(always)]
                |_| poll(raw),
            )?;
            if let Some(completion) = self.complete(entry) {
                return Some(completion);
            }
        }
    }

    /// Joins an entry with its buffers. A quiet success drops them, and returns `None`.
    #[inline(always)]
    pub(super) fn complete(&mut self, mut entry: CqEntry) -> Option<Completion> {
        let key = entry.context.wrapping_sub(1);
        let (context, payload) = match self.slots.get_mut(key) {
            Some(slot @ Slot { state: State::Posted, .. }) => {
                self.vacant.push(key);
                slot.state = State::Vacant;
                (slot.context, std::mem::take(&mut slot.payload))
            }
            Some(&mut Slot { state: State::MultiRecv, context, .. }) => {
                (context, self.take_message(key, entry.buf, entry.len, entry.flags))
            }
            Some(&mut Slot { state: State::Poisoned, context, .. }) => {
                std::hint::cold_path();
                entry.error = Some(poisoned());
                entry.flags -= Flags::QUIET;
                (context, Payload::None)
            }
            _ => (0, Payload::None),
        };
        if entry.flags.contains(Flags::QUIET) {
            return None;
        }
        Some(Completion::new(entry, payload, context))
    }

    /// Returns one message of a multi-receive, and frees the slot after the last.
    #[inline(never)]
    fn take_message(&mut self, key: usize, at: usize, len: usize, flags: Flags) -> Payload {
        let message = match &self.slots[key].payload {
            Payload::Shared(whole) => whole.at(at, len).into(),
            _ => Payload::None,
        };
        if flags.contains(Flags::MULTI_RECV) {
            self.slots[key] = Slot::default();
            self.vacant.push(key);
        }
        message
    }

    /// Whether no operation is in flight.
    pub fn is_empty(&self) -> bool {
        self.vacant.len() == self.slots.len()
    }

    /// Returns the program's context for the operation with this `key`.
    pub fn context(&self, key: usize) -> Option<u64> {
        let slot = self.slots.get(key.wrapping_sub(1))?;
        (slot.state != State::Vacant).then_some(slot.context)
    }
}

#[cold]
#[inline(never)]
fn poisoned() -> Box<Error> {
    let why = "a panic has interrupted this endpoint, which keeps its buffers until it is closed";
    Box::new(Error::invalid(why))
}
