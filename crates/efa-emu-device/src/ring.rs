//! Pages of a context's file, which both the program and the device map: a ring or a doorbell.

use std::fs::File;
use std::rc::Rc;
use std::sync::atomic::AtomicU32;

use memmap2::{MmapOptions, MmapRaw};
use rustix::fs::{FallocateFlags, fallocate};

use crate::{Result, errno};

pub struct Ring {
    map: MmapRaw,
    file: Rc<File>,
    pub offset: u64,
}

impl Ring {
    /// Adds zeroed pages for `len` bytes to `file`, which is sealed against shrinking.
    pub fn construct(file: &Rc<File>, len: u64) -> Result<Self> {
        let len = len.max(1).next_multiple_of(rustix::param::page_size() as u64);
        let offset = file.metadata().map_err(errno)?.len();
        file.set_len(offset + len).map_err(errno)?;
        let map = MmapOptions::new().offset(offset).len(len as usize).map_raw(&**file);
        Ok(Self { map: map.map_err(errno)?, file: file.clone(), offset })
    }

    pub fn len(&self) -> u64 {
        self.map.len() as u64
    }

    /// Returns its contents. A doorbell is the first word.
    pub fn words(&self) -> &[AtomicU32] {
        // SAFETY: the mapping is page-aligned and its file cannot shrink. Atomics may hold any
        // bytes, and the program may change them at any time.
        unsafe { std::slice::from_raw_parts(self.map.as_ptr().cast(), self.map.len() / 4) }
    }
}

impl Drop for Ring {
    fn drop(&mut self) {
        let flags = FallocateFlags::PUNCH_HOLE | FallocateFlags::KEEP_SIZE;
        _ = fallocate(&self.file, flags, self.offset, self.len());
    }
}
