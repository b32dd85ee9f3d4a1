//! Memory that a forked child does not get.

use std::{io, mem};

use memmap2::{Advice, MmapOptions, MmapRaw};

use super::Owner;

/// Zeroed pages. A `fork` neither copies them nor, on an old kernel, takes them from the parent.
#[derive(Debug)]
pub struct Unshared {
    map: Option<MmapRaw>,
    owner: Owner,
}

impl Unshared {
    pub fn construct(len: usize) -> io::Result<Self> {
        let map = MmapRaw::from(MmapOptions::new().len(len).map_anon()?);
        map.advise(Advice::DontFork)?;
        Ok(Self { map: Some(map), owner: Owner::default() })
    }

    pub fn start(&self) -> *mut u8 {
        self.map.as_ref().map_or(std::ptr::null_mut(), MmapRaw::as_mut_ptr)
    }
}

impl Drop for Unshared {
    /// A child may have put other memory at these addresses.
    fn drop(&mut self) {
        if !self.owner.is_this_process() {
            mem::forget(self.map.take());
        }
    }
}
