//! Polling through libibverbs, where the ring is not ours to read. A batch of CQEs is copied into a
//! private ring in the adapter's format, so that the rest of a poll is the same on both paths.
//!
//! The direct path copies a ring in a dmabuf too, so that only such a ring pays for its barrier.

use std::ffi::c_int;

use crate::Cq;
use crate::cq_ring::CqRing;
use crate::cqe::{self, Entry, NO_AHN, RECV_WR_ID};
use crate::sys::*;

const BATCH: usize = 32;

#[derive(Debug)]
pub struct Copies {
    /// The entry after the last copy has the wrong phase, so this ring never wraps.
    entries: Vec<Entry>,
    is_efa: bool,
    /// Follows libefa through the adapter's ring, only to notice an overrun.
    follower: Option<CqRing>,
    /// The CQEs come from `follower` itself, which is in a dmabuf, and not from libibverbs.
    is_from_dmabuf: bool,
}

impl Copies {
    pub fn new(is_efa: bool, follower: Option<CqRing>) -> Self {
        Self { entries: Vec::with_capacity(BATCH + 1), is_efa, follower, is_from_dmabuf: false }
    }

    pub fn from_dmabuf(ring: CqRing) -> Self {
        Self { is_from_dmabuf: true, ..Self::new(true, Some(ring)) }
    }
}

impl Cq {
    /// Checks each function pointer that a poll calls, so that polls need not.
    pub(super) fn has_poll_functions(&self) -> bool {
        let (cq, efa) = (self.handle.raw, self.efa);
        // SAFETY: the queue is live, and an entry of `efa` is read only if its flag was requested.
        unsafe {
            [(*cq).read_opcode, (*cq).read_vendor_err, (*cq).read_byte_len, (*cq).read_imm_data]
                .iter()
                .chain(&[
                    (*cq).read_src_qp,
                    (*cq).read_slid,
                    (*cq).read_wc_flags,
                    (*cq).read_qp_num,
                ])
                .all(Option::is_some)
                && ((*cq).start_poll.is_some() && (*cq).next_poll.is_some())
                && (*cq).end_poll.is_some()
                && (!self.init.with_sgid || (*efa).wc_read_sgid.is_some())
                && (!self.init.with_unsolicited || (*efa).wc_is_unsolicited.is_some())
        }
    }

    /// Replaces the used-up private ring, and returns whether the adapter's ring was overrun.
    #[inline(always)]
    pub(super) fn copy_cqes(&mut self) -> bool {
        let (cq, efa, init, poll_attr) = (self.handle.raw, self.efa, self.init, 0);
        let Some(Copies { entries, is_efa, follower, is_from_dmabuf }) = self.copies.as_deref_mut()
        else {
            return false;
        };
        if *is_from_dmabuf && let Some(ring) = follower {
            entries.clear();
            let is_overrun = ring.copy_from_dmabuf(BATCH, entries);
            entries.push([0; 4]);
            // SAFETY: the entries stay as they are until this replaces the ring again.
            self.ring = unsafe { CqRing::over(entries.as_ptr(), entries.len()) };
            return is_overrun;
        }
        let mut consumed = |code: c_int| {
            // libefa consumes a CQE of a destroyed queue pair, and reports `EINVAL` for it.
            let is_consumed = code == 0 || code == libc::EINVAL && *is_efa;
            follower.iter_mut().filter(|_| is_consumed).for_each(CqRing::skip);
            if !is_consumed && code != libc::ENOENT {
                report(code);
            }
            is_consumed.then_some(code == 0)
        };
        // SAFETY: `Cq::construct` checked the function pointers. A poll is ended if it has started.
        // The old ring has no more CQEs, and none borrows it, so its entries can be replaced.
        unsafe {
            let mut start = || consumed(call!(cq, start_poll, &raw const poll_attr));
            if (0..=init.depth).map_while(|_| start()).any(|is_valid| is_valid) {
                entries.clear();
                entries.push(encode(cq, efa, init, *is_efa));
                // Older soft-RoCE unlocks twice when a poll goes past the last CQE.
                while *is_efa
                    && entries.len() < BATCH
                    && consumed(call!(cq, next_poll)) == Some(true)
                {
                    entries.push(encode(cq, efa, init, true));
                }
                call!(cq, end_poll);
                entries.push([0; 4]);
                self.ring = CqRing::over(entries.as_ptr(), entries.len());
            }
        }
        follower.as_mut().is_some_and(CqRing::end_poll)
    }
}

