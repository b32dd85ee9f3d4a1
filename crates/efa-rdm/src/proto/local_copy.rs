//! Long messages within one host, which are copied once, from one buffer to the other. This is an
//! addition to long-CTS, used only on shared memory.
//!
//! The RTM offers the sender's buffer. Once a receive has matched, the receiver copies all of it, or
//! asks for the second half with PUSH and copies the first meanwhile. It then sends EOR. It may
//! instead send a CTS, at first or after a failed copy, and the whole message then comes in packets.

mod chooser;

use std::time::Duration;

use efa_core::internal::TransferKey;
use efa_core::{Access, Domain, Iov, MemoryKind, RmaIov};
use efa_device::internal::{PeerMemory, Port};

pub(crate) use self::chooser::Choosers;
use self::chooser::Method;
use crate::base_ep::BaseEp;
use crate::peer::PeerId;
use crate::pool::Id;
use crate::proto::{PacketError, PacketResult};
use crate::rx::{Dest, Rx, Rxe};
use crate::scheduler::control::{self, Control};
use crate::tx::{Segmenter, Stage, Tx, Txe};
use crate::wire::{Body, Ids, Push, Pushed};
use crate::work_request::{Owner, PostResult};

/// The halves meet at the end of a page, so that the two sides work on different pages.
const PAGE: usize = 4096;

/// The receiver's state of a message whose buffer was offered.
#[derive(Debug)]
pub(crate) struct LocalCopy {
    source: RmaIov,
    /// The receiver has acted on the offer.
    pub(super) has_started: bool,
    /// How the message moves and since when, if that was a choice.
    choice: Option<(Method, Duration)>,
    /// While the sender copies: its key, and whether the receiver's half is copied.
    push: Option<(TransferKey, bool)>,
}

impl LocalCopy {
    pub(super) fn offered(source: RmaIov) -> Box<Self> {
        Box::new(Self { source, has_started: false, choice: None, push: None })
    }

    /// Revokes the sender's key, before the buffer is returned, and records how long the message took.
    pub(super) fn finish(self, choosers: &mut Choosers, peer: PeerId) {
        if let Some((method, start)) = self.choice {
            let len = self.source.len as usize;
            choosers.of(peer, len).finish(method, len, start..efa_os::host::now());
        }
    }
}

/// Returns the key with which a new message's receiver may read it, if that could be faster.
pub(super) fn offer(out: &mut Segmenter<'_>) -> Option<TransferKey> {
    let &[iov] = &out.txe.iovs[..] else { return None };
    (out.txe.len > out.settings.max_medium_size && !out.txe.is_inject).then_some(())?;
    out.port.peer_memory(&out.path.route)?;
    TransferKey::construct(out.domain, iov, Access::REMOTE_READ)
}

/// Starts to copy a matched message, or else asks for it in packets.
pub(crate) fn start(
    tx: &mut Tx,
    rx: &mut Rx,
    ep: &mut BaseEp,
    port: &mut Port,
    id: Id<Rxe>,
) -> PostResult {
    let Some(Rxe {
        peer,
        reassembly,
        local_copy: Some(state),
        dest: Dest::Recv(recv),
        error: None,
        ..
    }) = rx.rxes.get_mut(id)
    else {
        return Ok(());
    };
    let (peer, len, source) = (*peer, reassembly.len, state.source);
    let to = recv.iovs.first().and_then(|iov| iov.part(0, len));
    let to = to.filter(|to| source.len == len as u64 && to.desc().kind() == MemoryKind::Host);
    let memory = ep.peers[peer].path.as_ref().and_then(|path| port.peer_memory(&path.route));
    let (Some(to), Some(memory)) = (to, memory) else {
        end(rx, ep, id, false);
        return Ok(());
    };
    let is_mapped = memory.maps_transfer(source.key, source.addr, len);
    if state.choice.is_none() && memory.allows_system_calls() {
        state.choice = Some((rx.choosers.of(peer, len).start(), efa_os::host::now()));
    }
    let halves =
        state.choice.filter(|it| it.0 == Method::Halves).and_then(|_| split(ep.domain(), to));
    let Some((first, key)) = halves else {
        let is_copied =
            is_mapped && copy(ep, port, peer, to, source, Access::REMOTE_READ).is_some();
        end(rx, ep, id, is_copied);
        return Ok(());
    };
    let ids = Ids { send_id: reassembly.send_id, recv_id: id.to_wire() };
    let push = Push { ids, offset: first.size() as u64, to: key.iov() };
    control::post_header(&mut tx.wrs, ep, port, peer, Body::Push(push), Owner::Rxe(id))?;
    let has_pulled = copy(ep, port, peer, first, source, Access::REMOTE_READ).is_some();
    (state.has_started, state.push) = (true, Some((key, has_pulled)));
    Ok(())
}

