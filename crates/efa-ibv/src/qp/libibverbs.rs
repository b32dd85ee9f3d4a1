//! Posting through libibverbs, where the rings are not ours to write.

use std::{io, mem, ptr};

use crate::cqe::RECV_WR_ID;
use crate::sys::{EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE, efadv_qp, ibv_recv_wr, ibv_sge};
use crate::{Dest, Hint, Operation, Payload, Qp, RecvWqe, Refused, failure, status, unsupported};

/// The batches of both queues.
#[derive(Debug, Default)]
pub struct Batches {
    /// EFA's function table, if it has `wr_set_processing_hints`.
    pub hints: Option<*mut efadv_qp>,
    /// The ids of the requests since `ibv_wr_start`.
    send_ids: Vec<u16>,
    /// The receives, whose pointers are set only for `ibv_post_recv`, and all their buffers.
    recvs: Vec<ibv_recv_wr>,
    sges: Vec<ibv_sge>,
}

impl Qp {
    /// Checks each function pointer that a send calls, so that sends need not.
    pub(super) fn has_post_functions(&self) -> bool {
        let qp = self.handle.raw;
        // SAFETY: the queue pair is live and extended, and every release has these fields.
        unsafe {
            ((*qp).wr_start.is_some() && (*qp).wr_complete.is_some())
                && ((*qp).wr_send.is_some() && (*qp).wr_send_imm.is_some())
                && ((*qp).wr_set_sge.is_some() && (*qp).wr_set_sge_list.is_some())
                && ((*qp).wr_set_inline_data.is_some() && (*qp).wr_set_ud_addr.is_some())
        }
    }

    /// # Safety
    /// As for [`send_add`](Self::send_add).
    #[inline(always)]
    pub(super) unsafe fn wr_add(
        &mut self,
        id: u16,
        operation: &Operation,
        payload: &Payload,
        to: &Dest,
    ) {
        const ENABLED: &str = "RDMA is posted only on a queue pair that was created for it";
        let (qp, (qpn, qkey)) = (self.handle.raw, to.qpn_and_qkey());
        self.batches.send_ids.push(id);
        // SAFETY: libibverbs has a batch exactly while there are ids, and `Qp::construct` checked
        // the pointers that `call!` uses. Each function has read its arguments when it returns.
        unsafe {
            if self.batches.send_ids.len() == 1 {
                call!(qp, wr_start);
            }
            (*qp).wr_id = id.into();
            match *operation {
                Operation::Send(None) => call!(qp, wr_send),
                Operation::Send(Some(data)) => call!(qp, wr_send_imm, data),
                Operation::Read(rkey, at) => (*qp).wr_rdma_read.expect(ENABLED)(qp, rkey, at),
                Operation::Write(rkey, at, immediate, hint) => {
                    match immediate {
                        None => (*qp).wr_rdma_write.expect(ENABLED)(qp, rkey, at),
                        Some(data) => (*qp).wr_rdma_write_imm.expect(ENABLED)(qp, rkey, at, data),
                    }
                    if let (Hint::HighPps, Some(efa)) = (hint, self.batches.hints) {
                        let hints = EFADV_WR_PROCESSING_HINT_BURST_PPS_SENSITIVE;
                        call!(efa, wr_set_processing_hints, hints);
                    }
                }
            }
            match *payload {
                Payload::Inline(at, len) => call!(qp, wr_set_inline_data, at, len as usize),
                Payload::One(sge) => call!(qp, wr_set_sge, sge.lkey, sge.addr, sge.length),
                Payload::Two(head, tail) => call!(qp, wr_set_sge_list, 2, [head, tail].as_ptr()),
            }
            call!(qp, wr_set_ud_addr, to.raw_ah, qpn, qkey);
        }
    }

    #[inline(never)]
    pub(super) fn wr_complete(&mut self) -> Result<(), Box<Refused>> {
        let ids = &mut self.batches.send_ids;
        // SAFETY: libibverbs has a batch, and `Qp::construct` checked the function pointer.
        let code = if ids.is_empty() { 0 } else { unsafe { call!(self.handle.raw, wr_complete) } };
        if code != 0 {
            return Err(Box::new(Refused { error: failure(code), ids: mem::take(ids) }));
        }
        ids.clear();
        Ok(())
    }

    #[inline(never)]
    pub(super) fn post_recv_add(&mut self, wqe: &RecvWqe) {
        let Batches { recvs, sges, .. } = &mut self.batches;
        sges.push(wqe.sge());
        if let Some(id) = wqe.id() {
            let wr_id = RECV_WR_ID | u64::from(id);
            recvs.push(ibv_recv_wr { wr_id, num_sge: 1, ..Default::default() });
        } else if let Some(recv) = recvs.last_mut() {
            recv.num_sge += 1;
        }
    }

    #[inline(never)]
    pub(super) fn post_recv(&mut self) -> io::Result<()> {
        let (qp, Batches { recvs, sges, .. }) = (self.handle.raw, &mut self.batches);
        let (first, count, mut sge) = (recvs.as_mut_ptr(), recvs.len(), sges.as_ptr());
        let mut bad_wr = first;
        // SAFETY: the chain lies within the two vectors, and the verb has read it when it returns.
        // On an error `bad_wr` is one of the chain's requests.
        let (code, posted) = unsafe {
            let post = (*(*qp).qp_base.context).ops.post_recv.ok_or_else(unsupported)?;
            for index in 0..count {
                let recv = first.add(index);
                (*recv).next = if index + 1 < count { recv.add(1) } else { ptr::null_mut() };
                (*recv).sg_list = sge;
                sge = sge.add((*recv).num_sge as usize);
            }
            match post(qp, first, &mut bad_wr) {
                0 => (0, count),
                code => (code, bad_wr.offset_from_unsigned(first)),
            }
        };
        sges.drain(..recvs.drain(..posted).map(|recv| recv.num_sge as usize).sum::<usize>());
        self.recv_pending = sges.len() as u32;
        status(code)
    }
}
