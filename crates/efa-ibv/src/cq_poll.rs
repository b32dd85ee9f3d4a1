//! Reading CQEs, from `ibv_start_poll` to `ibv_end_poll`.

use std::ffi::c_int;

use crate::Cq;
use crate::sys::{IBV_WC_RECV, IBV_WC_SUCCESS, IBV_WC_WITH_IMM, ibv_cq_ex, ibv_global_route};

/// What a successful CQE completes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Opcode {
    /// A WQE of the send queue: a send, a read or a write. EFA reports a read as `IBV_WC_SEND`.
    Send,
    /// A received packet.
    Recv,
    /// A peer's RDMA write with immediate data.
    RecvRdmaWithImm,
}

/// An open poll, which always has a current CQE.
///
/// Dropping it ends the poll. Only then is the last completed WQE's place in its queue free.
pub struct CqPoll<'a> {
    raw: *mut ibv_cq_ex,
    cq: &'a Cq,
}

macro_rules! fields {
    ($($name:ident = $function:ident;)*) => {$(
        #[doc = concat!("Returns `ibv_wc_", stringify!($function), "` of the current CQE.")]
        #[inline]
        pub fn $name(&self) -> u32 {
            // SAFETY: the poll is open, and `Cq::construct` checked the function pointer.
            unsafe { call!(self.raw, $function) }
        }
    )*};
}

impl<'a> CqPoll<'a> {
    /// Starts a poll, unless the queue is empty or [overrun](Cq::is_overrun).
    #[inline]
    pub fn construct(cq: &'a mut Cq) -> Option<Self> {
        // SAFETY: `Cq::construct` checked the function pointer. No other poll is open, since it
        // would borrow the queue.
        let code = unsafe { call!(cq.handle.raw, start_poll, &raw mut cq.poll_attr) };
        if code == libc::EOVERFLOW {
            cq.is_overrun = true;
            return None;
        }
        // After a failed start there is no poll to end, so `Self` must not be made and dropped.
        has_cqe(code).then(|| Self { raw: cq.handle.raw, cq })
    }

    /// Moves to the next CQE, or ends the poll.
    #[inline]
    pub fn next(self) -> Option<Self> {
        // SAFETY: the poll is open, and `Cq::construct` checked the function pointer.
        has_cqe(unsafe { call!(self.raw, next_poll) }).then_some(self)
    }

    /// Returns the `wr_id` of the current CQE.
    #[inline]
    pub fn wr_id(&self) -> u64 {
        // SAFETY: the queue is live, and only this poll changes the field.
        unsafe { (*self.raw).wr_id }
    }

    /// Returns the `ibv_wc_status` of the current CQE.
    #[inline]
    pub fn status(&self) -> u32 {
        // SAFETY: the queue is live, and only this poll changes the field.
        unsafe { (*self.raw).status }
    }

    /// Returns what the current CQE completes, or `None` for an error CQE, which has no opcode.
    #[inline]
    pub fn opcode(&self) -> Option<Opcode> {
        (self.status() == IBV_WC_SUCCESS).then(|| match self.raw_opcode() {
            ..IBV_WC_RECV => Opcode::Send,
            IBV_WC_RECV => Opcode::Recv,
            _ => Opcode::RecvRdmaWithImm,
        })
    }

    fields! {
        raw_opcode = read_opcode;
        vendor_err = read_vendor_err;
        byte_len = read_byte_len;
        imm_data = read_imm_data;
        wc_flags = read_wc_flags;
        src_qp = read_src_qp;
        slid = read_slid;
    }

    /// Returns the immediate data of a received packet, if it has any.
    #[inline]
    pub fn packet_immediate(&self) -> Option<u32> {
        (self.wc_flags() & IBV_WC_WITH_IMM != 0).then(|| self.imm_data())
    }

    /// Returns the sender's GID, if it has no address handle and the adapter reports GIDs.
    pub fn sgid(&self) -> Option<[u8; 16]> {
        let mut route = ibv_global_route::default();
        // SAFETY: the poll is open, `Cq::construct` checked the function pointer for `with_sgid`,
        // and `dgid` has the size and alignment of an `ibv_gid`.
        let is_read = self.cq.init.with_sgid
            && unsafe { call!(self.cq.efa, wc_read_sgid, &mut route.dgid) } == 0;
        is_read.then_some(route.dgid)
    }

    /// Returns whether the CQE consumed no posted receive, so that its `wr_id` means nothing.
    #[inline]
    pub fn is_unsolicited(&self) -> bool {
        // SAFETY: the poll is open, and `Cq::construct` checked the pointer for `with_unsolicited`.
        self.cq.init.with_unsolicited && unsafe { call!(self.cq.efa, wc_is_unsolicited) }
    }
}

impl Drop for CqPoll<'_> {
    #[inline]
    fn drop(&mut self) {
        // SAFETY: the poll is open, and `Cq::construct` checked the function pointer.
        unsafe { call!(self.raw, end_poll) }
    }
}

#[inline]
fn has_cqe(code: c_int) -> bool {
    #[cold]
    #[inline(never)]
    fn report(code: c_int) {
        tracing::warn!("cannot poll the adapter: {}", std::io::Error::from_raw_os_error(code));
    }
    if code == 0 {
        return true;
    }
    // An empty queue is common, but a poll that finds nothing has time to spare.
    std::hint::cold_path();
    if code != libc::ENOENT {
        report(code);
    }
    false
}
