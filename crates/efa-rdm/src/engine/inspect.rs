//! Describes unfinished operations and peers, for diagnostics.

use efa_core::{Addr, Error, FiAddr, Flags};
use efa_device::internal::Port;

use crate::engine::Engine;
use crate::peer::{PeerId, State};
use crate::pool::Id;
use crate::proto::backlog;
use crate::rx::{Dest, Rxe};
use crate::scheduler::control::Control;
use crate::tx::{Op, Stage, Txe};
use crate::work_request::Owner;
use crate::{Awaited, Outstanding, PeerInfo, PeerState, Usage};

impl Outstanding {
    fn new(kind: &'static str, awaits: Awaited) -> Self {
        Self { kind, context: None, peer: None, tag: None, ignore: 0, progress: None, awaits }
    }
}

impl Engine {
    pub(crate) fn usage(&self) -> Usage {
        let Self { ep, tx, rx, reorder, .. } = self;
        Usage {
            txes: tx.txes.len(),
            rxes: rx.rxes.len(),
            pkes: rx.pkes.len()
                + reorder.pkes.len()
                + tx.rnr_pkes.len()
                + ep.local_reads.pkes.len(),
            requests: tx.wrs.len(),
            posted: rx.recvs.posted(),
            unexpected: rx.recvs.unexpected(),
            reordered: reorder.len(),
            backlog: backlog::bytes(self),
            peers: ep.peers.len(),
            bad_packets: ep.bad_packets,
        }
    }

    pub(crate) fn outstanding(&self) -> Vec<Outstanding> {
        let txes = self.tx.txes.iter().map(|(id, txe)| self.describe_txe(id, txe));
        let rxes = self.rx.rxes.iter().map(|(_, rxe)| self.describe_rxe(rxe));
        let reordered = self.reorder.senders().map(|peer| Outstanding {
            peer: self.describe_peer(peer),
            ..Outstanding::new("early message", Awaited::Predecessor)
        });
        let expected = self.ep.completions.expectations().map(|it| Outstanding {
            context: Some(it.context as u64),
            tag: Some(it.immediate),
            progress: Some((self.ep.completions.landed(it.immediate) as usize, it.count as usize)),
            ..Outstanding::new("expectation", Awaited::Writes)
        });
        let others = self.describe_posted().chain(rxes).chain(reordered).chain(expected);
        txes.chain(self.describe_wrs()).chain(others).collect()
    }

    fn describe_peer(&self, id: PeerId) -> Option<(Addr, Option<FiAddr>)> {
        let addr = self.ep.peers[id].addr;
        Some((addr, self.ep.peers.av().find(&addr)))
    }

    fn describe_txe(&self, id: Id<Txe>, txe: &Txe) -> Outstanding {
        let peer = &self.ep.peers[txe.peer];
        let awaits = match txe.stage {
            _ if txe.error.is_some() || txe.local_reads > 0 => Awaited::Device,
            _ if peer.handshake_queue.contains(&id) || !peer.accepts_operations() => {
                Awaited::Handshake
            }
            _ if peer.backoff.is_active() => Awaited::Backoff,
            Stage::AwaitingCts => Awaited::Grant,
            Stage::Sent if txe.awaits_eor => Awaited::Fetch,
            Stage::Sent if txe.awaits_response => Awaited::Answer,
            Stage::Sent => Awaited::Device,
            _ => Awaited::Room,
        };
        let (kind, tag, done) = match txe.op {
            Op::Send(tag) => ("send", tag, txe.sent),
            Op::Write(_) => ("write", None, txe.sent),
            Op::Read(_, reassembly) => ("read", None, reassembly.received.max(txe.sent)),
            Op::Atomic { .. } => ("atomic", None, 0),
            Op::Accessed(accessed) => (if accessed.is_write { "write" } else { "read" }, None, 0),
            Op::ReadResponse(_) => ("peer's read", None, txe.sent),
        };
        Outstanding {
            context: (!txe.is_response()).then_some(txe.info.context as u64),
            peer: self.describe_peer(txe.peer),
            tag,
            progress: Some((done, txe.len)),
            ..Outstanding::new(kind, awaits)
        }
    }

