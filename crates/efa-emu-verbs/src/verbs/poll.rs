//! Polling a completion queue, and reading what was found.

use std::ffi::c_int;

use efa_device::Gid;
use rustix::io::Errno;

use super::code;
use super::cq::Cq;
use crate::Result;
use crate::work::{Completion, NO_AH, Slot};
use efa_ibv::sys::*;

/// After this many empty polls, a peer that shares the core gets a turn. Any sooner, and a busy
/// machine would take the core away between two messages.
const YIELD_AFTER: u32 = 8192;

#[derive(Default)]
pub struct Polling {
    current: Completion,
    /// Whether `current` still holds its slot.
    is_holding: bool,
    misses: u32,
}

/// As in rdma-core, what was not asked for cannot be read.
pub fn table(flags: u64) -> ibv_cq_ex {
    let has = |flag| flags & flag != 0;
    ibv_cq_ex {
        start_poll: Some(start_poll),
        next_poll: Some(next_poll),
        end_poll: Some(end_poll),
        read_opcode: Some(opcode),
        read_vendor_err: Some(vendor_err),
        read_wc_flags: Some(wc_flags),
        read_byte_len: has(IBV_WC_EX_WITH_BYTE_LEN).then_some(byte_len),
        read_imm_data: has(IBV_WC_EX_WITH_IMM).then_some(imm_data),
        read_qp_num: has(IBV_WC_EX_WITH_QP_NUM).then_some(qp_num),
        read_src_qp: has(IBV_WC_EX_WITH_SRC_QP).then_some(src_qp),
        read_slid: has(IBV_WC_EX_WITH_SLID).then_some(slid),
        read_sl: has(IBV_WC_EX_WITH_SL).then_some(zero),
        read_dlid_path_bits: has(IBV_WC_EX_WITH_DLID_PATH_BITS).then_some(zero),
        ..Default::default()
    }
}

pub fn efa_table(flags: u64) -> efadv_cq {
    efadv_cq {
        comp_mask: 0,
        wc_read_sgid: (flags & EFADV_WC_EX_WITH_SGID != 0).then_some(sgid),
        wc_is_unsolicited: (flags & EFADV_WC_EX_WITH_IS_UNSOLICITED != 0).then_some(is_unsolicited),
    }
}

/// Frees the slot of the current completion and moves to the next. The caller has the session.
unsafe fn advance(cq: &Cq, is_first: bool) -> Result<()> {
    // SAFETY: the session makes it this thread's.
    let polling = unsafe { &mut *cq.polling.state() };
    let mut nic = cq.process.enter()?;
    if std::mem::take(&mut polling.is_holding) {
        nic.polled(&polling.current);
    }
    polling.current = nic.poll(cq.index, is_first)?;
    (polling.is_holding, polling.misses) = (true, 0);
    // SAFETY: this thread holds the queue's session, so no other uses the fields written.
    unsafe {
        (*cq.raw.get()).wr_id = polling.current.wr_id;
        (*cq.raw.get()).status = polling.current.fault.map_or(0, |fault| fault.status());
    }
    Ok(())
}

unsafe extern "C" fn start_poll(cq: *mut ibv_cq_ex, comp_mask: *const u32) -> c_int {
    // SAFETY: the program passes a live CQ of this library, and valid arguments.
    let (cq, comp_mask) = unsafe { (Cq::of(cq), comp_mask.as_ref()) };
    if comp_mask.is_some_and(|&mask| mask != 0) {
        return libc::EINVAL;
    }
    cq.polling.begin();
    // SAFETY: this thread has the session.
    let (outcome, misses) = unsafe { (advance(cq, true), &mut (*cq.polling.state()).misses) };
    if outcome.is_err() {
        *misses = (*misses + 1) % YIELD_AFTER;
        let is_patient = *misses != 0;
        cq.polling.end();
        if !is_patient {
            std::thread::yield_now();
        }
    }
    code(outcome)
}

unsafe extern "C" fn next_poll(cq: *mut ibv_cq_ex) -> c_int {
    // SAFETY: the CQ is live, and this thread's `ibv_start_poll` on it has succeeded.
    code(unsafe { advance(Cq::of(cq), false) })
}

