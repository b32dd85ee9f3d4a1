//! Posting work requests.

use std::io;

use ibverbs_sys::ibv_sge;

use super::Qp;
use crate::verbs::ibv::{Ah, Buffer, call, status};
use crate::{Remote, Sge};

/// What a request does.
#[derive(Clone, Copy)]
pub enum Work {
    Send(Option<u32>),
    Read(Remote),
    Write(Remote, Option<u32>),
}

/// A request's local memory.
#[derive(Clone, Copy)]
pub enum Payload<'a> {
    /// The start of a buffer, copied into the request: the adapter need not fetch it.
    Inline(&'a Buffer, u32),
    One(Sge),
    Two(Sge, Sge),
}

/// The queue pair that a request goes to.
#[derive(Debug)]
pub struct Target {
    pub ah: std::sync::Arc<Ah>,
    pub qpn: u32,
    pub qkey: u32,
}

impl Qp {
    /// Opens a batch, which holds the send queue's lock until it is completed.
    #[inline(always)]
    pub fn batch_start(&mut self) {
        // SAFETY: the slot was checked.
        unsafe { call!(self.raw.as_ptr(), wr_start) }
    }

    /// Adds a request to the open batch. An error shows only when that is completed.
    #[inline(always)]
    pub fn batch_add(&mut self, id: u64, work: Work, payload: Payload<'_>, to: &Target) {
        const OFFERED: &str = "RDMA is posted only where the queue pair has it";
        let qp = self.raw.as_ptr();
        // SAFETY: the slots were checked, and read their arguments before they return. What the
        // device later does to the memory is allowed by whoever made each `Sge`.
        unsafe {
            (*qp).wr_id = id;
            match work {
                Work::Send(None) => call!(qp, wr_send),
                Work::Send(Some(immediate)) => call!(qp, wr_send_imm, immediate),
                Work::Read(from) => (*qp).wr_rdma_read.expect(OFFERED)(qp, from.key, from.addr),
                Work::Write(to, None) => (*qp).wr_rdma_write.expect(OFFERED)(qp, to.key, to.addr),
                // The type says big-endian, but the C provider passes and reads it unswapped.
                Work::Write(to, Some(immediate)) => {
                    (*qp).wr_rdma_write_imm.expect(OFFERED)(qp, to.key, to.addr, immediate);
                }
            }
            match payload {
                Payload::Inline(buffer, len) => {
                    let (at, len) = buffer.raw(len);
                    call!(qp, wr_set_inline_data, at.cast(), len);
                }
                Payload::One(only) => {
                    let ibv_sge { addr, length, lkey } = raw(only);
                    call!(qp, wr_set_sge, lkey, addr, length);
                }
                Payload::Two(head, tail) => {
                    call!(qp, wr_set_sge_list, 2, [raw(head), raw(tail)].as_ptr());
                }
            }
            call!(qp, wr_set_ud_addr, to.ah.raw(), to.qpn, to.qkey);
        }
    }

    /// Rings the doorbell for the open batch. On an error, none of it was posted.
    #[inline(always)]
    pub fn batch_complete(&mut self) -> io::Result<()> {
        // SAFETY: the slot was checked.
        status(unsafe { call!(self.raw.as_ptr(), wr_complete) })
    }
}

#[inline(always)]
pub(super) fn raw(sge: Sge) -> ibv_sge {
    ibv_sge { addr: sge.addr() as u64, length: sge.size(), lkey: sge.lkey() }
}
