//! A completion counter, which the device writes to the program's memory at each change.

use std::cell::Cell;

use rustix::io::Errno;

use crate::admin::Memory;
use crate::client::{Client, Fds};
use crate::span::Span;
use crate::{Result, ensure, limits};

/// What a counter can count, in the order of the bits of `ibv_qp_attach_comp_cntr_op`.
#[derive(Clone, Copy)]
pub enum CntrOp {
    Send,
    Recv,
    Read,
    RemoteRead,
    Write,
    RemoteWrite,
}

impl CntrOp {
    pub const COUNT: usize = Self::RemoteWrite as usize + 1;
}

/// The count of successes, and of errors.
pub struct Cntr([(Span, Cell<u64>); 2]);

impl Cntr {
    pub fn construct(client: &Client, memory: [Memory; 2], fds: &mut Fds) -> Result<Self> {
        ensure(client.attr.spec.comp_cntr, Errno::OPNOTSUPP)?;
        ensure(memory.iter().all(|it| it.len == 8 && it.at.is_multiple_of(8)), Errno::INVAL)?;
        let mut count = |memory| {
            let span = client.span(memory, fds)?;
            span.write(0, &[0; 8]).map_err(|_| Errno::FAULT).map(|()| (span, Cell::new(0)))
        };
        Ok(Self([count(memory[0])?, count(memory[1])?]))
    }

    pub fn set(&self, is_error: bool, value: u64) {
        let (span, count) = &self.0[usize::from(is_error)];
        count.set(value & limits::CNTR_VALUE);
        // This fails only if the program has ended, or has unmapped the counter.
        _ = span.write(0, &count.get().to_le_bytes());
    }

    pub fn add(&self, is_error: bool, value: u64) {
        self.set(is_error, self.0[usize::from(is_error)].1.get().wrapping_add(value));
    }
}