/// Returns the receiver's part of `to`, and a key for the sender's.
fn split(domain: &Domain, to: Iov) -> Option<(Iov, TransferKey)> {
    let middle = ((to.addr() + to.size() / 2) / PAGE * PAGE).saturating_sub(to.addr());
    let key =
        TransferKey::construct(domain, to.part(middle, to.size() - middle)?, Access::REMOTE_WRITE)?;
    Some((to.part(0, middle)?, key))
}

/// Copies between `here` and the start of the peer's range `there`.
fn copy(
    ep: &BaseEp,
    port: &mut Port,
    peer: PeerId,
    here: Iov,
    there: RmaIov,
    access: Access,
) -> Option<()> {
    let memory = port.peer_memory(&ep.peers[peer].path.as_ref()?.route)?;
    (0..here.size()).step_by(PeerMemory::MAX_COPY).try_for_each(|done| {
        let part =
            here.part(done, (here.size() - done).min(PeerMemory::MAX_COPY))?.keyless_sge()?;
        memory.copy_transfer(part, there.key, there.addr.checked_add(done as u64)?, access).ok()
    })
}

pub(super) fn on_push(tx: &mut Tx, ep: &mut BaseEp, peer: PeerId, push: &Push) -> PacketResult {
    tx.find(peer, push.ids.send_id)?;
    ep.peers.queue_control(peer, Control::Push(Box::new(*push)));
    Ok(())
}

/// Copies the part of a message that its receiver has asked for.
pub(crate) fn push(
    tx: &mut Tx,
    ep: &mut BaseEp,
    port: &mut Port,
    peer: PeerId,
    &Push { ids, offset, to }: &Push,
) {
    let txe = tx.find(peer, ids.send_id).ok().filter(|txe| txe.transfer_key.is_some());
    let here = txe
        .and_then(|txe| txe.iovs.first()?.part(offset.try_into().ok()?, to.len.try_into().ok()?));
    let is_done =
        here.and_then(|here| copy(ep, port, peer, here, to, Access::REMOTE_WRITE)).is_some();
    // The receiver waits for it, and the next entries may be long copies too.
    ep.peers[peer]
        .control_queue
        .push_front(Control::Pushed(Pushed { recv_id: ids.recv_id, is_done }));
}

pub(super) fn on_pushed(
    rx: &mut Rx,
    ep: &mut BaseEp,
    peer: PeerId,
    pushed: &Pushed,
) -> PacketResult {
    let id = Id::from_wire(pushed.recv_id);
    let rxe = rx.rxes.get_mut(id).filter(|rxe| rxe.peer == peer);
    let push = rxe.and_then(|rxe| rxe.local_copy.as_mut()?.push.take());
    let (key, has_pulled) = push.ok_or(PacketError::Stale("it answers no PUSH"))?;
    key.end_after_use();
    end(rx, ep, id, has_pulled && pushed.is_done);
    Ok(())
}

/// Completes a message that `is_copied`, and otherwise asks for all of it in packets.
fn end(rx: &mut Rx, ep: &mut BaseEp, id: Id<Rxe>, is_copied: bool) {
    let Some(rxe) = rx.rxes.get_mut(id) else { return };
    let (reassembly, recv_id) = (&mut rxe.reassembly, id.to_wire());
    rxe.local_copy.iter_mut().for_each(|state| state.has_started = true);
    if is_copied {
        // The EOR stands in for a RECEIPT.
        (reassembly.received, reassembly.granted, rxe.wants_receipt) =
            (reassembly.len, reassembly.len, false);
        ep.peers
            .schedule(rxe.peer)
            .control_queue
            .push_front(Control::Eor(Ids { send_id: reassembly.send_id, recv_id }));
        rx.try_complete(ep, id);
    } else {
        ep.peers.queue_control(rxe.peer, Control::Cts(id));
    }
}

/// Handles the EOR of a message that was offered. Returns `false` if the txe is no such message.
pub(super) fn on_eor(txe: &mut Txe) -> bool {
    let key = txe.transfer_key.take().map(TransferKey::end_after_use);
    if key.is_some() {
        (txe.stage, txe.sent) = (Stage::Sent, txe.len);
    }
    key.is_some()
}
