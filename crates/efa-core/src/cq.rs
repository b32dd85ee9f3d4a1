//! The completion queue: it drives the endpoints bound to it and gathers their completions.

use std::cell::RefCell;
use std::collections::VecDeque;
use std::mem::MaybeUninit;
use std::ops::ControlFlow::{self, Break, Continue};
use std::rc::Rc;
use std::sync::{Arc, Mutex, PoisonError};

use crate::{CqEntry, FiAddr, Side};

/// An endpoint, or a way to reach one, as a [`Cq`] sees it.
///
/// A queue may own its endpoints, which costs nothing. To have different queues for sending and
/// receiving, or to post from other threads, bind an `Rc<RefCell<_>>` or an `Arc<Mutex<_>>`.
pub trait CqSource {
    /// What it reports.
    type Completion;

    /// Drives the endpoint, then gives `take` up to `max` completions, or until it breaks.
    /// A `max` of `usize::MAX` asks for what has completed already, without driving it.
    fn drain(
        &mut self,
        side: Side,
        max: usize,
        take: impl FnMut(Self::Completion) -> ControlFlow<()>,
    );
}

impl<S: CqSource> CqSource for Rc<RefCell<S>> {
    type Completion = S::Completion;

    fn drain(
        &mut self,
        side: Side,
        max: usize,
        take: impl FnMut(S::Completion) -> ControlFlow<()>,
    ) {
        self.borrow_mut().drain(side, max, take);
    }
}

impl<S: CqSource> CqSource for Arc<Mutex<S>> {
    type Completion = S::Completion;

    fn drain(
        &mut self,
        side: Side,
        max: usize,
        take: impl FnMut(S::Completion) -> ControlFlow<()>,
    ) {
        self.lock().unwrap_or_else(PoisonError::into_inner).drain(side, max, take);
    }
}

/// Names an endpoint within its [`Cq`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Binding(u64);

/// A completion queue for any number of endpoints. A lone endpoint needs none: poll it directly.
#[derive(Debug)]
pub struct Cq<S: CqSource> {
    /// In the order of their bindings.
    bound: Vec<(Binding, Side, S)>,
    bindings_made: u64,
    /// Who is read first next time, so that a busy endpoint cannot starve the others.
    turn: usize,
    /// Taken from an endpoint and not yet read: an error, or what an unbound endpoint left.
    held: VecDeque<S::Completion>,
}

impl<S: CqSource> Cq<S> {
    /// Opens a queue with no endpoints.
    pub fn open() -> Self {
        Self { bound: Vec::new(), bindings_made: 0, turn: 0, held: VecDeque::new() }
    }

    /// Closes it and the endpoints that it owns, as dropping does.
    pub fn close(self) {}

    /// Reports one `side` of `endpoint` from now on.
    pub fn bind(&mut self, endpoint: S, side: Side) -> Binding {
        self.bindings_made += 1;
        self.bound.push((Binding(self.bindings_made), side, endpoint));
        Binding(self.bindings_made)
    }

    /// Gives an endpoint back. What it has completed so far can still be read here.
    pub fn unbind(&mut self, binding: Binding) -> Option<S> {
        let (_, side, mut endpoint) = self.bound.remove(self.position(binding)?);
        endpoint.drain(side, usize::MAX, |completion| {
            self.held.push_back(completion);
            Continue(())
        });
        Some(endpoint)
    }

    /// A bound endpoint, to post on.
    #[inline]
    pub fn endpoint(&mut self, binding: Binding) -> Option<&mut S> {
        self.position(binding).map(|index| &mut self.bound[index].2)
    }

    /// Drives the endpoints and returns a completion, if there is one. It never blocks.
    #[inline]
    pub fn poll(&mut self) -> Option<S::Completion> {
        let mut next = self.held.pop_front();
        Self::drain(&mut self.bound, &mut self.turn, usize::from(next.is_none()), |completion| {
            next = Some(completion);
            Continue(())
        });
        next
    }

    #[inline]
    fn position(&self, binding: Binding) -> Option<usize> {
        self.bound.binary_search_by_key(&binding.0, |(binding, ..)| binding.0).ok()
    }

    /// Every endpoint is driven, even once `max` completions are taken or `take` has broken.
    #[inline(always)]
    fn drain(
        bound: &mut [(Binding, Side, S)],
        turn: &mut usize,
        max: usize,
        take: impl FnMut(S::Completion) -> ControlFlow<()>,
    ) {
        if let [(_, side, only)] = bound {
            return only.drain(*side, max, take);
        }
        Self::drain_in_turn(bound, turn, max, take);
    }

    #[inline(always)]
    fn drain_in_turn(
        bound: &mut [(Binding, Side, S)],
        turn: &mut usize,
        mut max: usize,
        mut take: impl FnMut(S::Completion) -> ControlFlow<()>,
    ) {
        *turn = if *turn + 1 < bound.len() { *turn + 1 } else { 0 };
        let mut index = *turn;
        for _ in 0..bound.len() {
            let (_, side, endpoint) = &mut bound[index];
            endpoint.drain(*side, max, |completion| {
                let flow = take(completion);
                max = if flow.is_break() { 0 } else { max - 1 };
                flow
            });
            index = if index + 1 < bound.len() { index + 1 } else { 0 };
        }
    }
}

/// Reading as libfabric does: successes in one of four formats, and failures apart.
impl<S: CqSource<Completion = CqEntry>> Cq<S> {
    /// Drives the endpoints and fills the start of `entries`, and of `sources` as far as it goes.
    /// Returns how many, stopping before a failure: see [`has_error`](Self::has_error).
    #[inline(always)]
    pub fn read<F: for<'a> From<&'a CqEntry>>(
        &mut self,
        entries: &mut [MaybeUninit<F>],
        sources: &mut [MaybeUninit<FiAddr>],
    ) -> usize {
        let (mut count, room) = (0, entries.len());
        let mut store = |count: &mut usize, entry: &CqEntry| {
            entries[*count].write(entry.into());
            sources.get_mut(*count).map(|source| source.write(entry.source));
            *count += 1;
        };
        while count < room
            && let Some(entry) = self.held.pop_front_if(|entry| entry.error.is_none())
        {
            store(&mut count, &entry);
        }
        let max = if self.held.is_empty() { room - count } else { 0 };
        Self::drain(
            &mut self.bound,
            &mut self.turn,
            max,
            #[inline(always)]
            |entry| {
                if entry.error.is_some() {
                    self.held.push_back(entry);
                    return Break(());
                }
                store(&mut count, &entry);
                Continue(())
            },
        );
        count
    }

    /// Whether [`read`](Self::read) has come to a failure.
    #[inline]
    pub fn has_error(&self) -> bool {
        self.held.front().is_some_and(|entry| entry.error.is_some())
    }

    /// Takes the next entry if it is a failure.
    pub fn read_error(&mut self) -> Option<CqEntry> {
        if self.held.is_empty() {
            let next = self.poll();
            self.held.extend(next);
        }
        self.held.pop_front_if(|entry| entry.error.is_some())
    }
}
