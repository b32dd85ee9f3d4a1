//! A completion queue for direct queue pairs, which may share it and may hand its ring to the
//! application.
//!
//! Whichever queue pair polls takes all CQEs, and leaves those of the others in their *mailboxes*.
//! The adapter overwrites a full queue, so a queue pair reserves an entry for each of its slots.

use std::any::Any;
use std::collections::VecDeque;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use efa_ibv::sys::{
    EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF, EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID,
};
use efa_ibv::{CompChannel, Cq, CqInit, Cqe, NO_AHN, Opcode, Region};
use efa_os::wait::Notifier;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::advice;
use super::ah_table::AhTable;

use super::senders::Sender;
use crate::{AdapterCq, CqAttr, CqRing, Error, Fault, gda};

const ACTION: &str = "open a completion queue";

#[derive(Debug)]
pub struct DirectCq {
    /// Lock order: of two queues, the one at the lower address is locked first.
    state: Mutex<CqState>,
    /// The descriptor of the completion channel, which lives as long as `state`.
    fd: Option<RawFd>,
    /// Identifies the protection domain that the queue belongs to.
    table: Arc<AhTable>,
}

#[derive(Debug)]
pub struct CqState {
    pub cq: Cq,
    pub mailboxes: Slab<Mailbox>,
    /// The keys of `mailboxes`, by queue pair number.
    keys: FxHashMap<u16, usize>,
    depth: usize,
    /// How many entries are reserved. A quarter of all is left for unsolicited writes, and for the
    /// first slots of queue pairs that come late.
    reserved: usize,
    /// The application may be reading the ring.
    pub is_exported: bool,
    pub has_sgid: bool,
}

#[derive(Debug, Default)]
pub struct Mailbox {
    pub cqes: VecDeque<DecodedCqe>,
    /// Those who have waited for this queue pair. Another's poll may consume their event.
    pub notifiers: Vec<Notifier>,
}

/// A CQE that can be handled after its poll has ended.
#[derive(Clone, Copy, Debug)]
pub enum DecodedCqe {
    Send {
        id: u16,
        result: Result<(), Fault>,
    },
    /// A message, or a write with immediate data. An unsolicited write has no `id`.
    Recv {
        id: Option<u16>,
        is_write: bool,
        len: u32,
        immediate: Option<u32>,
        from: Sender,
        qpn: u16,
    },
    RecvError {
        id: Option<u16>,
        fault: Fault,
    },
}

impl DecodedCqe {
    pub fn new(cqe: Cqe<'_>, has_sgid: bool) -> Self {
        let fault = Fault(cqe.vendor_err());
        let receive = || (!cqe.is_unsolicited()).then(|| cqe.id());
        match cqe.opcode() {
            Some(Opcode::Send) => Self::Send { id: cqe.id(), result: Ok(()) },
            None if cqe.is_send() => Self::Send { id: cqe.id(), result: Err(fault) },
            None => Self::RecvError { id: receive(), fault },
            Some(opcode) => Self::Recv {
                id: receive(),
                is_write: opcode == Opcode::RecvRdmaWithImm,
                len: cqe.byte_len(),
                immediate: cqe.packet_immediate(),
                from: match cqe.ahn() {
                    NO_AHN => Sender::Gid(cqe.sgid().filter(|_| has_sgid).unwrap_or_default()),
                    ahn => Sender::Ahn(ahn),
                },
                qpn: cqe.src_qp(),
            },
        }
    }
}

impl DirectCq {
    pub fn construct(table: Arc<AhTable>, attr: &CqAttr) -> Result<Self, Error> {
        let adapter = &*table.adapter;
        adapter.efa.ok_or_else(gda::no_rings)?;
        let most = 1 << adapter.max_cq_depth.max(1).ilog2();
        let is_exact = attr.is_exported || attr.memory.is_some();
        let depth = if is_exact { attr.depth } else { attr.depth.min(most - 1) };
        if !(1..=most).contains(&depth) {
            let why = format!("it can have 1 to {most} entries, not {depth}");
            return Err(advice::invalid(ACTION, why));
        }
        if let Some(memory) = attr.memory {
            if !adapter.has(EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF) {
                let why = "this adapter, or its driver, cannot put a completion queue in a dmabuf";
                return Err(Error::Unsupported(why.into()));
            } else if memory.dmabuf().is_none() || memory.range().is_empty() {
                return Err(advice::invalid(ACTION, "its memory must be a dmabuf, with a length"));
            }
        }
        // The C provider's choices, which fix the size of an entry: programs count on 32 bytes.
        let init = CqInit {
            depth: depth as u32,
            with_sgid: adapter.has(EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID),
            with_unsolicited: adapter.caps.unsolicited_write_recv,
            is_direct: attr.data_path_direct,
        };
        let dmabuf = || attr.memory.map(|it| Region { range: it.range(), dmabuf: it.dmabuf() });
        let make = |channel| match is_exact {
            false => Cq::construct(&adapter.context, init, channel),
            // SAFETY: `Memory::with_dmabuf` lets the adapter write the ring, and keeps it mapped.
            #[allow(unsafe_code)]
            true => unsafe { Cq::construct_with_gda(&adapter.context, init, dmabuf()) },
        };
        let with_channel = || {
            let cq = CompChannel::construct(&adapter.context).and_then(|it| make(Some(it)));
            cq.inspect_err(|error| {
                tracing::warn!("waits will spin: the adapter gives no wake-ups: {error}")
            })
        };
        let cq = (attr.may_sleep && !is_exact).then(with_channel).and_then(Result::ok);
        let cq = cq.map_or_else(|| make(None), Ok).map_err(|error| {
            advice::gda(ACTION, error, |error| advice::queue(ACTION, adapter.attr.max_cq, error))
        })?;
        let fd = cq.fd().map(|fd| fd.as_raw_fd());
        let state = CqState {
            cq,
            mailboxes: Slab::new(),
            keys: FxHashMap::default(),
            depth: depth.next_power_of_two(),
            reserved: 0,
            is_exported: attr.is_exported,
            has_sgid: init.with_sgid,
        };
        Ok(Self { state: Mutex::new(state), fd, table })
    }

