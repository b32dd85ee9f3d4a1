//! A completion queue for direct queue pairs, which may share it and may hand its ring to the
//! application.
//!
//! Whichever queue pair polls takes all CQEs, and leaves those of the others in their *mailboxes*.
//! The adapter overwrites a full queue, so each request has an entry [reserved](Reservations).

use std::any::Any;
use std::collections::VecDeque;
use std::os::fd::{AsRawFd, BorrowedFd, RawFd};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use efa_ibv::sys::{
    EFADV_DEVICE_ATTR_CAPS_CQ_WITH_EXT_MEM_DMABUF, EFADV_DEVICE_ATTR_CAPS_CQ_WITH_SGID,
};
use efa_ibv::{CompChannel, Cq, CqInit, Cqe, DataPath, NO_AHN, Opcode, Region};
use efa_os::wait::Notifier;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::advice;
use super::ah_table::AhTable;

use super::reservations::{RX, Reservations, TX, Unused};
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
    pub reservations: Reservations,
    /// Some request has been posted through the library, so the library reads the ring.
    has_posted: bool,
    /// The ring may still have CQEs of a destroyed queue pair.
    has_stale_cqes: bool,
    /// The application may be reading the ring.
    pub is_exported: bool,
    pub has_sgid: bool,
}

#[derive(Debug, Default)]
pub struct Mailbox {
    pub cqes: VecDeque<DecodedCqe>,
    /// Those who have waited for this queue pair. Another's poll may consume their event.
    pub notifiers: Vec<Notifier>,
    /// How many entries its send queue and its receive queue have reserved.
    pub held: [usize; 2],
    /// Exists if its receives complete here.
    unused: Option<Arc<Unused>>,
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
    /// Not from the adapter: another queue needs the entries of this send queue, if it is idle.
    Reclaim,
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
            reservations: Reservations::new((depth + usize::from(!is_exact)).next_power_of_two()),
            has_posted: false,
            has_stale_cqes: false,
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
    /// Adds a new queue pair's mailbox, and returns its key. If its receives complete here, `unused`
    /// is their count.
    pub fn attach(&mut self, qpn: u16, unused: Option<&Arc<Unused>>) -> usize {
        self.reservations.has_receivers |= unused.is_some();
        let key = self.mailboxes.insert(Mailbox { unused: unused.cloned(), ..Mailbox::default() });
        self.keys.insert(qpn, key);
        key
    }

    /// Removes a destroyed queue pair, and its CQEs, which its number's next owner would get.
    pub fn detach(&mut self, qpn: u16) {
        if let Some(key) = self.keys.remove(&qpn) {
            [TX, RX].into_iter().for_each(|side| self.unreserve(key, side));
            self.mailboxes.remove(key);
        }
        if !self.fetch_all_if_ours() {
            // libefa must not be shown the application's request ids, which index its own tables.
            self.has_stale_cqes = self.cq.data_path() == DataPath::Direct;
        }
    }

    /// Empties the ring and returns `true`, unless so far only the application has used it.
    pub fn fetch_all_if_ours(&mut self) -> bool {
        let is_ours = self.has_posted || !self.is_exported;
        if is_ours {
            self.fetch_all();
        }
        is_ours
    }

    /// Reserves more entries for one work queue of `depth`, and returns how many.
    pub fn reserve(&mut self, key: usize, side: usize, depth: usize) -> usize {
        if !std::mem::replace(&mut self.has_posted, true) && self.has_stale_cqes {
            self.drop_foreign_cqes();
        }
        let held = self.mailboxes[key].held[side];
        let mut granted = self.reservations.grant(side, held, depth);
        if granted == 0 && held < depth {
            self.reclaim(key, side, held == 0);
            granted = self.reservations.grant(side, held, depth);
        }
        self.mailboxes[key].held[side] += granted;
        granted
    }

    /// Releases all entries of one work queue, which has no request outstanding.
    pub fn unreserve(&mut self, key: usize, side: usize) {
        self.reservations.revoke(side, std::mem::take(&mut self.mailboxes[key].held[side]));
    }

    /// Takes the entries that receive queues are not using, and asks for those of send queues. Unless
    /// the work queue that needs them `has_none`, each receive queue keeps one and nobody is woken.
    fn reclaim(&mut self, key: usize, side: usize, has_none: bool) {
        for (other, mailbox) in &mut self.mailboxes {
            if let Some(unused) = &mailbox.unused {
                let count = unused.take_all_but(usize::from(!has_none));
                mailbox.held[RX] -= count;
                self.reservations.revoke(RX, count);
            }
            if mailbox.held[TX] == 0 || (other, TX) == (key, side) {
                continue;
            }
            if mailbox.cqes.is_empty() {
                mailbox.cqes.push_back(DecodedCqe::Reclaim);
            }
            if has_none && other != key {
                mailbox.notifiers.iter().for_each(Notifier::notify);
            }
        }
    }

    /// Before the library's first request, every CQE with a request id is somebody else's.
    #[cold]
    fn drop_foreign_cqes(&mut self) {
        self.fetch_all();
        for (_, mailbox) in &mut self.mailboxes {
            mailbox.cqes.retain(|cqe| matches!(cqe, DecodedCqe::Recv { id: None, .. }));
        }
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
        self.fetch(self.reservations.entries, None);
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
