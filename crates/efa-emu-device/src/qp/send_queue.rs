//! The ring of a send queue, and its doorbell.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rustix::io::Errno;

use crate::admin::QpAttr;
use crate::context::Context;
use crate::ring::Ring;
use crate::wqe::{RawWqe, WIDE_LEN, Wqe};
use crate::{Result, ensure, limits};

pub struct SendQueue {
    pub ring: Ring,
    /// Holds the number of WQEs posted so far, modulo 2¹⁶.
    pub doorbell: Ring,
    /// How many WQEs have been read and have not completed.
    pub outstanding: u32,
    consumed: u16,
    depth: u16,
    wqe_len: usize,
}

impl SendQueue {
    pub fn construct(context: &Context, attr: &QpAttr) -> Result<Self> {
        let wqe_len = attr.sq_bytes.checked_div(attr.max_send_wr).unwrap_or(0) as usize;
        let has_wide = context.client.attr.spec.inline_size_ex > limits::INLINE;
        let is_valid = attr.sq_bytes <= limits::SQ_BYTES
            && attr.max_send_wr.is_power_of_two()
            && attr.max_send_wr >= limits::MIN_SQ_WR.into()
            && (wqe_len == WIDE_LEN / 2 || wqe_len == WIDE_LEN && has_wide);
        ensure(is_valid, Errno::INVAL)?;
        Ok(Self {
            ring: Ring::construct(&context.file, attr.sq_bytes.into())?,
            doorbell: Ring::construct(&context.file, 4)?,
            outstanding: 0,
            consumed: 0,
            depth: attr.max_send_wr as u16,
            wqe_len,
        })
    }

    /// Returns how many WQEs the doorbell announces.
    pub fn announced(&self) -> u16 {
        (self.doorbell.words()[0].load(Acquire) as u16).wrapping_sub(self.consumed)
    }

    /// Reads the next WQE, and says what is wrong with it.
    pub fn pop(&mut self, attr: &QpAttr) -> (RawWqe, Result<Wqe, &'static str>) {
        let (index, phase) = (self.consumed % self.depth, self.consumed & self.depth != 0);
        let (mut words, count) = ([0; WIDE_LEN / 4], self.wqe_len / 4);
        let entry = &self.ring.words()[usize::from(index) * count..][..count];
        words.iter_mut().zip(entry).for_each(|(word, entry)| *word = entry.load(Relaxed));
        self.consumed = self.consumed.wrapping_add(1);
        self.outstanding += 1;
        let raw: RawWqe = bytemuck::cast(words);
        let has_room = self.outstanding <= self.depth.into();
        let room = ensure(has_room, "more requests are outstanding than the queue has entries");
        (raw, room.and_then(|()| raw.check(phase, attr)))
    }

    pub fn reset(&mut self) {
        (self.consumed, self.outstanding) = (0, 0);
        self.doorbell.words()[0].store(0, Relaxed);
    }
}
