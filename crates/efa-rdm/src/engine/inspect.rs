//! Describing what is unfinished, and peers. Nothing here changes anything.

use efa_core::internal::Iovs;
use efa_core::{Addr, Error, FiAddr, Flags};
use efa_device::internal::Port;

use super::Engine;
use crate::peer::{Control, PeerId, State};
use crate::pool::Id;
use crate::recv::Parked;
use crate::request::Owner;
use crate::rxe::{Dest, Rxe};
use crate::txe::{Op, Stage, Txe};
use crate::{Awaited, Outstanding, PeerInfo, PeerState};

impl Outstanding {
    fn new(kind: &'static str, awaits: Awaited) -> Self {
        Self { kind, context: None, peer: None, tag: None, ignore: 0, progress: None, awaits }
    }
}

impl Engine {
    pub(crate) fn outstanding(&self) -> Vec<Outstanding> {
        let txes = self.txes.iter().map(|(id, txe)| self.describe_txe(id, txe));
        let rxes = self.rxes.iter().map(|(_, rxe)| self.describe_rxe(rxe));
        let early = self.early.keys().map(|&(peer, _)| Outstanding {
            peer: self.name_peer(peer),
            ..Outstanding::new("early message", Awaited::Predecessor)
        });
        let expected = self.completions.expectations().map(|it| Outstanding {
            context: Some(it.context as u64),
            tag: Some(it.immediate),
            progress: Some((self.completions.landed(it.immediate) as usize, it.count as usize)),
            ..Outstanding::new("expectation", Awaited::Writes)
        });
        let others = self.describe_posted().chain(rxes).chain(early).chain(expected);
        txes.chain(self.describe_requests()).chain(others).collect()
    }

    fn name_peer(&self, id: PeerId) -> Option<(Addr, Option<FiAddr>)> {
        let addr = self.peers[id].addr;
        Some((addr, self.av().find(&addr)))
    }

    fn describe_txe(&self, id: Id<Txe>, txe: &Txe) -> Outstanding {
        let peer = &self.peers[txe.peer];
        let awaits = match txe.stage {
            _ if txe.error.is_some() => Awaited::Device,
            _ if peer.undecided.contains(&id) || !peer.takes_operations() => Awaited::Handshake,
            _ if peer.backoff.is_active() => Awaited::Backoff,
            Stage::AwaitingCts => Awaited::Grant,
            Stage::Sent if txe.awaits_eor => Awaited::Fetch,
            Stage::Sent if txe.awaits_answer => Awaited::Answer,
            Stage::Sent => Awaited::Device,
            _ => Awaited::Room,
        };
        let (kind, tag, done) = match txe.op {
            Op::Send(tag) => ("send", tag, txe.sent),
            Op::Write(_) => ("write", None, txe.sent),
            Op::Read(_, flow) => ("read", None, flow.received.max(txe.sent)),
            Op::Atomic { .. } => ("atomic", None, 0),
            Op::Announce(accessed) => (if accessed.is_write { "write" } else { "read" }, None, 0),
            Op::Response(_) => ("peer's read", None, txe.sent),
        };
        Outstanding {
            context: (!txe.is_response()).then_some(txe.report.context as u64),
            peer: self.name_peer(txe.peer),
            tag,
            progress: Some((done, txe.len)),
            ..Outstanding::new(kind, awaits)
        }
    }

    /// The operations that are one request, and so have no txe.
    fn describe_requests(&self) -> impl Iterator<Item = Outstanding> {
        self.requests.iter().filter_map(|(_, request)| {
            let Owner::Whole(report, _) = request.owner else { return None };
            let kinds = [(Flags::SEND, "send"), (Flags::ATOMIC, "atomic"), (Flags::READ, "read")];
            let kind = kinds.iter().find(|(flag, _)| report.flags.contains(*flag));
            let is_refused = self.unsent.front(&request.refused).is_some();
            Some(Outstanding {
                context: Some(report.context as u64),
                peer: self.name_peer(request.peer),
                ..Outstanding::new(
                    kind.map_or("write", |(_, name)| name),
                    if is_refused { Awaited::Backoff } else { Awaited::Device },
                )
            })
        })
    }

    fn describe_posted(&self) -> impl Iterator<Item = Outstanding> {
        self.matchers.iter().zip([false, true]).flat_map(move |(matcher, is_tagged)| {
            matcher.posted_patterns().map(move |(pattern, recv)| {
                let len = match recv.iovs {
                    Parked::One(iovs) => Some(iovs.total()),
                    Parked::Many(list) => Some(self.iov_lists[list].total()),
                    Parked::Multi => None,
                };
                Outstanding {
                    context: Some(recv.context as u64),
                    peer: pattern.source.and_then(|id| self.name_peer(PeerId(id))),
                    tag: is_tagged.then_some(pattern.tag & !pattern.ignore),
                    ignore: pattern.ignore,
                    progress: len.map(|len| (0, len)),
                    ..Outstanding::new("receive", Awaited::Message)
                }
            })
        })
    }

    fn describe_rxe(&self, rxe: &Rxe) -> Outstanding {
        let is_reading = rxe.fetch.as_ref().is_some_and(|fetch| fetch.reads > 0);
        let rest = if is_reading { Awaited::Device } else { Awaited::Bytes };
        let (kind, context, awaits) = match &rxe.dest {
            Dest::Unmatched if rxe.ticket.is_some() => ("claimed message", None, Awaited::Receive),
            Dest::Unmatched => ("unexpected message", None, Awaited::Receive),
            Dest::Recv(recv) => ("receive", Some(recv.context as u64), rest),
            Dest::Window(_) | Dest::Closed => ("peer's write", None, rest),
        };
        Outstanding {
            context,
            peer: self.name_peer(rxe.peer),
            tag: rxe.tag,
            progress: Some((rxe.flow.received, rxe.flow.len)),
            ..Outstanding::new(kind, awaits)
        }
    }

    pub(crate) fn peer_info(&self, port: &Port, fi_addr: FiAddr) -> Result<PeerInfo, Error> {
        let addr = self.av().lookup(fi_addr)?;
        let peer = self.peers.find(&addr).map(|id| &self.peers[id]);
        let path = peer.and_then(|peer| peer.path.as_ref());
        let state = peer.map_or(PeerState::Cold, |peer| {
            let owes_handshake = peer.control.iter().any(|it| matches!(it, Control::Handshake));
            match (&peer.state, peer.state.end().or(peer.numbering.gap.as_ref())) {
                (_, Some(error)) => PeerState::Failed(error.clone()),
                (State::Unresponsive(resync), _) if resync.has_failed() => {
                    PeerState::Failed(resync.error.clone())
                }
                _ if path.is_none() && !peer.is_busy => PeerState::Cold,
                (State::Connected, _) if peer.features().is_some() && !owes_handshake => {
                    PeerState::Ready
                }
                _ => PeerState::Greeting,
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