#[cold]
#[inline(never)]
fn report(code: c_int) {
    tracing::warn!("cannot poll the adapter: {}", std::io::Error::from_raw_os_error(code));
}

/// Returns the current CQE in the adapter's format.
///
/// # Safety
/// A poll is open, and [`Cq::has_poll_functions`] is true.
#[inline(always)]
unsafe fn encode(
    cq: *mut ibv_cq_ex,
    efa: *mut efadv_cq,
    init: crate::CqInit,
    is_efa: bool,
) -> Entry {
    // SAFETY: the caller has checked the pointers, and `dgid` is laid out as an `ibv_gid`.
    unsafe {
        let (wr_id, qpn) = ((*cq).wr_id, call!(cq, read_qp_num) as u16);
        let word = |flags: u32, len: u32| {
            let head = u32::from(wr_id as u16) | cqe::PHASE | flags;
            u64::from(head) | u64::from(qpn) << 32 | u64::from(len) << 48
        };
        let queue = if wr_id & RECV_WR_ID != 0 {
            cqe::RECV_QUEUE
        } else if init.with_unsolicited && call!(efa, wc_is_unsolicited) {
            cqe::RECV_QUEUE | cqe::UNSOLICITED
        } else {
            cqe::SEND_QUEUE
        };
        if (*cq).status != IBV_WC_SUCCESS {
            let vendor_err = if is_efa { call!(cq, read_vendor_err) as u8 } else { 0 };
            return [
                word(queue | u32::from(efa_status(vendor_err, (*cq).status)) << 16, 0),
                0,
                0,
                0,
            ];
        } else if queue == cqe::SEND_QUEUE {
            return [word(queue, 0), 0, 0, 0];
        }
        let (len, src_qp) = (call!(cq, read_byte_len), call!(cq, read_src_qp) as u16);
        let ahn = if is_efa { call!(cq, read_slid) as u16 } else { NO_AHN };
        let has_imm = call!(cq, read_wc_flags) & IBV_WC_WITH_IMM != 0;
        let immediate = if has_imm { u32::from_be(call!(cq, read_imm_data)) } else { 0 };
        let sender = u64::from(ahn) | u64::from(src_qp) << 16 | u64::from(immediate) << 32;
        let flags = queue | if has_imm { cqe::HAS_IMM } else { 0 };
        if has_imm && call!(cq, read_opcode) == IBV_WC_RECV_RDMA_WITH_IMM {
            return [word(flags | cqe::RDMA_WRITE, len), sender, (len >> 16).into(), 0];
        }
        let mut route = ibv_global_route::default();
        if ahn == NO_AHN && init.with_sgid {
            call!(efa, wc_read_sgid, &mut route.dgid);
        }
        let gid = u128::from_le_bytes(route.dgid);
        [word(flags, len), sender, gid as u64, (gid >> 64) as u64]
    }
}

/// Returns `vendor_err`, or without one the status of EFA that is nearest to an `ibv_wc_status`.
fn efa_status(vendor_err: u8, status: u32) -> u8 {
    const FLUSHED: u8 = 1;
    const QP_INTERNAL_ERROR: u8 = 2;
    const INVALID_LKEY: u8 = 5;
    const BAD_LENGTH: u8 = 6;
    match (vendor_err, status) {
        (0, IBV_WC_WR_FLUSH_ERR) => FLUSHED,
        (0, IBV_WC_LOC_LEN_ERR) => BAD_LENGTH,
        (0, IBV_WC_LOC_PROT_ERR) => INVALID_LKEY,
        (0, _) => QP_INTERNAL_ERROR,
        (code, _) => code,
    }
}
