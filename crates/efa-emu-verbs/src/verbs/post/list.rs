//! The calls that take a linked list: `ibv_post_send` and `ibv_post_recv`.

use std::ffi::c_int;

use efa_emu::capture::Op;

use super::{add, complete, padded, set_inline, set_sge_list, set_ud_addr, start};
use crate::memory::Span;
use crate::verbs::qp::Qp;
use crate::verbs::{array, code};
use crate::work::Receive;
use efa_ibv::sys::*;

/// Unlike a batch, a list is posted as far as its first mistake.
pub unsafe extern "C" fn post_send(
    qp: *mut ibv_qp_ex,
    mut next: *mut ibv_send_wr,
    bad: *mut *mut ibv_send_wr,
) -> c_int {
    // SAFETY: the program passes a valid list of work requests, and this thread has the batch.
    unsafe {
        while let Some(wr) = next.as_ref() {
            if let error @ 1.. = post_one(qp, wr) {
                bad.write(next);
                return error;
            }
            next = wr.next;
        }
    }
    0
}

unsafe fn post_one(qp: *mut ibv_qp_ex, wr: &ibv_send_wr) -> c_int {
    let imm = match wr.opcode {
        _ if wr.num_sge < 0 => return libc::EINVAL,
        IBV_WR_SEND => None,
        IBV_WR_SEND_WITH_IMM => Some(wr.imm_data),
        _ => return libc::EINVAL,
    };
    // SAFETY: the queue and the arguments are valid, and the calls are in the order that verbs requires.
    unsafe {
        start(qp);
        ((*qp).wr_id, (*qp).wr_flags) = (wr.wr_id, wr.send_flags);
        add(qp, Op::Send { imm }, 0, 0);
        set_ud_addr(qp, wr.ah, wr.remote_qpn, wr.remote_qkey);
        if wr.send_flags & IBV_SEND_INLINE == 0 {
            set_sge_list(qp, wr.num_sge as usize, wr.sg_list);
        } else {
            let sges = array(wr.sg_list, wr.num_sge as usize).iter();
            set_inline(qp, sges.map(|sge| Span::new(sge.addr as usize, sge.length as usize)));
        }
        complete(qp)
    }
}

pub unsafe extern "C" fn post_recv(
    qp: *mut ibv_qp_ex,
    mut next: *mut ibv_recv_wr,
    bad: *mut *mut ibv_recv_wr,
) -> c_int {
    // SAFETY: the QP is live, and the program passes a valid list of work requests.
    unsafe {
        let qp = &*qp.cast::<Qp>();
        let outcome = qp.process.enter().and_then(|mut nic| {
            while let Some(wr) = next.as_ref() {
                let sges = padded(wr.sg_list, wr.num_sge as usize, qp.attr.cap.max_recv_sge)?;
                nic.post(qp.id, Receive { wr_id: wr.wr_id, sges })?;
                next = wr.next;
            }
            Ok(())
        });
        code(outcome.inspect_err(|_| bad.write(next)))
    }
}
