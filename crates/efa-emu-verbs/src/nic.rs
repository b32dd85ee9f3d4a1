//! The state of all this process's adapters.

mod ahs;
mod cq;
mod mrs;
mod qp;
mod queues;
mod traffic;

use std::collections::VecDeque;
use std::os::fd::OwnedFd;

use efa_emu::Options;
use efa_os::ipc::Shared;
use memmap2::MmapRaw;
use rustc_hash::FxHashMap;
use slab::Slab;

use self::cq::Cq;
pub use self::cq::CqAttr;
use self::qp::Qp;
pub use self::qp::{Change, QpAttr};
use self::traffic::Flight;
use crate::firmware::Firmware;
use crate::shared::Tables;
use crate::stats::Stats;
use crate::wire::Wire;
use crate::work::{QpId, Request};
use crate::{Result, cannot, limits};

pub struct Nic {
    pid: u32,
    options: &'static Options,
    tables: &'static Shared<Tables>,
    tables_fd: OwnedFd,
    wire: Wire,
    /// Starts with the first queue pair.
    firmware: Option<Firmware>,
    /// The mapping that a registration has, if it is of a dmabuf.
    mrs: Slab<Option<MmapRaw>>,
    /// How many handles share each address handle number.
    ahs: [Slab<usize>; limits::ADAPTERS],
    cqs: Slab<Cq>,
    qps: Slab<Qp>,
    /// Tells apart the successive users of an index.
    serial: u32,
    /// What is being overtaken.
    flights: Vec<Flight>,
    /// Requests that wait for a receive, by queue pair, address handle and destination.
    backlog: FxHashMap<(u32, u16, u16), VecDeque<Request>>,
    /// Decides what overtakes what, if anything does.
    shuffle: Option<fastrand::Rng>,
    pub stats: Stats,
}

impl Nic {
    pub fn construct(options: &'static Options) -> Result<Self> {
        let (tables, tables_fd) = Shared::<Tables>::construct("efa-emu")
            .map_err(|error| cannot("make shared memory", error))?;
        let tables = &*Box::leak(Box::new(tables));
        Ok(Self {
            pid: std::process::id(),
            options,
            tables,
            tables_fd,
            wire: Wire::construct(options, tables)?,
            firmware: None,
            mrs: Slab::new(),
            ahs: Default::default(),
            cqs: Slab::new(),
            qps: Slab::new(),
            // Keys differ between processes, so that using one's own for a peer's fails.
            serial: efa_os::host::random() as u32,
            flights: Vec::new(),
            backlog: FxHashMap::default(),
            shuffle: options.reorder.map(fastrand::Rng::with_seed),
            stats: Stats::default(),
        })
    }

    pub fn tables(&self) -> &'static Tables {
        self.tables
    }

    /// Lands what is in flight, and hands over the thread so that it can be ended.
    pub fn retire(&mut self) -> Option<Firmware> {
        self.land_all();
        self.firmware.take()
    }

    fn next_serial(&mut self) -> u32 {
        self.serial = self.serial.wrapping_add(1);
        self.serial
    }

    /// Never 0, and differs from the last few thousand that had the same `index`.
    fn next_key(&mut self, index: usize) -> u32 {
        const GENERATIONS: u32 = u32::MAX / limits::MR as u32;
        (self.next_serial() % GENERATIONS + 1) * limits::MR as u32 + index as u32
    }

    fn qp(&mut self, id: QpId) -> &mut Qp {
        &mut self.qps[id.index as usize]
    }
}
