//! Pairs messages with receives, in order and in constant time.
//!
//! A receive's [`Shape`] is its mask and whether it names a source. Programs use few shapes (MPI
//! masks the same bits on every receive), so each shape is hashed on its own, and an arrival looks
//! once per shape in use. Sequence numbers choose between the shapes.
//!
//! Most messages are for the oldest receive, so a receive is hashed only once a message has failed to
//! match it. Until then it waits in a plain queue.

use std::collections::{BTreeMap, VecDeque};

use super::chains::{Chains, Key};
use slab::Slab;

/// How many shapes have an index of the unexpected messages. Another takes an older one's place.
const MAX_INDEXES: usize = 8;

/// The tag and the source peer of a message.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Label {
    pub(crate) tag: u64,
    pub(crate) source: u32,
}

/// The tags and the source that a receive matches.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Pattern {
    pub(crate) tag: u64,
    pub(crate) ignore: u64,
    pub(crate) source: Option<u32>,
}

/// Which fields a receive compares: its ignore mask, and whether it names a source.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Shape {
    ignore: u64,
    directed: bool,
}

impl Pattern {
    #[inline]
    fn matches(&self, label: Label) -> bool {
        (self.tag ^ label.tag) & !self.ignore == 0
            && self.source.is_none_or(|source| source == label.source)
    }

    #[inline]
    fn split(self) -> (Shape, Label) {
        let shape = Shape { ignore: self.ignore, directed: self.source.is_some() };
        (shape, Label { tag: self.tag, source: self.source.unwrap_or(0) })
    }
}

impl Shape {
    /// Returns the hash key: the parts of `label` that this shape compares.
    #[inline]
    fn key(self, label: Label, shape_index: usize) -> Key {
        let source = if self.directed { label.source } else { 0 };
        Key(label.tag & !self.ignore, (shape_index as u64) << 32 | u64::from(source))
    }
}

/// Finds hashed receives by the key that `fi_cancel` names them with.
#[derive(Debug, Default)]
struct NameIndex {
    chains: Chains,
    /// The entries that were hashed since the last cancellation, by sequence number.
    pending: BTreeMap<u64, usize>,
}

/// Posted receives `R` and unexpected messages `M`, of which no pair matches.
#[derive(Debug)]
pub(crate) struct Matcher<R, M> {
    /// The newest receives, in order. No message has been compared with them yet.
    unhashed: VecDeque<(Pattern, R)>,
    /// The hashed receives, each with its sequence number.
    posted: Slab<(u64, R)>,
    posted_chains: Chains,
    /// How many posted receives have each shape. A shape with none gives up its place.
    shapes: Vec<(Shape, usize)>,
    next_sequence: u64,
    /// Made by a cancellation, and dropped with the last of `posted`.
    names: Option<Box<NameIndex>>,
    unexpected: Slab<(Label, M)>,
    /// One chain of all unexpected messages, from which an index is built on first use.
    arrivals: Chains,
    indexes: Vec<(Shape, Chains)>,
}

impl<R, M> Default for Matcher<R, M> {
    fn default() -> Self {
        Self {
            unhashed: VecDeque::new(),
            posted: Slab::new(),
            posted_chains: Chains::default(),
            shapes: Vec::new(),
            next_sequence: 0,
            names: None,
            unexpected: Slab::new(),
            arrivals: Chains::default(),
            indexes: Vec::new(),
        }
    }
}

impl<R, M: Copy> Matcher<R, M> {
    /// Adds a receive for which [`take_unexpected`](Self::take_unexpected) found nothing.
    #[inline]
    pub(crate) fn add_posted(&mut self, pattern: Pattern, recv: R) {
        self.unhashed.push_back((pattern, recv));
    }

    /// Whether any receive could be added without a search or an allocation.
    #[inline]
    pub(crate) fn can_append(&self) -> bool {
        self.unexpected.is_empty() && self.unhashed.len() != self.unhashed.capacity()
    }

    /// Hashes the oldest unhashed receive. `None` if there is none.
    #[inline(always)]
    fn hash_one(&mut self) -> Option<()> {
        let (pattern, recv) = self.unhashed.pop_front()?;
        let (shape, label) = pattern.split();
        let is_first = self.shapes.first().is_some_and(|(first, _)| *first == shape);
        let index = if is_first { 0 } else { self.place_shape(shape) };
        self.shapes[index].1 += 1;
        let entry = self.posted.insert((self.next_sequence, recv));
        if let Some(names) = &mut self.names {
            names.pending.insert(self.next_sequence, entry);
        }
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
        while !self.unhashed.front()?.0.matches(label) {
            self.hash_one();
        }
        self.take_unhashed_if(label, convert)
    }

    /// Like [`take_posted_if`](Self::take_posted_if), but looks only at the oldest receive, and only
    /// while none is hashed.
    #[inline(always)]
    pub(crate) fn take_oldest_if<T>(
        &mut self,
        label: Label,
        convert: impl FnOnce(&R) -> Option<T>,
    ) -> Option<T> {
        if self.posted.is_empty() { self.take_unhashed_if(label, convert) } else { None }
    }

