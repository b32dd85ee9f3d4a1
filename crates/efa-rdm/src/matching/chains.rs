//! A hash table of slab indexes that keeps equal keys in order of insertion.

const NONE: u32 = u32::MAX;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Key(pub(super) u64, pub(super) u64);

#[derive(Clone, Copy, Debug, Default)]
struct Node {
    key: Key,
    previous: u32,
    next: u32,
}

#[derive(Clone, Copy, Debug)]
struct Bucket {
    first: u32,
    last: u32,
}

const EMPTY: Bucket = Bucket { first: NONE, last: NONE };

/// The links live in an array beside the caller's slab, so no operation allocates until it grows.
#[derive(Debug)]
pub(super) struct Chains {
    nodes: Vec<Node>,
    /// A power of two, and at least twice as many as `nodes`.
    buckets: Vec<Bucket>,
    shift: u32,
}

impl Default for Chains {
    fn default() -> Self {
        Self { nodes: Vec::new(), buckets: vec![EMPTY; 2], shift: u64::BITS - 1 }
    }
}

impl Chains {
    /// Returns the key of an entry that is in the table.
    pub(super) fn key(&self, entry: usize) -> Key {
        self.nodes[entry].key
    }

    /// Fibonacci hashing: the top bits of the product depend on every bit of the key.
    #[inline]
    fn bucket(&self, key: Key) -> usize {
        const GOLDEN: u64 = 0x9e37_79b9_7f4a_7c15;
        (key.0.wrapping_add(key.1.wrapping_mul(GOLDEN)).wrapping_mul(GOLDEN) >> self.shift) as usize
    }

    #[inline]
    pub(super) fn push(&mut self, entry: usize, key: Key) {
        if entry >= self.nodes.len() {
            self.grow(entry + 1);
        }
        self.link(entry, key);
    }

    #[inline]
    fn link(&mut self, entry: usize, key: Key) {
        let bucket = self.bucket(key);
        let bucket = &mut self.buckets[bucket];
        let previous = std::mem::replace(&mut bucket.last, entry as u32);
        match self.nodes.get_mut(previous as usize) {
            Some(node) => node.next = entry as u32,
            None => bucket.first = entry as u32,
        }
        self.nodes[entry] = Node { key, previous, next: NONE };
    }

    /// Returns the oldest entry with this key.
    #[inline]
    pub(super) fn first(&self, key: Key) -> Option<usize> {
        self.chain(self.buckets[self.bucket(key)].first).find(|&entry| self.nodes[entry].key == key)
    }

    /// Returns the entry's key.
    #[inline]
    pub(super) fn remove(&mut self, entry: usize) -> Key {
        let Node { key, previous, next } = self.nodes[entry];
        let bucket = self.bucket(key);
        let bucket = &mut self.buckets[bucket];
        match self.nodes.get_mut(previous as usize) {
            Some(node) => node.next = next,
            None => bucket.first = next,
        }
        match self.nodes.get_mut(next as usize) {
            Some(node) => node.previous = previous,
            None => bucket.last = previous,
        }
        key
    }

    /// Returns all entries. Those with equal keys come oldest first.
    pub(super) fn entries(&self) -> impl Iterator<Item = usize> {
        self.buckets.iter().flat_map(|bucket| self.chain(bucket.first))
    }

    #[inline]
    fn chain(&self, mut next: u32) -> impl Iterator<Item = usize> {
        std::iter::from_fn(move || {
            let node = self.nodes.get(next as usize)?;
            Some(std::mem::replace(&mut next, node.next) as usize)
        })
    }

    #[cold]
    fn grow(&mut self, nodes: usize) {
        let nodes = nodes.next_power_of_two().max(16);
        let entries: Vec<_> = self.entries().collect();
        self.nodes.resize(nodes, Node::default());
        self.buckets = vec![EMPTY; 2 * nodes];
        self.shift = u64::BITS - self.buckets.len().ilog2();
        entries.into_iter().for_each(|entry| self.link(entry, self.nodes[entry].key));
    }
}
