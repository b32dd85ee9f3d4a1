//! An extended completion queue.

mod libibverbs;
mod poll;

use std::os::fd::BorrowedFd;
use std::sync::{Arc, Once};
use std::{io, ptr};

use self::libibverbs::Copies;
use crate::cq_ring::CqRing;
use crate::handle::Handle;
use crate::library::{efa, verbs};
use crate::sys::*;
use crate::{CompChannel, Context, DataPath, Region, inlen, status, unsupported};

/// How to create a completion queue.
#[derive(Clone, Copy, Debug)]
pub struct CqInit {
    /// The least number of CQEs that it holds.
    pub depth: u32,
    /// CQEs give the GID of a sender that has no address handle. EFA only.
    pub with_sgid: bool,
    /// CQEs say whether they consumed a posted receive. EFA only.
    pub with_unsolicited: bool,
    /// The queue and its queue pairs use the [direct](DataPath::Direct) data path, if they can.
    pub is_direct: bool,
}

/// An `ibv_cq_ex`, which any number of queue pairs may share.
#[derive(Debug)]
pub struct Cq {
    /// What polls read: the adapter's ring, or the one in `copies`.
    ring: CqRing,
    /// Exists if libibverbs reads the adapter's ring, or if that is in a dmabuf.
    copies: Option<Box<Copies>>,
    /// Null unless this crate reads the ring of a queue that has a channel.
    doorbell: *mut u32,
    /// How many events have been read from the channel.
    events: u32,
    is_overrun: bool,
    data_path: DataPath,
    pub(crate) handle: Handle<ibv_cq_ex>,
    /// EFA's function table, which is valid if `init` asks for anything that only EFA has.
    efa: *mut efadv_cq,
    init: CqInit,
    channel: Option<CompChannel>,
    _context: Arc<Context>,
}

// SAFETY: the pointers lead into the queue that `handle` owns, which belongs to no thread.
unsafe impl Send for Cq {}
// SAFETY: only a poll follows them, and a poll borrows the queue exclusively.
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
                | IBV_WC_EX_WITH_QP_NUM
                | IBV_WC_EX_WITH_IMM
                | IBV_WC_EX_WITH_SRC_QP
                | IBV_WC_EX_WITH_SLID,
            ..Default::default()
        };
        let (comp_mask, flags) = (IBV_CQ_INIT_ATTR_MASK_FLAGS, IBV_CREATE_CQ_ATTR_SINGLE_THREADED);
        let efa_attr = (init.with_sgid || init.with_unsolicited).then(Default::default);
        // A full ring cannot be told from one that was overrun, so it needs a spare entry.
        let init = CqInit { depth: init.depth.saturating_add(1), ..init };
        let make = |attr| Self::make(context, init, attr, efa_attr);
        // Older releases of rdma-core reject `SINGLE_THREADED`.
        let mut cq =
            make(ibv_cq_init_attr_ex { comp_mask, flags, ..locked }).or_else(|_| make(locked))?;
        cq.channel = channel;
        if !cq.has_poll_functions() {
            return Err(unsupported());
        }
        cq.choose_data_path(context)?;
        cq.data_path.check_expected().map(|()| cq)
    }

    fn choose_data_path(&mut self, context: &Context) -> io::Result<()> {
        let offered = context.data_path()?;
        let attr = (offered == DataPath::Direct).then(|| self.ring().ok()).flatten();
        // SAFETY: the ring is mapped for as long as the queue lives.
        let ring = attr.and_then(|attr| unsafe { CqRing::new(&attr) });
        let doorbell = attr.map_or(ptr::null_mut(), |attr| attr.doorbell);
        let why = match offered {
            _ if !self.init.is_direct => "FI_EFA_USE_DATA_PATH_DIRECT is off",
            DataPath::Libibverbs(why) => why,
            _ if self.channel.is_some() && doorbell.is_null() => {
                "libefa does not give the doorbell that a blocking wait needs"
            }
            _ => match ring {
                Some(ring) => {
                    (self.ring, self.doorbell, self.data_path) = (ring, doorbell, offered);
                    return Ok(());
                }
                None => "libefa describes a completion queue of an unknown layout",
            },
        };
        if self.init.with_unsolicited && ring.is_none() {
            static g_warned: Once = Once::new();
            g_warned.call_once(|| tracing::warn!("an overrun of a completion queue by peers' writes would go unnoticed: update rdma-core to 59, or set FI_EFA_USE_UNSOLICITED_WRITE_RECV=0"));
        }
        self.copies = Some(Box::new(Copies::new(context.efa_attr()?.is_some(), ring)));
        self.data_path = DataPath::Libibverbs(why);
        Ok(())
    }

    /// Returns which code reads the ring, and writes those of the queue pairs.
    pub fn data_path(&self) -> DataPath {
        self.data_path
    }

    /// Creates a queue for a queue pair on which nothing will be posted.
    ///
    /// # Errors
    /// `ENOMEM` if the adapter has no more queues.
    pub fn construct_with_defaults(context: &Arc<Context>) -> io::Result<Self> {
        let init = CqInit { depth: 2, with_sgid: false, with_unsolicited: false, is_direct: false };
        Self::make(context, init, ibv_cq_init_attr_ex::default(), None)
    }

    /// Creates a queue of exactly `depth` entries, rounded up to a power of two, whose ring the
    /// application may poll directly (GDA). The ring is in `dmabuf`, or else in the driver's memory.
    /// If the dmabuf's address is 0, this crate's polls find the queue empty.
    ///
    /// # Safety
    /// The device may write `dmabuf` while the queue lives, and it stays mapped at any other address.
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
        let mut cq = Self::make(context, init, attr, Some(efa))?;
        if efa.flags != 0 && efa.buffer.is_null() {
            // Its queue pairs must have the data path of their other completion queue.
            cq.data_path = if init.is_direct { context.data_path()? } else { cq.data_path };
        } else if cq.has_poll_functions() {
            cq.choose_data_path(context)?;
            if efa.flags != 0 && cq.data_path == DataPath::Direct {
                let ring = std::mem::replace(&mut cq.ring, CqRing::empty());
                cq.copies = Some(Box::new(Copies::from_dmabuf(ring)));
            }
        }
        Ok(cq)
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
        Ok(Self {
            ring: CqRing::empty(),
            copies: None,
            doorbell: ptr::null_mut(),
            events: 0,
            is_overrun: false,
            data_path: DataPath::Libibverbs("the application polls the ring"),
            handle,
            efa: table,
            init,
            channel: None,
            _context: context.clone(),
        })
    }

    /// Returns the descriptor of the completion channel, if there is one.
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        self.channel.as_ref().map(CompChannel::fd)
    }

    /// Returns the address and geometry of the ring. An older libefa leaves the doorbell null.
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
