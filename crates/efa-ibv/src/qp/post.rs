//! Writing WQEs to the send queue, from `ibv_wr_start` to `ibv_wr_complete`.

use std::sync::Arc;
use std::{io, ptr};

use crate::sys::ibv_sge;
use crate::{Ah, Qp, failure};

/// What a work request does. Immediate data is passed in host order, as the C provider passes it.
#[derive(Clone, Copy)]
pub enum Operation {
    /// A send, with optional immediate data.
    Send(Option<u32>),
    /// An RDMA read, with the rkey and the remote address.
    Read(u32, u64),
    /// An RDMA write, with the rkey, the remote address and optional immediate data.
    Write(u32, u64, Option<u32>),
}

/// The local memory of a work request.
#[derive(Clone, Copy)]
pub enum Payload {
    /// Bytes that are copied into the WQE, so that the adapter need not fetch them.
    Inline(ibv_sge),
    /// One scatter/gather element.
    One(ibv_sge),
    /// Two scatter/gather elements.
    Two(ibv_sge, ibv_sge),
}

/// The remote queue pair of a work request.
#[derive(Debug)]
pub struct Dest {
    /// The address handle of the remote adapter.
    pub ah: Arc<Ah>,
    /// The remote queue pair's number.
    pub qpn: u32,
    /// The remote queue pair's queue key.
    pub qkey: u32,
}

impl Qp {
    /// Opens a batch of work requests, which holds the send queue's lock until it is completed.
    ///
    /// # Safety
    /// No batch is open.
    #[inline]
    pub unsafe fn wr_start(&mut self) {
        // SAFETY: `Qp::construct` checked the function pointer.
        unsafe { call!(self.handle.raw, wr_start) }
    }

    /// Writes one WQE. An error shows only in [`wr_complete`](Self::wr_complete).
    ///
    /// # Safety
    /// A batch is open. The memory of `payload` is readable now, and the device may access it until
    /// the request completes. Its provenance has been exposed.
    #[inline(always)]
    pub unsafe fn wr_add(&mut self, wr_id: u64, operation: Operation, payload: Payload, to: &Dest) {
        const ENABLED: &str = "RDMA is posted only on a queue pair that was created for it";
        let qp = self.handle.raw;
        // SAFETY: a batch is open, and `Qp::construct` checked the pointers that `call!` uses. Each
        // function has read its arguments when it returns.
        unsafe {
            (*qp).wr_id = wr_id;
            match operation {
                Operation::Send(None) => call!(qp, wr_send),
                Operation::Send(Some(data)) => call!(qp, wr_send_imm, data),
                Operation::Read(rkey, at) => (*qp).wr_rdma_read.expect(ENABLED)(qp, rkey, at),
                Operation::Write(rkey, at, None) => {
                    (*qp).wr_rdma_write.expect(ENABLED)(qp, rkey, at)
                }
                Operation::Write(rkey, at, Some(data)) => {
                    (*qp).wr_rdma_write_imm.expect(ENABLED)(qp, rkey, at, data);
                }
            }
            match payload {
                Payload::Inline(sge) => {
                    let at = ptr::with_exposed_provenance(sge.addr as usize);
                    call!(qp, wr_set_inline_data, at, sge.length as usize);
                }
                Payload::One(sge) => call!(qp, wr_set_sge, sge.lkey, sge.addr, sge.length),
                Payload::Two(head, tail) => call!(qp, wr_set_sge_list, 2, [head, tail].as_ptr()),
            }
            call!(qp, wr_set_ud_addr, to.ah.handle.raw, to.qpn, to.qkey);
        }
    }

    /// Closes the batch and rings the doorbell.
    ///
    /// # Safety
    /// A batch is open.
    ///
    /// # Errors
    /// A request was invalid or the send queue was full. None of the batch was posted then.
    #[inline]
    pub unsafe fn wr_complete(&mut self) -> io::Result<()> {
        // SAFETY: a batch is open, and `Qp::construct` checked the function pointer.
        match unsafe { call!(self.handle.raw, wr_complete) } {
            0 => Ok(()),
            code => Err(failure(code)),
        }
    }
}
