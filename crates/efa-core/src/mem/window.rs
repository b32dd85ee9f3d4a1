//! A buffer that is registered for remote access.

use std::ops::Range;
use std::slice;
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::Acquire;

use efa_device::{Access, Reader, Writer};

use crate::{Buf, Domain, Error, MemoryKind, Mr, PostFailed, RmaIov};

/// A buffer that peers may read or write at any moment, so its bytes are copied, not borrowed.
/// It is a memory region with a remote key, not a verbs memory window.
#[derive(Debug)]
pub struct Window {
    /// One region per domain. Declared first, so that keys are revoked before the memory is freed.
    mrs: Vec<Mr>,
    buf: Buf,
}

impl Window {
    /// Gives `buf` a key with which peers of `domain` have `access` to it, and to nothing else.
    ///
    /// # Errors
    /// The device cannot register the buffer.
    pub fn open(domain: &Domain, buf: Buf, access: Access) -> Result<Self, PostFailed<Buf>> {
        Self::open_with(slice::from_ref(domain), buf, access)
    }

    /// Opens `buf` to the peers of several domains, with a different key in each.
    ///
    /// # Errors
    /// `domains` is empty, or a device cannot register the buffer.
    pub fn open_with(
        domains: &[Domain],
        mut buf: Buf,
        access: Access,
    ) -> Result<Self, PostFailed<Buf>> {
        buf.make_mappable();
        let (at, len, access) = (buf.start(), buf.size(), access | Access::LOCAL_WRITE);
        // SAFETY: while `mrs` are open, the window owns `buf` and makes no reference to its bytes.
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

    /// Returns the address, length and key that peers of the first domain use.
    pub fn iov(&self) -> RmaIov {
        let (addr, len) = (self.buf.start().addr() as u64, self.size() as u64);
        RmaIov { addr, len, key: self.mrs[0].key() }
    }

    /// Returns the key in each domain.
    pub fn keys(&self) -> impl Iterator<Item = u64> {
        self.mrs.iter().map(Mr::key)
    }

    /// Returns the length in bytes.
    pub fn size(&self) -> usize {
        self.buf.size()
    }

    /// Copies the current bytes at `offset` to `to`. A concurrent write by a peer may show in part.
    ///
    /// # Errors
    /// [`Error::TooLong`] if the range ends beyond the window.
    pub fn read(&self, offset: usize, to: &mut [u8]) -> Result<(), Error> {
        let (at, len) = (self.locate(offset, to.len())?, to.len());
        // SAFETY: the range is inside `buf`, which `to` cannot overlap.
        unsafe { Writer::from(&mut *to).put_shared(at, len) };
        Ok(())
    }

    /// Atomically loads the word at `offset`, such as a flag that peers change by atomics. The load
    /// has acquire ordering.
    ///
    /// # Errors
    /// The word is not inside the window, or its address is not a multiple of 8.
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
    ///
    /// # Errors
    /// [`Error::TooLong`] if the range ends beyond the window.
    pub fn write(&mut self, offset: usize, from: &[u8]) -> Result<(), Error> {
        let at = self.locate(offset, from.len())?;
        // SAFETY: the range is inside `buf`, which no reference covers.
        unsafe { Reader::from(from).copy_to_shared(at) };
        Ok(())
    }

    /// Borrows a range without copying it.
    ///
    /// # Errors
    /// [`Error::TooLong`] if the range ends beyond the window.
    ///
    /// # Safety
    /// The caller knows from its own protocol that no peer writes `range` during the borrow.
    pub unsafe fn quiet(&self, range: Range<usize>) -> Result<&[u8], Error> {
        let at = self.locate(range.start, range.len())?;
        // SAFETY: the range is inside `buf`, the caller rules out peers' writes, and `write` needs
        // `&mut self`.
        Ok(unsafe { slice::from_raw_parts(at, range.len()) })
    }

    fn locate(&self, offset: usize, len: usize) -> Result<*mut u8, Error> {
        match offset.saturating_add(len) {
            end if end <= self.size() => Ok(self.buf.start().wrapping_add(offset)),
            end => Err(Error::TooLong { len: end, limit: self.size() }),
        }
    }
}
