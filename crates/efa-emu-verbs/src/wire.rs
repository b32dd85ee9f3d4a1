//! Carrying out one request, as the initiator's adapter and the target's would between them.

mod transfer;

use std::sync::atomic::Ordering::Relaxed;
use std::time::SystemTime;

use efa_device::Addr;
use efa_emu::Options;
use efa_emu::capture::{Op, Record, SNAP_LEN, Writer};
use rustc_hash::FxHashMap;

use self::transfer::Transfer;
use crate::memory::Span;
use crate::node::Node;
use crate::peer::{self, Peer};
use crate::shared::Tables;
use crate::work::{Fault, Payload, Request};
use crate::{Result, cannot, limits};

/// The queue pair that a request comes from.
#[derive(Clone, Copy)]
pub struct Source {
    pub node: Node,
    pub qpn: u16,
    pub qkey: u32,
    pub pd: u32,
    pub is_srd: bool,
    pub is_unsolicited: bool,
    /// Whether `rnr_retry` is 7, for ever.
    pub is_patient: bool,
}

/// Why a request was not carried out.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Setback {
    /// Nothing has happened, and it is to be tried again.
    Later,
    Failed(Fault),
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        Self::Failed(fault)
    }
}

pub struct Wire {
    pid: u32,
    options: &'static Options,
    tables: &'static Tables,
    peers: FxHashMap<(Node, u16), Peer>,
    capture: Option<Writer>,
    dice: fastrand::Rng,
}

impl Wire {
    pub fn construct(options: &'static Options, tables: &'static Tables) -> Result<Self> {
        let open = |path: &std::path::Path| {
            let what = format!("capture to EFA_EMU_CAPTURE={path:?}");
            Writer::open(path).map_err(|error| cannot(&what, error))
        };
        let capture = options.capture.as_deref().map(open).transpose()?;
        let dice = fastrand::Rng::with_seed(options.reorder.unwrap_or(0));
        let (pid, peers) = (std::process::id(), FxHashMap::default());
        Ok(Self { pid, options, tables, peers, capture, dice })
    }

    pub fn carry(&mut self, source: &Source, request: &Request) -> Result<(), Setback> {
        let node = self.tables.ah_node(source.node.adapter(), source.pd, request.ahn);
        let mut local = [Span::default(); limits::SQ_SGE];
        if let Err(fault) = node.ok_or(Fault::BadAh).and(self.gather(source, request, &mut local)) {
            self.record(source, node.unwrap_or_default(), request, &[], Some(fault));
            return Err(fault.into());
        }
        let node = node.unwrap_or_default();
        match self.deliver(source, node, request, local) {
            Err(Setback::Failed(fault)) => {
                let sent = if request.op == Op::Read { &[][..] } else { &local };
                self.record(source, node, request, sent, Some(fault));
                // UD never learns what became of a packet.
                if source.is_srd { Err(fault.into()) } else { Ok(()) }
            }
            outcome => outcome,
        }
    }

    /// Lets go of every peer's memory, until it is next needed.
    pub fn forget(&mut self) {
        self.peers.clear();
    }

    fn gather(&self, source: &Source, request: &Request, local: &mut [Span]) -> Result<(), Fault> {
        let is_send = matches!(request.op, Op::Send { .. });
        if request.len() > if is_send { limits::MTU } else { limits::RDMA_SIZE } {
            return Err(Fault::LocalLength);
        }
        match &request.payload {
            Payload::Inline(..) if !is_send => return Err(Fault::Unsupported),
            Payload::Inline(..) => {}
            Payload::Sges(sges) => {
                for (span, sge) in local.iter_mut().zip(sges) {
                    *span = self.tables.span(*sge, source.pd, request.op == Op::Read)?;
                }
            }
        }
        Ok(())
    }

    fn deliver(
        &mut self,
        source: &Source,
        node: Node,
        request: &Request,
        local: [Span; limits::SQ_SGE],
    ) -> Result<(), Setback> {
        let key = (node, request.qpn);
        if self.peers.get(&key).is_none_or(Peer::is_gone) {
            self.connect(node, request.qpn)?;
        }
        let may_refuse = self.options.rnr > 0.0 && source.is_srd && !source.is_patient;
        let is_refused = may_refuse && self.dice.f64() < self.options.rnr;
        let peer = &self.peers[&key];
        let slid = peer.tables.ah_find(node.adapter(), peer.inbox.pd.load(Relaxed), source.node);
        let transfer = Transfer { pid: self.pid, source, request, local, peer, slid, is_refused };
        transfer.run(|| self.record(source, node, request, &local, None))
    }

    #[cold]
    fn connect(&mut self, node: Node, qpn: u16) -> Result<(), Fault> {
        self.peers.retain(|_, peer| !peer.is_gone());
        if !node.is_emulated() {
            return Err(Fault::Unreachable);
        }
        let name = peer::name(&self.options.world, node, qpn);
        let peer = Peer::construct(&name).map_err(|error| {
            report!("cannot reach the process that has {name}: {error}");
            Fault::Unreachable
        })?;
        self.peers.insert((node, qpn), peer.filter(|peer| !peer.is_gone()).ok_or(Fault::NoQp)?);
        Ok(())
    }

    fn record(
        &self,
        source: &Source,
        to: Node,
        request: &Request,
        local: &[Span],
        fault: Option<Fault>,
    ) {
        let Some(capture) = &self.capture else { return };
        let mut bytes = vec![0; SNAP_LEN];
        let kept = local.iter().fold(0, |at, span| at + span.read(&mut bytes[at..]));
        bytes.truncate(kept);
        if let Payload::Inline(inline, len) = &request.payload {
            bytes.extend(&inline[..usize::from(*len)]);
        }
        let addr = |node: Node, qpn, connid| Addr { gid: node.gid(), qpn, connid, host: 0 };
        let record = Record {
            time: SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default(),
            from: addr(source.node, source.qpn, source.qkey),
            to: addr(to, request.qpn, request.qkey),
            op: request.op,
            len: request.len(),
            status: fault.map_or(0, |fault| fault as u32),
            bytes,
        };
        if let Err(error) = capture.write(&record) {
            static g_reported: std::sync::Once = std::sync::Once::new();
            g_reported.call_once(|| report!("the capture file lacks records: {error}"));
        }
    }
}
