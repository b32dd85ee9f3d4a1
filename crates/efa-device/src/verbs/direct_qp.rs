//! The queue pair of a direct endpoint on an adapter. It posts only what its owner asks for, so its
//! rings stay in their initial state for an application that drives them by itself.

mod poll;
#[allow(unsafe_code)]
mod post;
mod room;
mod slots;
mod staging;

use std::collections::VecDeque;
use std::mem::ManuallyDrop;
use std::sync::Arc;

use efa_ibv::sys::EFADV_WQ_CAPS_64_BIT_REQ_ID;
use efa_ibv::{DataPath, NARROW_INLINE, Qp};

use self::slots::Slots;
use self::staging::Staging;
use super::advice;
use super::ah_table::AhTable;
use super::direct_cq::{DecodedCqe, DirectCq};
use super::hw_cntr::HwCntr;
use super::recv_queue::GRH_LEN;
use super::reservations::{RX, TX, Unused};
use super::routes::Routes;
use super::senders::Senders;
use crate::internal::Request;
use crate::{Addr, Caps, DirectQueues, Error, QpAttr, Route, WorkRing};

const ACTION: &str = "open a queue pair";

/// An SRD or UD queue pair whose receives are the caller's buffers.
#[derive(Debug)]
pub struct DirectQp {
    /// Destroyed first, so that the adapter stops before its buffers go.
    qp: ManuallyDrop<Qp>,
    /// The send CQ and the receive CQ.
    cqs: [Arc<DirectCq>; 2],
    /// The key of this queue pair's mailbox in each of `cqs`.
    mailboxes: [usize; 2],
    has_one_cq: bool,
    state: QpState,
    /// CQEs from the mailboxes, or made up for a failed batch, that the next poll reports.
    ready: VecDeque<DecodedCqe>,
    /// A batch may stay open between calls. That of libibverbs may not: it holds a lock that
    /// another queue pair's poll of a shared CQ would wait for.
    may_batch: bool,
    /// A completion queue was overrun, and the queue pair has been reset.
    is_broken: bool,
    poll_batch: usize,
    inline_sizes: (usize, usize),
    recv_sges: usize,
    caps: Caps,
    addr: Addr,
    _cntrs: Vec<Arc<HwCntr>>,
}

/// What a CQE updates.
#[derive(Debug)]
struct QpState {
    /// Each of these has an entry of the send CQ reserved, so that a send need not count.
    tx: Slots,
    rx: Slots,
    /// The entries of the receive CQ for further receives.
    unused: Arc<Unused>,
    staging: Staging,
    /// The bytes that precede a message in its buffer.
    header_len: usize,
    routes: Routes,
    /// The address of each route, by its index.
    peers: Vec<Addr>,
    senders: Senders,
}

impl DirectQp {
    pub(super) fn construct(
        table: &Arc<AhTable>,
        attr: &QpAttr,
        queues: &DirectQueues,
    ) -> Result<Self, Error> {
        let adapter = &*table.adapter;
        let foreign =
            || advice::invalid(ACTION, "its completion queue or counter is of another device");
        let cqs = match (queues.tx_cq.as_ref().or(queues.rx_cq.as_ref()), &queues.rx_cq) {
            (Some(tx), rx) => {
                let own = |cq| DirectCq::downcast(cq, table).ok_or_else(foreign);
                [own(tx)?, own(rx.as_ref().unwrap_or(tx))?]
            }
            (None, _) => {
                let cq = Arc::new(DirectCq::construct(table.clone(), &attr.cq_attr())?);
                [cq.clone(), cq]
            }
        };
        let cntrs = queues.cntrs.iter().map(|(cntr, _)| HwCntr::downcast(cntr, adapter));
        let cntrs = cntrs.collect::<Option<Vec<_>>>().ok_or_else(foreign)?;
        let (mut init, caps) = adapter.qp_init(attr)?;
        // Each SGE takes an entry of the ring, and depth matters more than scattering.
        let room = adapter.attr.max_rx_depth / init.rx_depth.next_power_of_two() as usize;
        init.rx_sges = room.min(adapter.max_rx_sges).clamp(1, post::MAX_RECV_SGES) as u32;
        let header_len = if init.is_srd { 0 } else { GRH_LEN };
        let state = QpState {
            tx: Slots::new(init.tx_depth),
            rx: Slots::new(init.rx_depth),
            unused: Arc::default(),
            staging: Staging::construct(&table.pd, header_len + caps.packet_size, attr.huge_pages)?,
            header_len,
            routes: Routes::construct(table),
            peers: Vec::new(),
            senders: Senders::construct(table),
        };
        let attached =
            cntrs.iter().zip(&queues.cntrs).map(|(cntr, (_, ops))| (&cntr.cntr, ops.bits()));
        // libefa's polls read its table of queue pairs with no lock of their own.
        let (mut tx, mut rx) = DirectCq::lock_both(&cqs[TX], &cqs[RX]);
        let rx_cq = &rx.as_ref().unwrap_or(&tx).cq;
        let [may_batch, other] = [&tx.cq, rx_cq].map(|cq| cq.data_path() == DataPath::Direct);
        if may_batch != other {
            let why = "this libefa can bypass libibverbs for only one of its two completion queues: \
                       give both a wait object or neither, or set FI_EFA_USE_DATA_PATH_DIRECT=0";
            return Err(advice::invalid(ACTION, why));
        }
        let qp = adapter.qp_open(&table.pd, &tx.cq, rx_cq, &init, &Vec::from_iter(attached))?;
        let addr = adapter.addr_of(&qp, &init)?;
        let (has_one_cq, unused) = (rx.is_none(), Some(&state.unused));
        let key = tx.attach(addr.qpn, unused.filter(|_| has_one_cq));
        let mailboxes = [key, rx.as_mut().map_or(key, |rx| rx.attach(addr.qpn, unused))];
        drop((tx, rx));
        let inline_size = init.inline_size as usize;
        let has_inline_write = init.rdma_write && inline_size > NARROW_INLINE;
        Ok(Self {
            qp: ManuallyDrop::new(qp),
            cqs,
            mailboxes,
            has_one_cq,
            state,
            ready: VecDeque::new(),
            may_batch,
            is_broken: false,
            poll_batch: attr.poll_batch.max(1),
            inline_sizes: (inline_size, if has_inline_write { inline_size } else { 0 }),
            recv_sges: init.rx_sges as usize,
            caps,
            addr,
            _cntrs: cntrs,
        })
    }