    #[inline(always)]
    fn take_unhashed_if<T>(
        &mut self,
        label: Label,
        convert: impl FnOnce(&R) -> Option<T>,
    ) -> Option<T> {
        let (_, recv) = self.unhashed.front().filter(|(pattern, _)| pattern.matches(label))?;
        let converted = convert(recv)?;
        self.unhashed.pop_front();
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

    /// Takes the oldest receive with this `name`. Each call has the same `name_of`.
    pub(crate) fn cancel(&mut self, name: u64, name_of: impl Fn(&R) -> u64) -> Option<R> {
        while self.hash_one().is_some() {}
        let names = self.names.get_or_insert_with(|| {
            let pending =
                self.posted.iter().map(|(entry, (sequence, _))| (*sequence, entry)).collect();
            Box::new(NameIndex { pending, ..NameIndex::default() })
        });
        for entry in std::mem::take(&mut names.pending).into_values() {
            names.chains.push(entry, Key(name_of(&self.posted[entry].1), 0));
        }
        let entry = names.chains.first(Key(name, 0))?;
        Some(self.remove_posted(entry))
    }

    /// Takes the receives that name `source`, oldest first, by looking at all of them.
    pub(crate) fn take_directed(&mut self, source: u32) -> Vec<R> {
        while self.hash_one().is_some() {}
        let select = |&(entry, _): &(usize, _)| {
            let Key(_, rest) = self.posted_chains.key(entry);
            self.shapes[(rest >> 32) as usize].0.directed && rest as u32 == source
        };
        let found =
            self.posted.iter().filter(select).map(|(entry, (sequence, _))| (*sequence, entry));
        found
            .collect::<BTreeMap<_, _>>()
            .into_values()
            .map(|entry| self.remove_posted(entry))
            .collect()
    }

    /// Gives back the memory of unexpected messages, if there are none.
    pub(crate) fn shrink(&mut self) {
        if self.unexpected.is_empty() {
            (self.unexpected, self.arrivals, self.indexes) = Default::default();
        }
    }

    #[inline(always)]
    fn remove_posted(&mut self, entry: usize) -> R {
        let Key(_, rest) = self.posted_chains.remove(entry);
        self.shapes[(rest >> 32) as usize].1 -= 1;
        if self.names.is_some() {
            self.forget_name(entry);
        }
        self.posted.remove(entry).1
    }

    #[cold]
    fn forget_name(&mut self, entry: usize) {
        self.names.take_if(|_| self.posted.len() == 1);
        if let Some(names) = &mut self.names
            && names.pending.remove(&self.posted[entry].0).is_none()
        {
            names.chains.remove(entry);
        }
    }

    /// Adds a message for which [`take_posted_if`](Self::take_posted_if) found nothing.
    pub(crate) fn add_unexpected(&mut self, label: Label, message: M) {
        let entry = self.unexpected.insert((label, message));
        self.arrivals.push(entry, Key(0, 0));
        self.indexes.iter_mut().for_each(|(shape, index)| index.push(entry, shape.key(label, 0)));
    }

    /// Returns the oldest message that matches.
    pub(crate) fn peek_unexpected(&mut self, pattern: Pattern) -> Option<M> {
        self.find_unexpected(pattern).map(|entry| self.unexpected[entry].1)
    }

    /// Takes the oldest message that matches.
    #[inline]
    pub(crate) fn take_unexpected(&mut self, pattern: Pattern) -> Option<M> {
        if self.unexpected.is_empty() { None } else { self.take_indexed(pattern) }
    }

    fn take_indexed(&mut self, pattern: Pattern) -> Option<M> {
        self.find_unexpected(pattern).map(|entry| self.remove_unexpected(entry))
    }

    /// Takes the messages that `select` picks, by looking at all of them.
    pub(crate) fn take_unexpected_if(&mut self, mut select: impl FnMut(M) -> bool) -> Vec<M> {
        let found = self.unexpected.iter().filter(|(_, (_, message))| select(*message));
        let entries: Vec<_> = found.map(|(entry, _)| entry).collect();
        entries.into_iter().map(|entry| self.remove_unexpected(entry)).collect()
    }

    /// Returns each posted receive.
    pub(crate) fn iter_posted(&self) -> impl Iterator<Item = (Pattern, &R)> {
        let hashed = self.posted.iter().map(|(entry, (_, recv))| {
            let Key(tag, rest) = self.posted_chains.key(entry);
            let Shape { ignore, directed } = self.shapes[(rest >> 32) as usize].0;
            (Pattern { tag, ignore, source: directed.then_some(rest as u32) }, recv)
        });
        hashed.chain(self.unhashed.iter().map(|(pattern, recv)| (*pattern, recv)))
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

    #[inline]
    pub(crate) fn posted(&self) -> usize {
        self.unhashed.len() + self.posted.len()
    }

    pub(crate) fn unexpected(&self) -> usize {
        self.unexpected.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn matches(pattern: &Pattern, label: &Label) -> bool {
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
                        (got, take_first(&mut unexpected, |(label, _)| matches(&pattern, label)))
                    }
                    4..8 => {
                        let next = matcher.take_oldest_if(label, |&recv| Some(recv));
                        let got =
                            next.or_else(|| matcher.take_posted_if(label, |&recv| Some(recv)));
                        if got.is_none() {
                            matcher.add_unexpected(label, step);
                            unexpected.push((label, step));
                        }
                        (got, take_first(&mut posted, |(pattern, _)| matches(pattern, &label)))
                    }
                    _ => {
                        let rest = rng.u32(..7);
                        let got = matcher.cancel(rest.into(), |recv| (recv % 7).into());
                        (got, take_first(&mut posted, |(_, recv)| recv % 7 == rest))
                    }
                };
                assert_eq!(got, expected, "seed {seed}, step {step}");
            }
            assert_eq!((matcher.posted(), matcher.unexpected()), (posted.len(), unexpected.len()));
        }
    }
}
