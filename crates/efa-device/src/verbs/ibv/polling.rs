//! An open poll of a completion queue. It always stands on a completion.

use std::ffi::c_int;

use ibverbs_sys::{ibv_cq_ex, ibv_wc_flags, ibv_wc_opcode, ibv_wc_status};
use rustix::io::Errno;

use super::efadv::RawGid;
use super::{Cq, call};
use crate::{Fault, Gid};

const EMPTY: c_int = Errno::NOENT.raw_os_error();
const OVERRUN: c_int = Errno::OVERFLOW.raw_os_error();

/// What a successful completion is of.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    /// A send, a read or a write. EFA reports a read as a send.
    Request,
    Receive,
    /// A peer's write with an immediate.
    Written,
}

/// Dropping it ends the poll, and only then is the last request's place in its queue free.
pub struct Polling<'a> {
    raw: *mut ibv_cq_ex,
    cq: &'a Cq,
}

macro_rules! fields {
    ($($name:ident = $slot:ident;)*) => {$(
        #[inline(always)]
        pub fn $name(&self) -> u32 {
            // SAFETY: the poll is open, and the queue checked that it has the slot.
            unsafe { call!(self.raw, $slot) }
        }
    )*};
}

impl<'a> Polling<'a> {
    /// `code` is what `start_poll` returned. If that failed, there is no poll to end.
    #[inline(always)]
    pub(super) fn construct(cq: &'a mut Cq, code: c_int) -> Option<Self> {
        if code == OVERRUN {
            cq.is_overrun = true;
            return None;
        }
        is_completion(code).then(|| Self { raw: cq.raw.as_ptr(), cq })
    }

    /// Moves on to the next completion, or ends the poll.
    #[inline(always)]
    pub fn next(self) -> Option<Self> {
        // SAFETY: the poll is open, and the queue checked that it has the slot.
        is_completion(unsafe { call!(self.raw, next_poll) }).then_some(self)
    }

    #[inline(always)]
    pub fn id(&self) -> u64 {
        // SAFETY: the poll is open.
        unsafe { (*self.raw).wr_id }
    }

    #[inline(always)]
    fn status(&self) -> ibv_wc_status::Type {
        // SAFETY: the poll is open.
        unsafe { (*self.raw).status }
    }

    /// `None` for a failure, which has only an id and a fault.
    #[inline(always)]
    pub fn opcode(&self) -> Option<Opcode> {
        (self.status() == ibv_wc_status::IBV_WC_SUCCESS).then(|| match self.raw_opcode() {
            ..ibv_wc_opcode::IBV_WC_RECV => Opcode::Request,
            ibv_wc_opcode::IBV_WC_RECV => Opcode::Receive,
            _ => Opcode::Written,
        })
    }

    fields! {
        raw_opcode = read_opcode;
        vendor_err = read_vendor_err;
        byte_len = read_byte_len;
        immediate = read_imm_data;
        flags = read_wc_flags;
        src_qp = read_src_qp;
        slid = read_slid;
    }

    /// What came beside a packet.
    #[inline(always)]
    pub fn packet_immediate(&self) -> Option<u32> {
        (self.flags() & ibv_wc_flags::IBV_WC_WITH_IMM.0 != 0).then(|| self.immediate())
    }

    /// The adapter's own word for a failure, or else the nearest to what verbs calls it.
    pub fn fault(&self) -> Fault {
        match (self.vendor_err(), self.status()) {
            (0, ibv_wc_status::IBV_WC_WR_FLUSH_ERR) => Fault::FLUSHED,
            (0, ibv_wc_status::IBV_WC_LOC_LEN_ERR) => Fault::TOO_LONG,
            (0, ibv_wc_status::IBV_WC_LOC_PROT_ERR) => Fault::BAD_LOCAL_KEY,
            (0, _) => Fault::QP_INTERNAL,
            (code, _) => Fault(code),
        }
    }

    /// The sender's adapter, if it has no address handle and ours can tell.
    pub fn sgid(&self) -> Option<Gid> {
        let mut gid = RawGid::default();
        // SAFETY: the poll is open, and the queue checked that it has the slots it asked for.
        let is_read =
            self.cq.attr.with_sgid && unsafe { call!(self.cq.efa, wc_read_sgid, &mut gid) } == 0;
        is_read.then_some(gid.0)
    }

    /// Whether it used up no receive, so that its id means nothing.
    #[inline(always)]
    pub fn is_unsolicited(&self) -> bool {
        // SAFETY: the poll is open, and the queue checked that it has the slots it asked for.
        self.cq.attr.with_unsolicited && unsafe { call!(self.cq.efa, wc_is_unsolicited) }
    }
}

impl Drop for Polling<'_> {
    #[inline(always)]
    fn drop(&mut self) {
        // SAFETY: the poll is open, and the queue checked that it has the slot.
        unsafe { call!(self.raw, end_poll) }
    }
}

#[inline(always)]
fn is_completion(code: c_int) -> bool {
    #[cold]
    #[inline(never)]
    fn report(code: c_int) {
        tracing::warn!("cannot poll the adapter: {}", std::io::Error::from_raw_os_error(code));
    }
    if code == 0 {
        return true;
    }
    // A poll that finds nothing has time to spare.
    std::hint::cold_path();
    if code != EMPTY {
        report(code);
    }
    false
}
