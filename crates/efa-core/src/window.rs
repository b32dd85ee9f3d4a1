//! Memory that peers may reach.

use std::ops::Range;
use std::slice;

use efa_device::{Access, Reader};

use crate::{Buf, Domain, Error, MemoryKind, Mr, Refused, RmaIov};

/// A buffer that peers may read or write at any moment, and which is therefore no slice.
#[derive(Debug)]
pub struct Window {
    // Declared first, so that the key is revoked before the memory can be freed.
    mr: Mr,
    buf: Buf,
}

impl Window {
    /// Gives `buf` a key with which peers of `domain` have `access` to it, and to nothing else.
    pub fn open(domain: &Domain, buf: Buf, access: Access) -> Result<Self, Refused<Buf>> {
        let access = access | Access::LOCAL_WRITE;
        // SAFETY: the window keeps `buf`, and makes no reference to its bytes, while `mr` is open.
        match unsafe { Mr::open(domain, buf.start(), buf.size(), MemoryKind::Host, access) } {
            Ok(mr) => Ok(Self { mr, buf }),
            Err(error) => Err(Refused { buf, error }),
        }
    }

    /// Revokes the key, waits for accesses in progress, and gives the buffer back.
    pub fn close(self) -> Buf {
        self.mr.close();
        self.buf
    }

    /// What peers name it by.
    pub fn iov(&self) -> RmaIov {
        RmaIov { addr: self.buf.start().addr() as u64, len: self.size() as u64, key: self.mr.key() }
    }

    /// How many bytes it has.
    pub fn size(&self) -> usize {
        self.buf.size()
    }

    /// Copies out the bytes from `offset`. A peer's write at the same time may show in part.
    pub fn read(&self, offset: usize, to: &mut [u8]) -> Result<(), Error> {
        let at = self.locate(offset, to.len())?;
        // SAFETY: the range is inside `buf`, which `to` cannot overlap.
        unsafe { Reader::from_raw(at, to.len()).copy_to(to.as_mut_ptr()) };
        Ok(())
    }

    /// Copies `from` to `offset`.
    pub fn write(&mut self, offset: usize, from: &[u8]) -> Result<(), Error> {
        let at = self.locate(offset, from.len())?;
        // SAFETY: the range is inside `buf`, which no reference covers.
        unsafe { Reader::from(from).copy_to(at) };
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
