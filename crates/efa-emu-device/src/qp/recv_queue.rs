//! The ring of a receive queue, and its doorbell. A receive is one descriptor for each SGE.

use std::sync::atomic::Ordering::{Acquire, Relaxed};

use rustix::io::Errno;

use crate::admin::QpAttr;
use crate::context::Context;
use crate::ring::Ring;
use crate::wqe::{LKEY_BITS, Sge};
use crate::{Result, ensure, limits};

const DESCRIPTOR_LEN: u32 = 16;
const LKEY: u32 = (1 << LKEY_BITS) - 1;
const FIRST: u32 = 1 << 30;
const LAST: u32 = 1 << 31;

pub struct RecvQueue {
    pub ring: Ring,
    /// Holds the number of descriptors posted so far, modulo 2¹⁶.
    pub doorbell: Ring,
    produced: u16,
    consumed: u16,
    depth: u16,
}

#[derive(Default)]
pub struct Receive {
    pub req_id: u16,
    pub sges: Vec<Sge>,
}

impl RecvQueue {
    pub fn construct(context: &Context, attr: &QpAttr) -> Result<Self> {
        let depth = (attr.rq_bytes / DESCRIPTOR_LEN).max(1);
        ensure(depth.is_power_of_two() && depth <= limits::RQ_WR, Errno::INVAL)?;
        Ok(Self {
            ring: Ring::construct(&context.file, attr.rq_bytes.into())?,
            doorbell: Ring::construct(&context.file, 4)?,
            produced: 0,
            consumed: 0,
            depth: depth as u16,
        })
    }

    /// Returns how many descriptors are new.
    pub fn read_doorbell(&mut self) -> u64 {
        let produced = self.doorbell.words()[0].load(Acquire) as u16;
        produced.wrapping_sub(std::mem::replace(&mut self.produced, produced)).into()
    }

    pub fn is_empty(&self) -> bool {
        self.produced == self.consumed
    }

    /// Reads the next receive of a queue that is not empty, and says what is wrong with it.
    pub fn pop(&mut self, attr: &QpAttr) -> (Receive, Result<(), &'static str>) {
        let (mut receive, posted) = (Receive::default(), self.produced.wrapping_sub(self.consumed));
        let read = self.read(&mut receive, attr.max_recv_sge as usize);
        let room = ensure(posted <= self.depth, "more are posted than the queue has entries");
        (receive, room.and(read))
    }

    fn read(&mut self, receive: &mut Receive, max_sge: usize) -> Result<(), &'static str> {
        loop {
            let entry = &self.ring.words()[usize::from(self.consumed % self.depth) * 4..];
            let [low, high, id_and_len, ctrl] = [0, 1, 2, 3].map(|at| entry[at].load(Relaxed));
            self.consumed = self.consumed.wrapping_add(1);
            let is_first = receive.sges.is_empty();
            if is_first {
                receive.req_id = id_and_len as u16;
            }
            // libfabric's direct data path sets the bit in every descriptor of a receive.
            ensure(ctrl & FIRST != 0 || !is_first, "a descriptor's first bit is wrong")?;
            ensure(ctrl & !(LKEY | FIRST | LAST) == 0, "a reserved bit is set")?;
            let addr = u64::from(high) << 32 | u64::from(low);
            receive.sges.push(Sge { len: id_and_len >> 16, key: ctrl & LKEY, addr });
            if ctrl & LAST != 0 {
                return Ok(());
            }
            ensure(receive.sges.len() < max_sge && !self.is_empty(), "it has no last descriptor")?;
        }
    }

    pub fn reset(&mut self) {
        (self.produced, self.consumed) = (0, 0);
        self.doorbell.words()[0].store(0, Relaxed);
    }
}
