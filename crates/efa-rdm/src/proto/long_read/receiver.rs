//! The receiving side of a long-read transfer.

use efa_core::internal::{IovList, Iovs, MrGuard, Pinned};
use efa_core::{Access, Domain, Error, Fault, Iov, RmaIov};
use efa_device::internal::Port;
use efa_device::{Remote, Sge};

use crate::base_ep::BaseEp;
use crate::hmem;
use crate::peer::{Path, PeerId};
use crate::pool::{Id, Pool};
use crate::proto::{PacketError, PacketResult};
use crate::rx::{Dest, Rx, Rxe};
use crate::scheduler::control::Control;
use crate::wire::{Features, Ids, RmaIovArray, RmaIovs};
use crate::work_request::{Owner, PostResult, RdmaOp, RdmaRequest, WorkRequest};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ReadState {
    /// No receive has matched the message.
    Unmatched,
    /// RDMA reads are being posted.
    Posting,
    /// All RDMA reads are posted.
    Posted,
    /// The reads have completed, and the sender's CONFIRM is awaited.
    Confirming,
    /// The payload cannot be read, and the sender has not yet been told.
    Failed,
    /// A READ_NACK is queued or sent, and the sender will start a long-CTS transfer.
    Nacked,
}

/// The RDMA reads that bring one transfer's payload.
#[derive(Debug)]
pub(crate) struct RdmaRead {
    source: RmaIovs,
    /// The offset of the first byte for which no read is posted.
    next: usize,
    /// The registered buffer of the matched receive.
    destination: Vec<Pinned>,
    state: ReadState,
    /// The payload counts only once the sender has confirmed it.
    confirms: bool,
    /// How many reads the device holds. The buffer is in use until there are none.
    pub(crate) posted_wrs: u32,
    /// The status of a read that failed.
    fault: Option<Fault>,
}

impl RdmaRead {
    /// Fails unless `source` covers all `len` bytes, as it must even after a runt.
    pub(crate) fn new(
        source: RmaIovs,
        runt: usize,
        len: usize,
        confirms: bool,
    ) -> PacketResult<Box<Self>> {
        if source.size().is_none_or(|size| size < len) {
            return Err(PacketError::Fatal(
                "the peer's read iovs are shorter than its message or write",
            ));
        }
        let (destination, state) = (Vec::new(), ReadState::Unmatched);
        Ok(Box::new(Self {
            source,
            next: runt,
            destination,
            state,
            confirms,
            posted_wrs: 0,
            fault: None,
        }))
    }

    /// Registers as much of a receive's buffer as a message of `len` bytes fills.
    fn register(&mut self, domain: &Domain, iovs: &[Iov], len: usize) {
        let regions =
            iovs.parts(0, len).map(|iov| Pinned::construct(domain, iov, Access::LOCAL_WRITE));
        match regions.collect() {
            Ok(regions) => (self.destination, self.state) = (regions, ReadState::Posting),
            Err::<_, Error>(error) => {
                tracing::debug!("receiving by copy: {error}");
                self.state = ReadState::Failed;
            }
        }
    }
}

/// Takes the next step of a long-read transfer. Returns `false` while it must wait for the device or the peer.
pub(crate) fn advance(rx: &mut Rx, ep: &mut BaseEp, id: Id<Rxe>) -> bool {
    let Some(rxe) = rx.rxes.get_mut(id) else { return false };
    let Some(read) = &mut rxe.rdma_read else { return true };
    let (peer, reassembly) = (rxe.peer, &mut rxe.reassembly);
    let is_write = matches!(rxe.dest, Dest::Mr(_) | Dest::ClosedMr);
    let ids = Ids { send_id: reassembly.send_id, recv_id: id.to_wire() };
    if read.state == ReadState::Unmatched && rxe.error.is_none() {
        match &rxe.dest {
            Dest::Unexpected => return true,
            Dest::Recv(recv) => read.register(ep.domain(), &recv.iovs, reassembly.len),
            Dest::Mr(_) | Dest::ClosedMr => read.state = ReadState::Posting,
        }
        ep.peers.queue_control(peer, Control::RdmaRead(id));
    }
    match read.state {
        _ if read.posted_wrs > 0 => return false,
        _ if rxe.error.is_some() => {}
        // The EOR need not wait for the runt, whose packets are already with the sender's device.
        ReadState::Posted => {
            reassembly.received += reassembly.len - reassembly.granted;
            reassembly.granted = reassembly.len;
            if read.confirms {
                read.state = ReadState::Confirming;
                ep.peers.queue_control(peer, Control::Fetched(ids));
                return false;
            }
            ep.peers.queue_control(peer, Control::Eor(ids));
        }
        ReadState::Failed if reassembly.received < reassembly.granted => return false,
        ReadState::Failed if ep.peers[peer].may_have(Features::READ_NACK) => {
            read.state = ReadState::Nacked;
            ep.peers.queue_control(peer, Control::ReadNack(ids));
            // A write comes again as a new RTW.
            if is_write {
                rx.rxes.discard(id);
            }
            return false;
        }
        // An old peer takes no READ_NACK. An EOR at least lets its send complete.
        ReadState::Failed => {
            ep.peers.queue_control(peer, Control::Eor(ids));
            let why = "the message cannot be read (is `ulimit -l` reached?), and its sender takes no READ_NACK";
            let (fault, why) =
                read.fault.map_or((Fault::BAD_LOCAL_KEY, Some(why)), |fault| (fault, None));
            let error = rxe.error.insert(ep.error(peer, fault, why));
            if is_write {
                ep.completions.report_async_error(error.clone());
            }
        }
        ReadState::Unmatched | ReadState::Posting | ReadState::Confirming | ReadState::Nacked => {
            return false;
        }
    }
    rxe.rdma_read = None;
    true
}