    /// Describes the operations that are one work request, and so have no txe.
    fn describe_wrs(&self) -> impl Iterator<Item = Outstanding> {
        self.tx.wrs.iter().filter_map(|(_, wr)| {
            let Owner::Operation(info, _) = wr.owner else { return None };
            let kinds = [(Flags::SEND, "send"), (Flags::ATOMIC, "atomic"), (Flags::READ, "read")];
            let kind = kinds.iter().find(|(flag, _)| info.flags.contains(*flag));
            let met_rnr = !wr.rnr_copy.is_empty();
            Some(Outstanding {
                context: Some(info.context as u64),
                peer: self.describe_peer(wr.peer),
                ..Outstanding::new(
                    kind.map_or("write", |(_, name)| name),
                    if met_rnr { Awaited::Backoff } else { Awaited::Device },
                )
            })
        })
    }

    fn describe_posted(&self) -> impl Iterator<Item = Outstanding> {
        self.rx.recvs.iter_posted().map(|(is_tagged, pattern, context, len)| Outstanding {
            context: Some(context as u64),
            peer: pattern.source.and_then(|id| self.describe_peer(PeerId(id))),
            tag: is_tagged.then_some(pattern.tag & !pattern.ignore),
            ignore: pattern.ignore,
            progress: len.map(|len| (0, len)),
            ..Outstanding::new("receive", Awaited::Message)
        })
    }

    fn describe_rxe(&self, rxe: &Rxe) -> Outstanding {
        let is_reading =
            rxe.local_reads > 0 || rxe.rdma_read.as_ref().is_some_and(|read| read.posted_wrs > 0);
        let rest = if is_reading { Awaited::Device } else { Awaited::Bytes };
        let (kind, context, awaits) = match &rxe.dest {
            Dest::Unexpected if rxe.claim_token.is_some() => {
                ("claimed message", None, Awaited::Receive)
            }
            Dest::Unexpected => ("unexpected message", None, Awaited::Receive),
            Dest::Recv(recv) => ("receive", Some(recv.context as u64), rest),
            Dest::Mr(_) | Dest::ClosedMr => ("peer's write", None, rest),
        };
        Outstanding {
            context,
            peer: self.describe_peer(rxe.peer),
            tag: rxe.tag,
            progress: Some((rxe.reassembly.received, rxe.reassembly.len)),
            ..Outstanding::new(kind, awaits)
        }
    }

    pub(crate) fn peer_info(&self, port: &Port, fi_addr: FiAddr) -> Result<PeerInfo, Error> {
        let addr = self.ep.peers.av().lookup(fi_addr)?;
        let peer = self.ep.peers.find(&addr).map(|id| &self.ep.peers[id]);
        let path = peer.and_then(|peer| peer.path.as_ref());
        let state = peer.map_or(PeerState::Cold, |peer| {
            let owes_handshake =
                peer.control_queue.iter().any(|it| matches!(it, Control::Handshake));
            match (&peer.state, peer.state.final_error().or(peer.msg_id_sync.gap.as_ref())) {
                (_, Some(error)) => PeerState::Failed(error.clone()),
                (State::Unresponsive(resync), _) if resync.has_failed() => {
                    PeerState::Failed(resync.error.clone())
                }
                _ if path.is_none() && !peer.is_scheduled => PeerState::Cold,
                (State::Connected, _) if peer.features().is_some() && !owes_handshake => {
                    PeerState::Ready
                }
                _ => PeerState::Handshaking,
            }
        });
        let both = peer.zip(path);
        Ok(PeerInfo {
            addr,
            state,
            route: path.map(|path| port.backend(&path.route)),
            features: peer.and_then(|peer| peer.features()),
            rdma_read: both.is_some_and(|(peer, path)| peer.rdma.read && path.caps.rdma_read),
            rdma_write: both.is_some_and(|(peer, path)| peer.rdma.write && path.caps.rdma_write),
        })
    }
}
