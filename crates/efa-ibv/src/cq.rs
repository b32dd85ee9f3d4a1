//! An extended completion queue.

use std::os::fd::BorrowedFd;
use std::sync::Arc;
use std::{io, ptr};

use crate::handle::Handle;
use crate::library::{efa, verbs};
use crate::sys::*;
use crate::{CompChannel, Context, Region, inlen, status, unsupported};

/// How to create a completion queue.
#[derive(Clone, Copy, Debug)]
pub struct CqInit {
    /// The least number of CQEs that it holds.
    pub depth: u32,
    /// CQEs give the GID of a sender that has no address handle. EFA only.
    pub with_sgid: bool,
    /// CQEs say whether they consumed a posted receive. EFA only.
    pub with_unsolicited: bool,
}

/// An `ibv_cq_ex`. [`CqPoll`](crate::CqPoll) reads it.
#[derive(Debug)]
pub struct Cq {
    pub(crate) handle: Handle<ibv_cq_ex>,
    /// EFA's function table, which is valid if `init` asks for anything that only EFA has.
    pub(crate) efa: *mut efadv_cq,
    pub(crate) init: CqInit,
    /// The `ibv_poll_cq_attr`, whose only field is an empty mask.
    pub(crate) poll_attr: u32,
    /// A poll has found that the queue overflowed.
    pub is_overrun: bool,
    channel: Option<CompChannel>,
    _context: Arc<Context>,
}

// SAFETY: `efa` points into the queue that `handle` owns, which belongs to no thread.
unsafe impl Send for Cq {}
// SAFETY: only a poll follows `efa`, and a poll borrows the queue exclusively.
unsafe impl Sync for Cq {}