unsafe extern "C" fn end_poll(cq: *mut ibv_cq_ex) {
    // SAFETY: the CQ is live, and this thread's `ibv_start_poll` on it has succeeded.
    let (cq, polling) = unsafe { (Cq::of(cq), &mut *Cq::of(cq).polling.state()) };
    if std::mem::take(&mut polling.is_holding) {
        cq.process.nic().polled(&polling.current);
    }
    cq.polling.end();
}

pub unsafe extern "C" fn poll_cq(cq: *mut ibv_cq_ex, most: c_int, entries: *mut ibv_wc) -> c_int {
    let (mut count, mut error) = (0, 0);
    // SAFETY: the queue and the arguments are valid, and the calls are in the order that verbs requires.
    unsafe {
        while count < most && error == 0 {
            error = if count == 0 { start_poll(cq, std::ptr::null()) } else { next_poll(cq) };
            if error == 0 {
                entries.add(count as usize).write(entry(cq));
                count += 1;
            }
        }
        if count > 0 {
            end_poll(cq);
        }
    }
    if count > 0 || error == Errno::NOENT.raw_os_error() { count } else { -error }
}

unsafe fn entry(cq: *mut ibv_cq_ex) -> ibv_wc {
    // SAFETY: this thread holds the queue's session, so no other uses its state.
    unsafe {
        ibv_wc {
            wr_id: (*cq).wr_id,
            status: (*cq).status,
            opcode: opcode(cq),
            vendor_err: vendor_err(cq),
            byte_len: byte_len(cq),
            imm_data: imm_data(cq),
            qp_num: qp_num(cq),
            src_qp: src_qp(cq),
            wc_flags: wc_flags(cq),
            slid: current(cq).slid,
            ..Default::default()
        }
    }
}

unsafe fn current<'a>(cq: *mut ibv_cq_ex) -> &'a Completion {
    // SAFETY: this thread holds the queue's session, so no other uses its state.
    unsafe { &(*Cq::of(cq).polling.state()).current }
}

macro_rules! readers {
    ($($name:ident($completion:ident) $value:expr;)*) => {$(
        unsafe extern "C" fn $name(cq: *mut ibv_cq_ex) -> u32 {
            // SAFETY: the CQ is live, and this thread's `ibv_start_poll` on it has succeeded.
            let $completion = unsafe { current(cq) };
            $value
        }
    )*};
}

readers! {
    opcode(it) match (it.slot, it.is_write) {
        // A read, too.
        (Slot::Send, false) => IBV_WC_SEND,
        (Slot::Send, true) => IBV_WC_RDMA_WRITE,
        (_, false) => IBV_WC_RECV,
        (_, true) => IBV_WC_RECV_RDMA_WITH_IMM,
    };
    vendor_err(it) it.fault.map_or(0, |fault| fault as u32);
    wc_flags(it) it.imm.map_or(0, |_| IBV_WC_WITH_IMM);
    byte_len(it) it.len;
    imm_data(it) it.imm.unwrap_or(0);
    qp_num(it) it.qpn.into();
    src_qp(it) it.src_qp.into();
    slid(it) it.slid.into();
}

extern "C" fn zero(_: *mut ibv_cq_ex) -> u8 {
    0
}

unsafe extern "C" fn sgid(cq: *mut efadv_cq, gid: *mut Gid) -> c_int {
    // SAFETY: the CQ is live, and this thread's `ibv_start_poll` on it has succeeded.
    let completion = unsafe { current(Cq::around(cq)) };
    if completion.slid != NO_AH {
        return -libc::ENOENT;
    }
    // SAFETY: the pointers written are the program's output arguments, which are valid.
    unsafe { gid.write(completion.from.gid()) };
    0
}

unsafe extern "C" fn is_unsolicited(cq: *mut efadv_cq) -> bool {
    // SAFETY: the CQ is live, and this thread's `ibv_start_poll` on it has succeeded.
    unsafe { current(Cq::around(cq)) }.slot == Slot::None
}
