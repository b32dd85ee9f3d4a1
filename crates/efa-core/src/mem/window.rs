//! Memory that peers may reach.

use std::ops::Range;
use std::slice;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

use efa_device::{Access, Reader, Writer};

use crate::{Buf, Domain, Error, MemoryKind, Mr, PostFailed, RmaIov};

/// A buffer that peers may read or write at any moment, and which is therefore no slice.
#[derive(Debug)]
pub struct Window {
    /// One for each domain. Declared first, so that the keys are revoked before the memory is freed.
    mrs: Vec<Mr>,
    buf: Buf,
}

impl Window {
    /// Gives `buf` a key with which peers of `domain` have `access` to it, and to nothing else.
    pub fn open(domain: &Domain, buf: Buf, access: Access) -> Result<Self, PostFailed<Buf>> {
        Self::open_with(slice::from_ref(domain), buf, access)
    }

    /// The same for several domains, in each of which it has another key.
    pub fn open_with(
        domains: &[Domain],
        buf: Buf,
        access: Access,
    ) -> Result<Self, PostFailed<Buf>> {
        let (at, len, access) = (buf.start(), buf.size(), access | Access::LOCAL_WRITE);
        // SAFETY: the window keeps `buf`, and makes no reference to its bytes, while `mrs` are open.
        let open = |domain| unsafe { Mr::open(domain, at, len, MemoryKind::Host, access) };
        match domains.iter().map(open).collect::<Result<Vec<_>, _>>() {
            Ok(mrs) if mrs.is_empty() => {
                Err(PostFailed { buf, error: Error::invalid("a window needs a domain") })
            }
            Ok(mrs) => Ok(Self { mrs, buf }),
            Err(error) => Err(PostFailed { buf, error }),
        }
    }

    /// Revokes the keys, waits for accesses in progress, and gives the buffer back.
    pub fn close(self) -> Buf {
        drop(self.mrs);
        self.buf
    }

    /// What peers of its first domain name it by.
    pub fn iov(&self) -> RmaIov {
        let (addr, len) = (self.buf.start().addr() as u64, self.size() as u64);
        RmaIov { addr, len, key: self.mrs[0].key() }
    }

    /// Its key in each domain.
    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.mrs.iter().map(Mr::key)
    }

    /// How many bytes it has.
    pub fn size(&self) -> usize {
        self.buf.size()
    }

    /// Copies out the bytes from `offset`, afresh at each call. A peer's write at the same time may
    /// show in part.
    pub fn read(&self, offset: usize, to: &mut [u8]) -> Result<(), Error> {
        let (at, len) = (self.locate(offset, to.len())?, to.len());
        // SAFETY: the range is inside `buf`, which `to` cannot overlap.
        unsafe { Writer::from(&mut *to).put_shared(at, len) };
        Ok(())
    }

    /// Reads the word at `offset` in one step, for a flag or a counter that peers change by atomics.
    /// Later reads see all that was written before that value.
    ///
    /// # Errors
    /// The word is not inside the window, or its address is no multiple of 8.
    pub fn load_u64(&self, offset: usize) -> Result<u64, Error> {
        let at = self.locate(offset, size_of::<u64>())?.cast::<AtomicU64>();
        if !at.is_aligned() {
            return Err(Error::invalid("the address of a word must be a multiple of 8"));
        }
        // SAFETY: the word is aligned and inside `buf`, and every other access to it is atomic or
        // comes from outside the process.
        Ok(unsafe { &*at }.load(Acquire))
    }

    /// Copies `from` to `offset`.
    pub fn write(&mut self, offset: usize, from: &[u8]) -> Result<(), Error> {
        let at = self.locate(offset, from.len())?;
        // SAFETY: the range is inside `buf`, which no reference covers.
        unsafe { Reader::from(from).copy_to_shared(at) };
        Ok(())
    }

    /// Borrows a range without copying it.
    ///
    /// # Safety
    /// The caller knows from its own protocol that no peer writes `range` during the borrow.
    pub unsafe fn quiet(&self, range: Range<usize>) -> Result<&[u8], Error> {
        let at = self.locate(range.start, range.len())?;
        // SAFETY: the range is inside `buf`. Peers leave it alone, and `write` needs `&mut self`.
        Ok(unsafe { slice::from_raw_parts(at, range.len()) })
    }

    fn locate(&self, offset: usize, len: usize) -> Result<*mut u8, Error> {
        match offset.saturating_add(len) {
            end if end <= self.size() => Ok(self.buf.start().wrapping_add(offset)),
            end => Err(Error::TooLong { len: end, limit: self.size() }),
        }
    }
}
