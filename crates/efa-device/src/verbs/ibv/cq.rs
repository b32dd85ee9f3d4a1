//! An extended completion queue, for one thread at a time.

use std::io;
use std::ptr::{self, NonNull};
use std::sync::Arc;

use efa_os::wait::WaitHandle;
use ibverbs_sys::{self as sys, ibv_cq, ibv_cq_ex, ibv_cq_init_attr_ex, ibv_poll_cq_attr};

use super::efadv::{self, CqInitAttr, CqOps, inlen, libefa};
use super::{Channel, Context, Owner, Polling, call, created, destroy, status, unsupported};

/// `IBV_WC_EX_WITH_{BYTE_LEN, IMM, SRC_QP, SLID}`.
const WC_FLAGS: u64 = 1 | 2 | 8 | 16;
const INIT_ATTR_MASK_FLAGS: u32 = 1;
const SINGLE_THREADED: u32 = 1;

#[derive(Clone, Copy, Debug)]
pub struct CqAttr {
    pub depth: u32,
    /// Completions name a sender that has no address handle. Only on EFA.
    pub with_sgid: bool,
    /// Completions say whether they used up a receive. Only on EFA.
    pub with_unsolicited: bool,
}

impl CqAttr {
    pub(super) fn efa_flags(&self) -> u64 {
        let sgid = if self.with_sgid { efadv::WC_EX_WITH_SGID } else { 0 };
        sgid | if self.with_unsolicited { efadv::WC_EX_WITH_IS_UNSOLICITED } else { 0 }
    }
}

#[derive(Debug)]
pub struct Cq {
    pub(super) raw: NonNull<ibv_cq_ex>,
    owner: Owner,
    /// Valid if `attr` asks for anything that only EFA has.
    pub(super) efa: *mut CqOps,
    pub(super) attr: CqAttr,
    poll_attr: ibv_poll_cq_attr,
    pub(super) is_overrun: bool,
    channel: Option<Channel>,
    _context: Arc<Context>,
}

// SAFETY: it belongs to no thread, and is not `Sync`.
unsafe impl Send for Cq {}

impl Cq {
    pub fn construct(
        context: &Arc<Context>,
        attr: CqAttr,
        channel: Option<Channel>,
    ) -> io::Result<Self> {
        let locked = ibv_cq_init_attr_ex {
            cqe: attr.depth,
            channel: channel.as_ref().map_or(ptr::null_mut(), Channel::raw),
            wc_flags: WC_FLAGS,
            ..Default::default()
        };
        let unlocked = ibv_cq_init_attr_ex {
            comp_mask: INIT_ATTR_MASK_FLAGS,
            flags: SINGLE_THREADED,
            ..locked
        };
        // Older releases of rdma-core insist on their lock.
        let (raw, efa) = make(context, unlocked, attr).or_else(|_| make(context, locked, attr))?;
        let poll_attr = ibv_poll_cq_attr::default();
        let cq = Self {
            raw,
            owner: Owner::default(),
            efa,
            attr,
            poll_attr,
            is_overrun: false,
            channel,
            _context: context.clone(),
        };
        if cq.has_its_slots() { Ok(cq) } else { Err(unsupported()) }
    }

    /// What lets all later calls go unchecked.
    fn has_its_slots(&self) -> bool {
        let (cq, efa) = (self.raw.as_ptr(), self.efa);
        // SAFETY: the queue is ours, and a slot of `efa` is read only if it was asked for.
        unsafe {
            [(*cq).read_vendor_err, (*cq).read_byte_len, (*cq).read_imm_data]
                .iter()
                .chain(&[(*cq).read_src_qp, (*cq).read_slid])
                .all(Option::is_some)
                && ((*cq).start_poll.is_some() && (*cq).next_poll.is_some())
                && ((*cq).end_poll.is_some() && (*cq).read_opcode.is_some())
                && (*cq).read_wc_flags.is_some()
                && (!self.attr.with_sgid || (*efa).wc_read_sgid.is_some())
                && (!self.attr.with_unsolicited || (*efa).wc_is_unsolicited.is_some())
        }
    }

    pub(super) fn plain(&self) -> *mut ibv_cq {
        self.raw.as_ptr().cast()
    }

    /// The first completion, if there is one.
    #[inline(always)]
    pub fn poll(&mut self) -> Option<Polling<'_>> {
        // SAFETY: the slot was checked, and no other poll is open, since that would borrow `self`.
        let code = unsafe { call!(self.raw.as_ptr(), start_poll, &raw mut self.poll_attr) };
        Polling::construct(self, code)
    }

    #[inline(always)]
    pub fn is_overrun(&self) -> bool {
        self.is_overrun
    }

    /// Asks for a wake-up at the next completion. Those that are there already may cause none.
    pub fn arm(&mut self) -> bool {
        let Some(channel) = &self.channel else { return false };
        channel.clear();
        // SAFETY: the queue is ours, and keeps its context.
        unsafe {
            let notify = (*(*self.plain()).context).ops.req_notify_cq;
            notify.is_some_and(|notify| status(notify(self.plain(), 0)).is_ok())
        }
    }

    pub fn wait_handle(&self) -> Option<WaitHandle<'_>> {
        self.channel.as_ref().map(Channel::fd)
    }
}

impl Drop for Cq {
    fn drop(&mut self) {
        // SAFETY: it is ours. While a queue pair uses it, the call fails and frees nothing.
        destroy("a completion queue", self.owner, || unsafe { sys::ibv_destroy_cq(self.plain()) });
    }
}

fn make(
    context: &Context,
    mut init: ibv_cq_init_attr_ex,
    attr: CqAttr,
) -> io::Result<(NonNull<ibv_cq_ex>, *mut CqOps)> {
    let wc_flags = attr.efa_flags();
    if wc_flags == 0 {
        let create = context.extension()?.create_cq_ex.ok_or_else(unsupported)?;
        // SAFETY: both pointers are valid.
        return Ok((created(unsafe { create(context.raw(), &mut init) })?, ptr::null_mut()));
    }
    let libefa = libefa()?;
    let (create, ops) = libefa.create_cq.zip(libefa.cq_from_ibv_cq_ex).ok_or_else(unsupported)?;
    let mut efa = CqInitAttr { comp_mask: 0, wc_flags };
    // SAFETY: the pointers are valid, the size is right, and what `create` returns is EFA's.
    unsafe {
        let raw = created(create(context.raw(), &mut init, &raw mut efa, inlen(&efa)))?;
        Ok((raw, ops(raw.as_ptr())))
    }
}
