//! The fast paths of the receive side: posting a receive, and handling a packet that has arrived.

use std::hint::cold_path;

use efa_core::internal::Iovs;
use efa_core::{Error, Flags, Iov, Match};
use efa_device::internal::Port;
use efa_device::{Origin, Reader};

use super::FastPath;
use crate::engine::Engine;
use crate::matching::{Envelope, Label, Pattern, PostedIovs, Recv};
use crate::peer::Liveness;
use crate::pool::Id;
use crate::proto::{atomic, backlog, emulated_write};
use crate::rx::Rxe;
use crate::wire::{AtomRsp, Base, Rta, Rtm, Rtw};
use crate::work_request::kind_flag;
use crate::{Subprotocol, wire};

#[inline(always)]
pub(crate) fn recv(
    engine: &mut Engine,
    port: &mut Port,
    iovs: &[Iov],
    wanted: Match,
    context: usize,
    flags: Flags,
) -> Result<(), Error> {
    let &[iov] = iovs else { return engine.post_recv(port, iovs, &{ wanted }, context, flags) };
    if try_recv(engine, iov, wanted, context, flags).is_none() {
        cold_path();
        return engine.post_recv(port, &[iov], &{ wanted }, context, flags);
    }
    Ok(())
}

/// Handles a packet that has arrived.
#[inline(always)]
pub(crate) fn receive(engine: &mut Engine, from: Origin<'_>, packet: Reader<'_>) {
    #[inline(never)]
    fn out_of_line(engine: &mut Engine, from: Origin<'_>, packet: Reader<'_>) {
        if try_receive(engine, &from, packet).is_none() {
            engine.receive(from, packet);
        }
    }
    let eager = |is_tagged, has_data| Rtm::eager_base(is_tagged, has_data, from.connid.is_none());
    let mut rest = packet;
    // Each arm passes a constant base header, which makes every field's offset a constant.
    let result = match rest.u32() {
        Some(word) if word == eager(true, false).to_u32() => {
            try_receive_eager::<true>(engine, &from, eager(true, false), rest)
        }
        Some(word) if word == eager(true, true).to_u32() => {
            try_receive_eager::<true>(engine, &from, eager(true, true), rest)
        }
        Some(word) if word == eager(false, false).to_u32() => {
            try_receive_eager::<true>(engine, &from, eager(false, false), rest)
        }
        _ => None,
    };
    if result.is_none() {
        cold_path();
        out_of_line(engine, from.rebuilt(), packet);
    }
}

/// Posts a receive of one buffer while no unexpected message is waiting.
#[inline(always)]
fn try_recv(
    engine: &mut Engine,
    iov: Iov,
    wanted: Match,
    context: usize,
    flags: Flags,
) -> Option<()> {
    let Engine { ep, rx, fast_paths, .. } = engine;
    fast_paths.enter()?;
    let source = match wanted.from {
        Some(peer) => Some(ep.peers.cached(peer)?),
        None => None,
    };
    let is_common = !flags.contains(Flags::MULTI_RECV) && rx.recvs.has_room();
    let matcher = Some(rx.recvs.matcher(wanted.tag)).filter(|it| is_common && it.can_append())?;
    matcher.add_posted(
        Pattern::new(wanted, source),
        Recv::new(PostedIovs::One([iov]), context, flags),
    );
    fast_paths.count(FastPath::PostRecv)
}

/// Completes a new receive with an unexpected message that is all here and needs no receipt.
#[inline(always)]
pub(crate) fn try_recv_unexpected(
    engine: &mut Engine,
    id: Id<Rxe>,
    recv: Recv<&[Iov]>,
) -> Option<()> {
    let Engine { ep, rx, fast_paths, .. } = engine;
    fast_paths.enter()?;
    let rxe = rx.rxes.get_mut(id)?;
    (!rxe.needs_peer() && !rxe.wants_receipt && rxe.error.is_none()).then_some(())?;
    (!recv.iovs.may_be_on_gpu()).then_some(())?;
    let (message, key) = (rxe.envelope(ep.peers.fi_addr(rxe.peer)), (rxe.peer, rxe.msg_id));
    rxe.store_buffered(recv.iovs, &mut rx.pkes);
    rx.unmap(id, key);
    rx.rxes.discard(id);
    recv.complete(message, Flags::empty(), &mut ep.completions);
    fast_paths.count(FastPath::RecvUnexpected)
}