/// Posts as many of a transfer's RDMA reads as the device has room for.
pub(crate) fn post_reads(
    wrs: &mut Pool<WorkRequest>,
    rx: &mut Rx,
    ep: &mut BaseEp,
    port: &mut Port,
    id: Id<Rxe>,
) -> PostResult {
    let Some(Rxe { peer, rdma_read: Some(read), dest, reassembly, error: None, .. }) =
        rx.rxes.get_mut(id)
    else {
        return Ok(());
    };
    let Some(path) = &ep.peers[*peer].path else { return Ok(()) };
    let Path { route, caps, .. } = path.for_rdma();
    let can_read = caps.rdma_read && ep.features.contains(Features::RDMA_READ);
    let max_len = caps.max_rdma_size.min(ep.settings.read_segment_size);
    while read.state == ReadState::Posting {
        let Some(qp) = port.net(route).filter(|_| can_read) else {
            read.state = ReadState::Failed;
            break;
        };
        let Some(RmaIov { addr, len, key }) =
            read.source.rest(read.next).filter(|_| read.next < reassembly.len)
        else {
            read.state = ReadState::Posted;
            break;
        };
        let len = (len as usize).min(max_len).min(reassembly.len - read.next);
        // What a receive has no room for is not read. A write's region may have closed.
        let (sge, state_without_sge) = match &*dest {
            Dest::Mr(target) => {
                (write_destination(ep.domain(), target, read.next, len), ReadState::Failed)
            }
            Dest::Recv(_) => {
                let iovs: IovList = read.destination.iter().map(Pinned::iov).collect();
                (iovs.parts(read.next, len).next().and_then(|iov| iov.sge()), ReadState::Posted)
            }
            Dest::Unexpected | Dest::ClosedMr => (None, ReadState::Failed),
        };
        let Some(sge) = sge else {
            read.state = state_without_sge;
            break;
        };
        let (op, remote) = (RdmaOp::Read(sge), Remote { addr, key: key as u32 });
        qp.accept(RdmaRequest { peer: *peer, route, op, remote, owner: Owner::LongRead(id), wrs })?;
        (read.next, read.posted_wrs) = (read.next + sge.range().len(), read.posted_wrs + 1);
    }
    rx.try_complete(ep, id);
    Ok(())
}

/// Returns the first SGE for `len` bytes at `offset` of a peer's write, if its keys allow that write.
fn write_destination(domain: &Domain, to: &[RmaIov], offset: usize, len: usize) -> Option<Sge> {
    let guard = MrGuard::new(domain, to, Access::REMOTE_WRITE).ok()?;
    hmem::ranges_for_adapter(&guard).parts(offset, len).next()?.sge()
}

/// Handles the CQE of an RDMA read. After a failed read, the payload is asked for in packets.
pub(crate) fn on_read_completion(
    rx: &mut Rx,
    ep: &mut BaseEp,
    id: Id<Rxe>,
    result: Result<(), Fault>,
) {
    if let Some(read) = rx.rxes.get_mut(id).and_then(|rxe| rxe.rdma_read.as_mut()) {
        read.posted_wrs -= 1;
        if let Err(fault) = result {
            tracing::debug!("receiving by copy, since a read failed: {fault}");
            (read.state, read.fault) = (ReadState::Failed, Some(fault));
        }
        rx.try_complete(ep, id);
    }
}

pub(crate) fn on_confirm(rx: &mut Rx, ep: &mut BaseEp, peer: PeerId, ids: &Ids) -> PacketResult {
    let id = Id::from_wire(ids.recv_id);
    let rxe = rx.rxes.get_mut(id).filter(|rxe| rxe.peer == peer);
    let read =
        rxe.and_then(|rxe| rxe.rdma_read.take_if(|read| read.state == ReadState::Confirming));
    read.ok_or(PacketError::Stale("it confirms a read that awaits no confirmation"))?;
    rx.try_complete(ep, id);
    Ok(())
}

/// Handles the LONGCTS_RTM that follows a READ_NACK. The message keeps its id and its receive.
pub(crate) fn resume_as_long_cts(
    rx: &mut Rx,
    ep: &mut BaseEp,
    key: (PeerId, u32),
    send_id: u32,
    wants_receipt: bool,
) -> PacketResult {
    let stale = PacketError::Stale("it answers no READ_NACK");
    let &id = rx.rxe_map.get(&key).ok_or(stale)?;
    let rxe = rx.rxes.get_mut(id).ok_or(stale)?;
    rxe.rdma_read.take_if(|read| read.state == ReadState::Nacked).ok_or(stale)?;
    (rxe.reassembly.send_id, rxe.wants_receipt) = (send_id, wants_receipt);
    rx.try_complete(ep, id);
    Ok(())
}