    pub(crate) fn is_inherited(&self) -> bool {
        self.qp.is_inherited()
    }

    pub(crate) fn addr(&self) -> Addr {
        self.addr
    }

    pub(crate) fn inline_sizes(&self) -> (usize, usize) {
        self.inline_sizes
    }

    pub(crate) fn recv_sges(&self) -> usize {
        self.recv_sges
    }

    pub(crate) fn export(&self) -> Result<(WorkRing, WorkRing), Error> {
        let [sq, rq] = self.qp.rings().map_err(advice::rings)?.map(|ring| WorkRing {
            buffer: ring.buffer,
            entry_size: ring.entry_size,
            entries: ring.num_entries,
            doorbell: ring.doorbell,
            max_batch: ring.max_batch,
            has_64_bit_req_id: ring.caps & EFADV_WQ_CAPS_64_BIT_REQ_ID != 0,
        });
        self.cqs.iter().for_each(|cq| cq.lock().is_exported = true);
        Ok((sq, rq))
    }

    pub(crate) fn is_tx_exported(&self) -> bool {
        self.cqs[TX].lock().is_exported
    }

    /// The address vector holds the handle already, so the adapter cannot run out here.
    pub(crate) fn route_alloc(&mut self, to: &Addr) -> Result<Route, Error> {
        let (route, peers) = (self.state.routes.add(to)?, &mut self.state.peers);
        peers.resize(peers.len().max(route.index as usize + 1), Addr::default());
        peers[route.index as usize] = *to;
        Ok(route)
    }

    pub(crate) fn route_release(&mut self, route: Route) {
        let outstanding = self.state.tx.in_use().filter(|slot| slot.link == route.index).count();
        self.state.routes.retire(&route, outstanding);
    }

    pub(crate) fn holds_callers_buffers(&self) -> bool {
        self.state.rx.in_use().any(|slot| slot.request().is_some())
    }

    pub(crate) fn requests(&self, mut each: impl FnMut(Request, &Addr)) {
        for slot in self.state.tx.in_use() {
            if let Some(request) = slot.request() {
                each(request, &self.state.peers[slot.link as usize]);
            }
        }
    }
}

impl Drop for DirectQp {
    #[allow(unsafe_code)]
    fn drop(&mut self) {
        // In a forked child, a thread that no longer exists may hold the locks.
        let mut cqs =
            (!self.is_inherited()).then(|| DirectCq::lock_both(&self.cqs[TX], &self.cqs[RX]));
        // An older libefa, such as 44, skips a ring that has no queue pair left.
        if let Some((tx, rx)) = &mut cqs {
            [tx].into_iter().chain(rx).for_each(|cq| _ = cq.fetch_all_if_ours());
        }
        // SAFETY: nothing uses the queue pair after this.
        unsafe { ManuallyDrop::drop(&mut self.qp) };
        let Some((tx, rx)) = cqs else { return };
        [tx].into_iter().chain(rx).for_each(|mut cq| cq.detach(self.addr.qpn));
    }
}
