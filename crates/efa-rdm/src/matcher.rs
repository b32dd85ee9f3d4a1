//! Pairs messages with receives, in order and in constant time.
//!
//! A receive's [`Shape`] is its mask and whether it names a source. Programs use few shapes (MPI
//! masks the same bits on every receive), so each shape is hashed on its own, and an arrival looks
//! once per shape in use. Sequence numbers choose between the shapes.
//!
//! Most messages are for the oldest receive, so a receive is hashed only once a message has passed
//! it by. Until then it waits in a plain queue.

mod chains;

use std::collections::VecDeque;

use chains::{Chains, Key};
use slab::Slab;

/// How many shapes have an index of the unexpected messages. Another takes an older one's place.
const MAX_INDEXES: usize = 8;

/// What a message is matched by.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    pub(crate) tag: u64,
    pub(crate) source: u32,
}

/// Which labels a receive takes.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    pub(crate) tag: u64,
    pub(crate) ignore: u64,
    pub(crate) source: Option<u32>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Shape {
    ignore: u64,
    directed: bool,
}

impl Pattern {
    #[inline(always)]
    fn takes(&self, label: Label) -> bool {
        (self.tag ^ label.tag) & !self.ignore == 0
            && self.source.is_none_or(|source| source == label.source)
    }

    #[inline(always)]
    fn split(self) -> (Shape, Label) {
        let shape = Shape { ignore: self.ignore, directed: self.source.is_some() };
        (shape, Label { tag: self.tag, source: self.source.unwrap_or(0) })
    }
}

impl Shape {
    /// What is left of `label` for this shape to compare.
    #[inline(always)]
    fn key(self, label: Label, shape_index: usize) -> Key {
        let source = if self.directed { label.source } else { 0 };
        Key(label.tag & !self.ignore, (shape_index as u64) << 32 | u64::from(source))
    }
}

/// Posted receives `R` and unexpected messages `M`, of which no pair matches.
#[derive(Debug)]
pub(crate) struct Matcher<R, M> {
    /// The newest receives, which no message has passed by.
    fresh: VecDeque<(Pattern, R)>,
    /// The others, each with its sequence number.
    posted: Slab<(u64, R)>,
    posted_chains: Chains,
    /// How many posted receives have each shape. A shape with none gives up its place.
    shapes: Vec<(Shape, usize)>,
    next_sequence: u64,

    unexpected: Slab<(Label, M)>,
    /// One chain of all unexpected messages, from which an index is built on first use.
    arrivals: Chains,
    indexes: Vec<(Shape, Chains)>,
}

impl<R, M> Default for Matcher<R, M> {
    fn default() -> Self {
        Self {
            fresh: VecDeque::new(),
            posted: Slab::new(),
            posted_chains: Chains::default(),
            shapes: Vec::new(),
            next_sequence: 0,
            unexpected: Slab::new(),
            arrivals: Chains::default(),
            indexes: Vec::new(),
        }
    }
}

impl<R, M: Copy> Matcher<R, M> {
    /// Adds a receive for which [`take_unexpected`](Self::take_unexpected) found nothing.
    #[inline(always)]
    pub(crate) fn add_posted(&mut self, pattern: Pattern, recv: R) {
        self.fresh.push_back((pattern, recv));
    }

    /// Whether any receive could be added without a search or an allocation.
    #[inline(always)]
    pub(crate) fn is_ready(&self) -> bool {
        self.unexpected.is_empty() && self.fresh.len() != self.fresh.capacity()
    }

    /// Hashes the oldest fresh receive. `None` if there is none.
    #[inline(always)]
    fn hash_one(&mut self) -> Option<()> {
        let (pattern, recv) = self.fresh.pop_front()?;
        let (shape, label) = pattern.split();
        let is_first = self.shapes.first().is_some_and(|(first, _)| *first == shape);
        let index = if is_first { 0 } else { self.place_shape(shape) };
        self.shapes[index].1 += 1;
        let entry = self.posted.insert((self.next_sequence, recv));
        self.next_sequence += 1;
        self.posted_chains.push(entry, shape.key(label, index));
        Some(())
    }

    fn place_shape(&mut self, shape: Shape) -> usize {
        if let Some(known) = self.shapes.iter().position(|(other, _)| *other == shape) {
            return known;
        }
        while self.shapes.pop_if(|(_, count)| *count == 0).is_some() {}
        let vacant = self.shapes.iter().position(|(_, count)| *count == 0);
        vacant.inspect(|&index| self.shapes[index].0 = shape).unwrap_or_else(|| {
            self.shapes.push((shape, 0));
            self.shapes.len() - 1
        })
    }

