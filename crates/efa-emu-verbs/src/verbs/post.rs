//! Posting work. Requests gather in a batch, of which the device sees nothing until `wr_complete`.

mod list;

use std::ffi::c_int;

use efa_emu::capture::Op;
use rustix::io::Errno;

pub use self::list::{post_recv, post_send};
use super::qp::Qp;
use super::{array, code, ensure};
use crate::memory::Span;
use crate::work::{Payload, Request};
use crate::{Result, limits};
use efa_ibv::sys::*;

#[derive(Default)]
pub struct Batch {
    requests: Vec<Request>,
    /// The first mistake, for which the whole batch is dropped.
    error: Option<Errno>,
}

/// As in rdma-core, an operation that was not asked for has no function.
pub fn table(ops: u64) -> ibv_qp_ex {
    let has = |op| ops & op != 0;
    ibv_qp_ex {
        wr_send: has(IBV_QP_EX_WITH_SEND).then_some(send),
        wr_send_imm: has(IBV_QP_EX_WITH_SEND_WITH_IMM).then_some(send_imm),
        wr_rdma_read: has(IBV_QP_EX_WITH_RDMA_READ).then_some(read),
        wr_rdma_write: has(IBV_QP_EX_WITH_RDMA_WRITE).then_some(write),
        wr_rdma_write_imm: has(IBV_QP_EX_WITH_RDMA_WRITE_WITH_IMM).then_some(write_imm),
        wr_set_ud_addr: Some(set_ud_addr),
        wr_set_inline_data: Some(set_inline_data),
        wr_set_inline_data_list: Some(set_inline_data_list),
        wr_set_sge: Some(set_sge),
        wr_set_sge_list: Some(set_sge_list),
        wr_start: Some(start),
        wr_complete: Some(complete),
        wr_abort: Some(abort),
        ..Default::default()
    }
}

/// Changes the batch. The caller has begun the session, as it has in all that follows `start`.
unsafe fn edit(qp: *mut ibv_qp_ex, change: impl FnOnce(&Qp, &mut Vec<Request>) -> Result<()>) {
    // SAFETY: the QP is live, and the session makes the batch this thread's.
    let (qp, batch) = unsafe { (&*qp.cast::<Qp>(), &mut *(*qp.cast::<Qp>()).batch.state()) };
    if batch.error.is_none() {
        batch.error = change(qp, &mut batch.requests).err();
    }
}

unsafe fn edit_last(
    qp: *mut ibv_qp_ex,
    change: impl FnOnce(&ibv_qp_cap, &mut Request) -> Result<()>,
) {
    // SAFETY: this thread holds the queue's session, so no other uses its state.
    unsafe {
        edit(qp, |qp, requests| change(&qp.attr.cap, requests.last_mut().ok_or(Errno::INVAL)?))
    }
}

unsafe fn add(qp: *mut ibv_qp_ex, op: Op, rkey: u32, remote: u64) {
    // SAFETY: this thread holds the queue's session, so no other uses its state.
    let (wr_id, flags) = unsafe { ((*qp).wr_id, (*qp).wr_flags) };
    let push = |qp: &Qp, requests: &mut Vec<Request>| {
        let is_signalled = flags & IBV_SEND_SIGNALED != 0 || qp.attr.sq_sig_all != 0;
        ensure(is_signalled && flags & !(IBV_SEND_SIGNALED | IBV_SEND_INLINE) == 0, Errno::INVAL)?;
        requests.push(Request::new(wr_id, op, rkey, remote));
        Ok(())
    };
    // SAFETY: this thread holds the queue's session, so no other uses the fields written.
    unsafe { edit(qp, push) }
}

macro_rules! operations {
    ($($name:ident($($argument:ident: $type:ty),*) => ($op:expr, $rkey:expr, $remote:expr);)*) => {$(
        unsafe extern "C" fn $name(qp: *mut ibv_qp_ex, $($argument: $type),*) {
            // SAFETY: this thread called `ibv_wr_start` on the live QP, and the arguments are valid.
            unsafe { add(qp, $op, $rkey, $remote) }
        }
    )*};
}

operations! {
    send() => (Op::Send { imm: None }, 0, 0);
    send_imm(imm: u32) => (Op::Send { imm: Some(imm) }, 0, 0);
    read(rkey: u32, remote: u64) => (Op::Read, rkey, remote);
    write(rkey: u32, remote: u64) => (Op::Write { imm: None }, rkey, remote);
    write_imm(rkey: u32, remote: u64, imm: u32) => (Op::Write { imm: Some(imm) }, rkey, remote);
}

