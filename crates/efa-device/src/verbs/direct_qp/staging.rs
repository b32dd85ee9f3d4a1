//! Registered buffers for payloads whose own memory the adapter cannot reach. They are allocated as
//! they are needed, so a caller that registers its memory pins one page here.

use std::sync::Arc;

use efa_ibv::Pd;

use crate::Error;
use crate::verbs::chunk::{Buffer, Chunk};

/// The size of a short buffer. A long one holds any packet.
const SHORT: usize = 256;
/// The least buffers to add in one step.
const LEAST: usize = 16;

#[derive(Debug)]
pub struct Staging {
    /// Each buffer, with whether it is long. There is at least one.
    buffers: Vec<(Buffer, bool)>,
    /// The indexes of the free short buffers, and those of the free long ones.
    free: [Vec<u32>; 2],
    counts: [usize; 2],
    pub long_size: usize,
    huge_pages: bool,
    pd: Arc<Pd>,
}

impl Staging {
    pub fn construct(pd: &Arc<Pd>, long_size: usize, huge_pages: bool) -> Result<Self, Error> {
        let (buffers, free, counts) = Default::default();
        let mut staging = Self { buffers, free, counts, long_size, huge_pages, pd: pd.clone() };
        staging.grow(false)?;
        Ok(staging)
    }

    /// Returns the index of a buffer of at least `len` bytes.
    pub fn buffer_alloc(&mut self, len: usize) -> Result<u32, Error> {
        let is_long = len > SHORT;
        loop {
            match self.free[usize::from(is_long)].pop() {
                Some(index) => return Ok(index),
                None => self.grow(is_long)?,
            }
        }
    }

    pub fn buffer_release(&mut self, index: u32) {
        if let Some((_, is_long)) = self.buffers.get(index as usize) {
            self.free[usize::from(*is_long)].push(index);
        }
    }

    pub fn buffer(&mut self, index: u32) -> &mut Buffer {
        &mut self.buffers[index as usize].0
    }

    #[cold]
    fn grow(&mut self, is_long: bool) -> Result<(), Error> {
        let class = usize::from(is_long);
        let size = if is_long { self.long_size } else { SHORT };
        let count = self.counts[class].max(LEAST).min(Chunk::step(size));
        for buffer in Chunk::buffers(&self.pd, count, size, self.huge_pages)? {
            self.free[class].push(self.buffers.len() as u32);
            self.buffers.push((buffer, is_long));
        }
        self.counts[class] += count;
        Ok(())
    }
}