impl Cq {
    /// Creates a queue, without rdma-core's lock where that is optional.
    ///
    /// # Errors
    /// `ENOMEM` if the adapter has no more queues, `EOPNOTSUPP` if it or rdma-core lacks a feature.
    pub fn construct(
        context: &Arc<Context>,
        init: CqInit,
        channel: Option<CompChannel>,
    ) -> io::Result<Self> {
        let locked = ibv_cq_init_attr_ex {
            channel: channel.as_ref().map_or(ptr::null_mut(), |channel| channel.handle.raw),
            wc_flags: IBV_WC_EX_WITH_BYTE_LEN
                | IBV_WC_EX_WITH_IMM
                | IBV_WC_EX_WITH_SRC_QP
                | IBV_WC_EX_WITH_SLID,
            ..Default::default()
        };
        let (comp_mask, flags) = (IBV_CQ_INIT_ATTR_MASK_FLAGS, IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
        let efa_attr = (init.with_sgid || init.with_unsolicited).then(Default::default);
        let make = |attr| Self::make(context, init, attr, efa_attr);
        // Older releases of rdma-core reject `SINGLE_THREADED`.
        let mut cq =
            make(ibv_cq_init_attr_ex { comp_mask, flags, ..locked }).or_else(|_| make(locked))?;
        cq.channel = channel;
        if cq.has_poll_functions() { Ok(cq) } else { Err(unsupported()) }
    }

    /// Creates a queue whose ring the application polls directly (GDA). The ring is in `dmabuf`, or
    /// else in the driver's memory.
    ///
    /// # Safety
    /// The device may write `dmabuf` while the queue lives, and no `CqPoll` is opened on the queue.
    ///
    /// # Errors
    /// `ENOMEM` if the adapter has no more queues, `EOPNOTSUPP` if it or rdma-core lacks a feature.
    pub unsafe fn construct_with_gda(
        context: &Arc<Context>,
        init: CqInit,
        dmabuf: Option<Region>,
    ) -> io::Result<Self> {
        let attr = ibv_cq_init_attr_ex { wc_flags: IBV_WC_STANDARD_FLAGS, ..Default::default() };
        let mut efa = efadv_cq_init_attr::default();
        if let Some(Region { range, dmabuf: Some((fd, offset)) }) = dmabuf {
            efa.flags = EFADV_CQ_INIT_FLAGS_EXT_MEM_DMABUF;
            efa.buffer = ptr::with_exposed_provenance_mut(range.start);
            (efa.length, efa.offset, efa.fd) = (range.len() as u64, offset, fd);
        }
        Self::make(context, init, attr, Some(efa))
    }

    /// Creates the queue through libefa if there is an `efa_attr`, and else through libibverbs.
    fn make(
        context: &Arc<Context>,
        init: CqInit,
        mut attr: ibv_cq_init_attr_ex,
        efa_attr: Option<efadv_cq_init_attr>,
    ) -> io::Result<Self> {
        let (destroy, mut table) = (verbs()?.ibv_destroy_cq, ptr::null_mut());
        attr.cqe = init.depth;
        // SAFETY: the context is open, `extended` checks that `create_cq_ex` exists, and libefa
        // reads `inlen` bytes. The new queue has no other owner, and is EFA's if libefa made it.
        let handle = unsafe {
            if let Some(mut efa_attr) = efa_attr {
                let functions =
                    efa().map(|it| it.efadv_create_cq.zip(it.efadv_cq_from_ibv_cq_ex))?;
                let (create, table_of) = functions.ok_or_else(unsupported)?;
                efa_attr.wc_flags = u64::from(init.with_sgid) * EFADV_WC_EX_WITH_SGID
                    + u64::from(init.with_unsolicited) * EFADV_WC_EX_WITH_IS_UNSOLICITED;
                let raw = create(context.0.raw, &mut attr, &raw mut efa_attr, inlen(&efa_attr));
                Handle::construct(raw, destroy).inspect(|_| table = table_of(raw))?
            } else {
                let create = (*context.extended()?).create_cq_ex.ok_or_else(unsupported)?;
                Handle::construct(create(context.0.raw, &raw mut attr), destroy)?
            }
        };
        let (efa, _context) = (table, context.clone());
        Ok(Self { handle, efa, init, poll_attr: 0, is_overrun: false, channel: None, _context })
    }

    /// Checks each function pointer that a poll calls, so that polls need not.
    fn has_poll_functions(&self) -> bool {
        let (cq, efa) = (self.handle.raw, self.efa);
        // SAFETY: the queue is live, and an entry of `efa` is read only if its flag was requested.
        unsafe {
            [(*cq).read_opcode, (*cq).read_vendor_err, (*cq).read_byte_len, (*cq).read_imm_data]
                .iter()
                .chain(&[(*cq).read_src_qp, (*cq).read_slid, (*cq).read_wc_flags])
                .all(Option::is_some)
                && ((*cq).start_poll.is_some() && (*cq).next_poll.is_some())
                && (*cq).end_poll.is_some()
                && (!self.init.with_sgid || (*efa).wc_read_sgid.is_some())
                && (!self.init.with_unsolicited || (*efa).wc_is_unsolicited.is_some())
        }
    }

    /// Requests an event for the next CQE, and returns whether one will come. CQEs that are in the
    /// queue already may cause none.
    pub fn arm(&mut self) -> bool {
        let (Some(channel), cq) = (&self.channel, self.handle.raw) else { return false };
        channel.drain();
        // SAFETY: the queue is live, and keeps its context open.
        unsafe { (*(*cq).context).ops.req_notify_cq.is_some_and(|notify| notify(cq, 0) == 0) }
    }

    /// Returns the descriptor of the completion channel, if there is one.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.channel.as_ref().map(CompChannel::fd)
    }

    /// Returns the address and geometry of the ring.
    ///
    /// # Errors
    /// `EOPNOTSUPP` if libefa lacks `efadv_query_cq`, or reports attributes unknown to this crate.
    pub fn ring(&self) -> io::Result<efadv_cq_attr> {
        let query = efa()?.efadv_query_cq.ok_or_else(unsupported)?;
        let mut attr = efadv_cq_attr::default();
        // SAFETY: the queue is live, and libefa writes at most `inlen` bytes.
        status(unsafe { query(self.handle.raw, &raw mut attr, inlen(&attr)) })?;
        if attr.comp_mask == 0 { Ok(attr) } else { Err(unsupported()) }
    }
}