    /// Takes the oldest receive that matches, if `convert` makes something of it.
    #[inline(always)]
    pub(crate) fn take_posted_if<T>(
        &mut self,
        label: Label,
        convert: impl FnOnce(&R) -> Option<T>,
    ) -> Option<T> {
        if let Some(entry) = self.find_posted(label) {
            let converted = convert(&self.posted[entry].1)?;
            self.remove_posted(entry);
            return Some(converted);
        }
        while !self.fresh.front()?.0.takes(label) {
            self.hash_one();
        }
        self.take_fresh_if(label, convert)
    }

    /// The same, if that is the oldest of all receives and has not been hashed.
    #[inline(always)]
    pub(crate) fn take_next_if<T>(
        &mut self,
        label: Label,
        convert: impl FnOnce(&R) -> Option<T>,
    ) -> Option<T> {
        if self.posted.is_empty() { self.take_fresh_if(label, convert) } else { None }
    }

    #[inline(always)]
    fn take_fresh_if<T>(
        &mut self,
        label: Label,
        convert: impl FnOnce(&R) -> Option<T>,
    ) -> Option<T> {
        let (_, recv) = self.fresh.front().filter(|(pattern, _)| pattern.takes(label))?;
        let converted = convert(recv)?;
        self.fresh.pop_front();
        Some(converted)
    }

    #[inline(always)]
    fn find_posted(&self, label: Label) -> Option<usize> {
        match self.shapes[..] {
            [(only, _)] => self.posted_chains.first(only.key(label, 0)),
            _ => self.oldest_of_all_shapes(label),
        }
    }

    fn oldest_of_all_shapes(&self, label: Label) -> Option<usize> {
        let mut oldest: Option<usize> = None;
        for (index, &(shape, count)) in self.shapes.iter().enumerate() {
            if count > 0
                && let Some(entry) = self.posted_chains.first(shape.key(label, index))
                && oldest.is_none_or(|oldest| self.posted[entry].0 < self.posted[oldest].0)
            {
                oldest = Some(entry);
            }
        }
        oldest
    }

    /// Takes the oldest receive that `is_it`, by looking at all of them.
    pub(crate) fn cancel(&mut self, is_it: impl Fn(&R) -> bool) -> Option<R> {
        while self.hash_one().is_some() {}
        let found = self.posted.iter().filter(|(_, (_, recv))| is_it(recv));
        let entry = found.min_by_key(|(_, (sequence, _))| *sequence)?.0;
        Some(self.remove_posted(entry))
    }

    /// Takes the receives that name `source`, oldest first.
    pub(crate) fn take_directed(&mut self, source: u32) -> Vec<R> {
        while self.hash_one().is_some() {}
        let names_it = |entry| {
            let Key(_, rest) = self.posted_chains.key(entry);
            self.shapes[(rest >> 32) as usize].0.directed && rest as u32 == source
        };
        let found = self.posted.iter().filter(|&(entry, _)| names_it(entry));
        let mut found: Vec<_> = found.map(|(entry, (sequence, _))| (*sequence, entry)).collect();
        found.sort_unstable();
        found.into_iter().map(|(_, entry)| self.remove_posted(entry)).collect()
    }

    #[inline(always)]
    fn remove_posted(&mut self, entry: usize) -> R {
        let Key(_, rest) = self.posted_chains.remove(entry);
        self.shapes[(rest >> 32) as usize].1 -= 1;
        self.posted.remove(entry).1
    }

    /// Adds a message for which [`take_posted_if`](Self::take_posted_if) found nothing.
    pub(crate) fn add_unexpected(&mut self, label: Label, message: M) {
        let entry = self.unexpected.insert((label, message));
        self.arrivals.push(entry, Key(0, 0));
        self.indexes.iter_mut().for_each(|(shape, index)| index.push(entry, shape.key(label, 0)));
    }

    /// The oldest message that matches.
    pub(crate) fn peek_unexpected(&mut self, pattern: Pattern) -> Option<M> {
        self.find_unexpected(pattern).map(|entry| self.unexpected[entry].1)
    }

    /// Takes the oldest message that matches.
    #[inline(always)]
    pub(crate) fn take_unexpected(&mut self, pattern: Pattern) -> Option<M> {
        if self.unexpected.is_empty() { None } else { self.take_indexed(pattern) }
    }

    fn take_indexed(&mut self, pattern: Pattern) -> Option<M> {
        self.find_unexpected(pattern).map(|entry| self.remove_unexpected(entry))
    }