unsafe extern "C" fn set_ud_addr(qp: *mut ibv_qp_ex, ah: *mut ibv_ah, qpn: u32, qkey: u32) {
    // SAFETY: this thread called `ibv_wr_start` on the live QP, and the arguments are valid.
    unsafe {
        edit_last(qp, |_, request| {
            let ahn = ah.as_ref().ok_or(Errno::INVAL)?.handle as u16;
            (request.ahn, request.qpn, request.qkey) = (ahn, qpn as u16, qkey);
            Ok(())
        })
    }
}

unsafe extern "C" fn set_sge_list(qp: *mut ibv_qp_ex, count: usize, sges: *const ibv_sge) {
    // SAFETY: this thread called `ibv_wr_start` on the live QP, and the arguments are valid.
    unsafe {
        edit_last(qp, |cap, request| {
            let most = if let Op::Send { .. } = request.op { cap.max_send_sge } else { 1 };
            request.payload = Payload::Sges(padded(sges, count, most)?);
            Ok(())
        })
    }
}

unsafe extern "C" fn set_sge(qp: *mut ibv_qp_ex, lkey: u32, addr: u64, length: u32) {
    // SAFETY: this thread called `ibv_wr_start` on the live QP, and the arguments are valid.
    unsafe { set_sge_list(qp, 1, &ibv_sge { addr, length, lkey }) }
}

unsafe extern "C" fn set_inline_data_list(
    qp: *mut ibv_qp_ex,
    count: usize,
    parts: *const ibv_data_buf,
) {
    // SAFETY: this thread called `ibv_wr_start` on the live QP, and the arguments are valid.
    unsafe {
        set_inline(
            qp,
            array(parts, count).iter().map(|part| Span::new(part.addr as usize, part.length)),
        )
    }
}

unsafe extern "C" fn set_inline_data(qp: *mut ibv_qp_ex, addr: *const u8, length: usize) {
    // SAFETY: this thread called `ibv_wr_start` on the live QP, and the arguments are valid.
    unsafe { set_inline_data_list(qp, 1, &ibv_data_buf { addr, length }) }
}

unsafe fn set_inline(qp: *mut ibv_qp_ex, parts: impl Iterator<Item = Span>) {
    let gather = |cap: &ibv_qp_cap, request: &mut Request| {
        let (mut bytes, mut len) = ([0; limits::INLINE], 0);
        for part in parts {
            ensure(part.len() <= cap.max_inline_data as usize - len, Errno::INVAL)?;
            len += part.read(&mut bytes[len..]);
        }
        request.payload = Payload::Inline(bytes, len as u8);
        Ok(())
    };
    // SAFETY: this thread holds the queue's session, so no other uses its state.
    unsafe { edit_last(qp, gather) }
}

/// The `count` SGEs at `first`, and then empty ones.
unsafe fn padded<const N: usize>(
    first: *const ibv_sge,
    count: usize,
    most: u32,
) -> Result<[ibv_sge; N]> {
    ensure(count <= most as usize, Errno::INVAL)?;
    // SAFETY: the program passes an array of `count` elements.
    let sges = unsafe { array(first, count) };
    Ok(std::array::from_fn(|at| sges.get(at).copied().unwrap_or_default()))
}

unsafe extern "C" fn start(qp: *mut ibv_qp_ex) {
    // SAFETY: the program passes a live QP of this library.
    unsafe { &*qp.cast::<Qp>() }.batch.begin();
}

/// Rings the doorbell unless there was a mistake, and empties the batch.
unsafe fn ring(qp: *mut ibv_qp_ex) -> Result<()> {
    // SAFETY: this thread holds the queue's session, so no other uses its state.
    unsafe {
        edit(qp, |qp, requests| qp.process.enter()?.ring(qp.id, requests));
        clear(qp)
    }
}

unsafe fn clear(qp: *mut ibv_qp_ex) -> Result<()> {
    // SAFETY: this thread holds the queue's session, so no other uses its state.
    let batch = unsafe { &mut *(*qp.cast::<Qp>()).batch.state() };
    batch.requests.clear();
    batch.error.take().map_or(Ok(()), Err)
}

unsafe extern "C" fn complete(qp: *mut ibv_qp_ex) -> c_int {
    // SAFETY: the QP is live, and this thread called `ibv_wr_start` on it.
    let (outcome, qp) = unsafe { (ring(qp), &*qp.cast::<Qp>()) };
    qp.batch.end();
    code(outcome)
}

unsafe extern "C" fn abort(qp: *mut ibv_qp_ex) {
    // SAFETY: the QP is live, and this thread called `ibv_wr_start` on it.
    let (_, qp) = unsafe { (clear(qp), &*qp.cast::<Qp>()) };
    qp.batch.end();
}