    /// Returns `cq` as this backend's type, if it is on the protection domain of `table`.
    pub fn downcast(cq: &Arc<dyn AdapterCq>, table: &Arc<AhTable>) -> Option<Arc<Self>> {
        let any: Arc<dyn Any + Send + Sync> = cq.clone();
        any.downcast::<Self>().ok().filter(|cq| Arc::ptr_eq(&cq.table, table))
    }

    #[inline]
    pub fn lock(&self) -> MutexGuard<'_, CqState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Locks a queue pair's send CQ, and its receive CQ if that is another.
    pub fn lock_both<'a>(
        tx: &'a Self,
        rx: &'a Self,
    ) -> (MutexGuard<'a, CqState>, Option<MutexGuard<'a, CqState>>) {
        match std::ptr::from_ref(tx).cmp(&std::ptr::from_ref(rx)) {
            std::cmp::Ordering::Equal => (tx.lock(), None),
            std::cmp::Ordering::Less => (tx.lock(), Some(rx.lock())),
            std::cmp::Ordering::Greater => {
                let rx = rx.lock();
                (tx.lock(), Some(rx))
            }
        }
    }

    #[allow(unsafe_code)]
    pub fn fd(&self) -> Option<BorrowedFd<'_>> {
        // SAFETY: the channel in `state` keeps the descriptor open, and is never replaced.
        self.fd.map(|fd| unsafe { BorrowedFd::borrow_raw(fd) })
    }
}

impl AdapterCq for DirectCq {
    fn export(&self) -> Result<CqRing, Error> {
        let mut state = self.lock();
        let ring = state.cq.ring().map_err(advice::rings)?;
        state.is_exported = true;
        Ok(CqRing { buffer: ring.buffer, entry_size: ring.entry_size, entries: ring.num_entries })
    }
}

impl CqState {
    /// Adds a new queue pair's mailbox, and returns its key.
    pub fn attach(&mut self, qpn: u16) -> usize {
        let key = self.mailboxes.insert(Mailbox::default());
        self.keys.insert(qpn, key);
        key
    }

    /// Removes a destroyed queue pair, and its CQEs, which its number's next owner would get.
    pub fn detach(&mut self, qpn: u16) {
        if let Some(key) = self.keys.remove(&qpn) {
            self.mailboxes.remove(key);
        }
        if !self.is_exported {
            self.fetch_all();
        }
    }

    /// Reserves up to `count` entries, and returns how many. The first ones are always granted.
    pub fn reserve(&mut self, count: usize, is_first: bool) -> usize {
        let left = (self.depth - self.depth / 4).saturating_sub(self.reserved);
        let granted = count.min(left.max(if is_first { self.depth.div_ceil(4) } else { 0 }));
        self.reserved += granted;
        granted
    }

    pub fn unreserve(&mut self, count: usize) {
        self.reserved -= count;
    }

    /// Moves up to `count` CQEs from the ring to their mailboxes. The caller has that of `own`.
    pub fn fetch(&mut self, mut count: usize, own: Option<usize>) {
        while count > 0 && !self.cq.is_empty() {
            while count > 0
                && let Some(cqe) = self.cq.next_poll()
            {
                let (qpn, cqe) = (cqe.qpn(), DecodedCqe::new(cqe, self.has_sgid));
                self.deliver(qpn, cqe, own);
                count -= 1;
            }
            self.cq.end_poll();
        }
    }

    /// Empties the ring, unless peers refill it as fast.
    pub fn fetch_all(&mut self) {
        self.fetch(self.depth, None);
    }

    /// Puts `cqe` in its queue pair's mailbox, and wakes that one's waiters unless it is `own`.
    #[inline(never)]
    pub fn deliver(&mut self, qpn: u16, cqe: DecodedCqe, own: Option<usize>) {
        let Some(&key) = self.keys.get(&qpn) else { return };
        let mailbox = &mut self.mailboxes[key];
        mailbox.cqes.push_back(cqe);
        if Some(key) != own {
            mailbox.notifiers.iter().for_each(Notifier::notify);
        }
    }
}
