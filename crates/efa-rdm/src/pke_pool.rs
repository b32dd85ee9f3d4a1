//! Packet entries: copies of packets that must wait, so that the device gets its buffer back.

use efa_device::Reader;
use slab::Slab;

/// The most bytes that unused buffers may take.
const SPARE_LIMIT: usize = 8 << 20;
const SMALLEST: usize = 64;

/// A queue of packet entries. It must be emptied with [`PkePool::release`].
#[derive(Debug, Default)]
pub(crate) struct PkeList(Option<(u32, u32)>);

impl PkeList {
    pub(crate) fn is_empty(&self) -> bool {
        self.0.is_none()
    }
}

#[derive(Debug)]
struct Pke {
    bytes: Vec<u8>,
    /// Where the bytes belong in their message.
    offset: usize,
    next: Option<u32>,
}

#[derive(Debug, Default)]
pub(crate) struct PkePool {
    entries: Slab<Pke>,
    /// Unused buffers by [size class](class).
    spare: Vec<Vec<Vec<u8>>>,
    spare_bytes: usize,
    /// The memory that the entries in use take.
    bytes: usize,
}

/// Returns the index and the size of the class for `len` bytes. Four classes per doubling waste at most a fifth.
fn class(len: usize) -> (usize, usize) {
    let last = len.max(SMALLEST) - 1;
    let shift = last.ilog2() - 2;
    (shift as usize * 4 + (last >> shift & 3), ((last >> shift) + 1) << shift)
}

fn cost(bytes: &Vec<u8>) -> usize {
    bytes.capacity() + size_of::<Pke>()
}

impl PkePool {
    /// Copies `bytes` to the end of `list`.
    #[inline]
    pub(crate) fn alloc(&mut self, list: &mut PkeList, offset: usize, from: Reader<'_>) {
        let (class, size) = class(from.len());
        let spare = self.spare.get_mut(class).and_then(Vec::pop);
        self.spare_bytes -= if spare.is_some() { size } else { 0 };
        let mut bytes = spare.unwrap_or_else(|| Vec::with_capacity(size));
        from.append_to(&mut bytes);
        self.bytes += cost(&bytes);
        let index = self.entries.insert(Pke { bytes, offset, next: None }) as u32;
        if let Some((_, last)) = list.0 {
            self.entries[last as usize].next = Some(index);
        }
        list.0 = Some((list.0.map_or(index, |(first, _)| first), index));
    }

    /// Returns the bytes of the first entry of `list`.
    #[inline]
    pub(crate) fn front(&self, list: &PkeList) -> Option<&[u8]> {
        Some(&self.entries[list.0?.0 as usize].bytes)
    }

    /// Takes the first entry out of `list` and out of the pool, for a caller that needs the pool
    /// while it reads. The buffer comes back through [`recycle`](Self::recycle).
    #[inline]
    pub(crate) fn detach(&mut self, list: &mut PkeList) -> Option<(usize, Vec<u8>)> {
        let (first, last) = list.0?;
        let pke = self.entries.remove(first as usize);
        self.bytes -= cost(&pke.bytes);
        list.0 = pke.next.map(|next| (next, last));
        Some((pke.offset, pke.bytes))
    }

    #[inline]
    pub(crate) fn recycle(&mut self, mut bytes: Vec<u8>) {
        let (class, size) = class(bytes.len());
        if self.spare_bytes + size <= SPARE_LIMIT {
            self.spare_bytes += size;
            bytes.clear();
            if self.spare.len() <= class {
                self.spare.resize_with(class + 1, Vec::new);
            }
            self.spare[class].push(bytes);
        }
    }

    /// Empties `list`, and passes the offset and the bytes of each entry to `visit`.
    #[inline]
    pub(crate) fn release(&mut self, mut list: PkeList, mut visit: impl FnMut(usize, Reader<'_>)) {
        while let Some((offset, bytes)) = self.detach(&mut list) {
            visit(offset, bytes[..].into());
            self.recycle(bytes);
        }
    }

    /// Gives back the memory that no entry uses.
    pub(crate) fn shrink(&mut self) {
        (self.spare, self.spare_bytes) = Default::default();
        self.entries.shrink_to_fit();
    }

    /// Returns how much memory the entries in use take.
    #[inline]
    pub(crate) fn bytes(&self) -> usize {
        self.bytes
    }

    /// Returns how much memory the entries of `list` take.
    pub(crate) fn bytes_of(&self, list: &PkeList) -> usize {
        let entry = |index: u32| &self.entries[index as usize];
        let first = list.0.map(|(first, _)| entry(first));
        std::iter::successors(first, |pke| pke.next.map(entry)).map(|pke| cost(&pke.bytes)).sum()
    }

    pub(crate) fn len(&self) -> usize {
        self.entries.len()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn classes_fit_tightly_and_are_distinct() {
        for len in 0..70_000 {
            let (index, size) = class(len);
            assert!(size >= len && size <= (len + len / 4).max(SMALLEST), "{len}");
            assert_eq!(class(size), (index, size));
            assert_ne!(class(size + 1).0, index);
        }
    }
}