/// Delivers an eager message that is next in order straight to a posted receive, without an rxe.
/// The inline copy looks only at the oldest receive.
#[inline(always)]
fn try_receive_eager<const INLINE: bool>(
    engine: &mut Engine,
    from: &Origin<'_>,
    base: Base,
    mut packet: Reader<'_>,
) -> Option<()> {
    let Engine { ep, rx, fast_paths, .. } = engine;
    fast_paths.enter()?;
    let (Rtm { msg_id, tag, cq_data, .. }, sender) = Rtm::parse(base, &mut packet).ok()?;
    let id = ep.peers.connected_sender(from, sender.connid)?;
    let peer = &mut ep.peers[id];
    peer.expects(msg_id).then_some(())?;
    // The inline copy completes before it copies, and another thread may be watching a counter.
    (!INLINE || !ep.completions.counts(Flags::RECV | kind_flag(tag))).then_some(())?;
    let (source, len) = (if INLINE { Some(peer.fi_addr.known()?) } else { None }, packet.len());
    let label = Label { tag: tag.unwrap_or(0), source: id.0 };
    let fits = |recv: &Recv<PostedIovs>| {
        recv.single().filter(|it| it.iovs[0].size() >= len && !it.iovs[0].desc().may_be_on_gpu())
    };
    let matcher = rx.recvs.matcher(tag);
    let recv = if INLINE {
        matcher.take_oldest_if(label, fits)?
    } else {
        matcher.take_posted_if(label, fits)?
    };
    (peer.next_recv_id, peer.liveness) = (msg_id.wrapping_add(1), Liveness::Heard);
    ep.traffic.received.add(Subprotocol::Eager, len);
    // A copy into host memory cannot fail. Copying last spares saving registers across `memcpy`.
    if INLINE {
        recv.complete(
            Envelope { len, tag, data: cq_data, source },
            Flags::empty(),
            &mut ep.completions,
        );
        _ = recv.iovs.copy_in(0, packet);
    } else {
        _ = recv.iovs.copy_in(0, packet);
        let source = ep.peers.fi_addr(id).known();
        recv.complete(
            Envelope { len, tag, data: cq_data, source },
            Flags::empty(),
            &mut ep.completions,
        );
    }
    fast_paths.count(FastPath::ReceiveEager)
}

/// Passes a common packet of a connected peer straight to its handler.
#[inline(always)]
fn try_receive(engine: &mut Engine, from: &Origin<'_>, mut packet: Reader<'_>) -> Option<()> {
    engine.fast_paths.enter()?;
    let base = Base::parse(&mut packet).ok().filter(|base| !base.has(wire::HAS_RAW_ADDR))?;
    if Rtm::is_eager(base.kind) {
        return try_receive_eager::<false>(engine, from, base, packet);
    }
    let Engine { ep, tx, .. } = engine;
    // These handlers return an error only before they have changed anything.
    let id = if base.kind == wire::EAGER_RTW {
        let (Rtw::<[_; 1]> { target, cq_data, .. }, sender) = Rtw::parse(base, &mut packet).ok()?;
        let id = ep.peers.connected_sender(from, sender.connid)?;
        emulated_write::try_eager_rtw(ep, id, &target, cq_data, None, packet).map(|()| id)?
    } else if Rta::has_kind(base.kind) {
        let (rta, sender) = Rta::<[_; 1]>::parse(base, &mut packet).ok()?;
        let id = ep.peers.connected_sender(from, sender.connid)?;
        ep.peers[id].expects(rta.msg_id).then_some(())?;
        atomic::on_rta(ep, id, &rta, packet).ok().map(|()| id)?
    } else {
        let (response, sender) =
            (base.kind == AtomRsp::KIND).then(|| AtomRsp::parse(base, &mut packet))?.ok()?;
        let id = ep.peers.connected_sender(from, sender.connid)?;
        atomic::on_atom_rsp(tx, ep, id, &response, packet).ok().map(|()| id)?
    };
    ep.peers[id].liveness = Liveness::Heard;
    backlog::limit_responses(engine, id);
    engine.fast_paths.count(FastPath::ReceiveOneSided)
}