    /// Takes the messages that `is_one`, by looking at all of them.
    pub(crate) fn withdraw(&mut self, mut is_one: impl FnMut(M) -> bool) -> Vec<M> {
        let found = self.unexpected.iter().filter(|(_, (_, message))| is_one(*message));
        let entries: Vec<_> = found.map(|(entry, _)| entry).collect();
        entries.into_iter().map(|entry| self.remove_unexpected(entry)).collect()
    }

    /// Each posted receive.
    pub(crate) fn posted_patterns(&self) -> impl Iterator<Item = (Pattern, &R)> {
        let hashed = self.posted.iter().map(|(entry, (_, recv))| {
            let Key(tag, rest) = self.posted_chains.key(entry);
            let Shape { ignore, directed } = self.shapes[(rest >> 32) as usize].0;
            (Pattern { tag, ignore, source: directed.then_some(rest as u32) }, recv)
        });
        hashed.chain(self.fresh.iter().map(|(pattern, recv)| (*pattern, recv)))
    }

    fn remove_unexpected(&mut self, entry: usize) -> M {
        self.arrivals.remove(entry);
        self.indexes.iter_mut().for_each(|(_, index)| _ = index.remove(entry));
        self.unexpected.remove(entry).1
    }

    #[inline]
    fn find_unexpected(&mut self, pattern: Pattern) -> Option<usize> {
        let (shape, label) = pattern.split();
        let known = self.indexes.iter().position(|(other, _)| *other == shape);
        let position = known.unwrap_or_else(|| self.add_index(shape));
        self.indexes[position].1.first(shape.key(label, 0))
    }

    #[cold]
    fn add_index(&mut self, shape: Shape) -> usize {
        if self.indexes.len() == MAX_INDEXES {
            self.indexes.remove(0);
        }
        let mut index = Chains::default();
        for entry in self.arrivals.entries() {
            index.push(entry, shape.key(self.unexpected[entry].0, 0));
        }
        self.indexes.push((shape, index));
        self.indexes.len() - 1
    }

    #[inline(always)]
    pub(crate) fn posted(&self) -> usize {
        self.fresh.len() + self.posted.len()
    }

    pub(crate) fn unexpected(&self) -> usize {
        self.unexpected.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn takes(pattern: &Pattern, label: &Label) -> bool {
        (pattern.tag ^ label.tag) & !pattern.ignore == 0
            && pattern.source.is_none_or(|source| source == label.source)
    }

    fn take_first<T>(list: &mut Vec<(T, u32)>, is_it: impl Fn(&(T, u32)) -> bool) -> Option<u32> {
        list.iter().position(is_it).map(|position| list.remove(position).1)
    }

    #[test]
    fn agrees_with_a_linear_scan() {
        for seed in 0..200 {
            let mut rng = fastrand::Rng::with_seed(seed);
            let (tags, masks) = (2 << rng.u32(..10), 1 << rng.u32(..5));
            let mut matcher = Matcher::default();
            let (mut posted, mut unexpected) = (Vec::new(), Vec::new());
            for step in 0..1000 {
                let label = Label { tag: rng.u64(..tags), source: rng.u32(..3) };
                let source = rng.bool().then_some(label.source);
                let pattern = Pattern { tag: label.tag, ignore: rng.u64(..masks), source };
                let (got, expected) = match rng.u8(..9) {
                    0..4 => {
                        let (peeked, got) =
                            (matcher.peek_unexpected(pattern), matcher.take_unexpected(pattern));
                        assert_eq!(peeked, got, "seed {seed}");
                        if got.is_none() {
                            matcher.add_posted(pattern, step);
                            posted.push((pattern, step));
                        }
                        (got, take_first(&mut unexpected, |(label, _)| takes(&pattern, label)))
                    }
                    4..8 => {
                        let next = matcher.take_next_if(label, |&recv| Some(recv));
                        let got =
                            next.or_else(|| matcher.take_posted_if(label, |&recv| Some(recv)));
                        if got.is_none() {
                            matcher.add_unexpected(label, step);
                            unexpected.push((label, step));
                        }
                        (got, take_first(&mut posted, |(pattern, _)| takes(pattern, &label)))
                    }
                    _ => {
                        let rest = rng.u32(..7);
                        let got = matcher.cancel(|recv| recv % 7 == rest);
                        (got, take_first(&mut posted, |(_, recv)| recv % 7 == rest))
                    }
                };
                assert_eq!(got, expected, "seed {seed}, step {step}");
            }
            assert_eq!((matcher.posted(), matcher.unexpected()), (posted.len(), unexpected.len()));
        }
    }
}
