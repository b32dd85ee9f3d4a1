//! The subprotocols of protocol v4. Each module holds both the sending and the receiving side.
//!
//! Section numbers refer to `prov/efa/docs/efa_rdm_protocol_v4.md` in libfabric 2.6.0. The
//! additions of efa-rs are in `docs/reference/wire.md`.
//!
//! | Module | Subprotocols | Section |
//! |---|---|---|
//! | [`select`] | the choice among them | |
//! | [`handshake`] | handshake | 2 |
//! | [`message`] | eager and medium messages, and what all messages share | 3.2 |
//! | [`long_cts`] | long-CTS flow control, for messages, writes and reads | 3.2 |
//! | [`emulated_write`], [`emulated_read`], [`atomic`] | emulated one-sided operations | 3.3 |
//! | [`responder`] | the completions and errors at the target of one-sided operations | 3.3 |
//! | [`long_read`] | long-read and runting-read transfers, READ_NACK | 4.1, 4.5, 4.7 |
//! | [`delivery_complete`] | RECEIPT | 4.2 |
//! | [`direct_rma`] | reads and writes by the device's RDMA | 4.1, 4.6 |
//! | [`in_order`] | writes that keep aligned 128 bytes in order | |
//! | [`peer_error`] | PEER_ERROR | libfabric after 2.6.0 |
//! | [`local_rma`] | reads, writes and atomics within one host, ACCESSED | addition |
//! | [`local_copy`] | long messages within one host, PUSH | addition |
//! | [`backlog`] | limits on buffered data, THROTTLE | addition |
//! | [`rail`] | notices between the rails of groups | addition |

pub(crate) mod atomic;
pub(crate) mod backlog;
pub(crate) mod batch;
pub(crate) mod delivery_complete;
pub(crate) mod direct_rma;
pub(crate) mod emulated_read;
pub(crate) mod emulated_write;
pub(crate) mod handshake;
mod in_order;
pub(crate) mod local_copy;
pub(crate) mod local_rma;
pub(crate) mod long_cts;
pub(crate) mod long_read;
pub(crate) mod message;
pub(crate) mod peer_error;
pub(crate) mod rail;
pub(crate) mod responder;
pub(crate) mod select;

use efa_core::internal::Iovs;
use efa_core::{Error, Fault};
use efa_device::internal::Port;
use efa_device::{PostError, Reader};

use crate::base_ep::BaseEp;
use crate::engine::Engine;
use crate::hmem::Mover;
use crate::peer::PeerId;
use crate::pool::Id;
use crate::proto::select::{Rma, RmaMethod};
use crate::tx::{Op, Segmenter, Stage, Tx, Txe};
use crate::wire::Body;
use crate::work_request::PostResult;

/// The result of handling a packet.
pub(crate) type PacketResult<T = ()> = Result<T, PacketError>;

/// Why a well-formed packet is dropped.
#[derive(Clone, Copy)]
pub(crate) enum PacketError {
    /// The packet may just be late, and dropping it leaves nobody waiting.
    Stale(&'static str),
    /// Dropping the packet leaves a transfer unfinished, so its sender is banned.
    Fatal(&'static str),
}

/// Passes a packet to its subprotocol. A packet with a `msg_id` must not be ahead of its turn.
#[inline]
pub(crate) fn dispatch(
    engine: &mut Engine,
    peer: PeerId,
    body: &Body,
    payload: Reader<'_>,
) -> PacketResult {
    let Engine { ep, tx, rx, .. } = engine;
    match body {
        Body::Rtm(rtm) => message::on_rtm(rx, ep, peer, rtm, payload)?,
        Body::Rtw(rtw) => emulated_write::on_rtw(rx, ep, peer, rtw, payload)?,
        Body::Rtr(rtr) => emulated_read::on_rtr(tx, ep, peer, rtr)?,
        Body::ReadRsp(response) => emulated_read::on_read_rsp(tx, ep, peer, response, payload)?,
        Body::Rta(rta) => atomic::on_rta(ep, peer, rta, payload)?,
        Body::AtomRsp(response) => atomic::on_atom_rsp(tx, ep, peer, response, payload)?,
        Body::Cts(cts) => long_cts::on_cts(tx, ep, peer, cts)?,
        Body::CtsData(data) => long_cts::on_cts_data(tx, rx, ep, peer, data, payload)?,
        Body::Receipt(receipt) => delivery_complete::on_receipt(tx, ep, peer, receipt)?,
        Body::Eor(ids) => long_read::on_eor(tx, ep, peer, ids)?,
        Body::ReadNack(ids) => long_read::on_read_nack(tx, ep, peer, ids)?,
        Body::Fetched(ids) => long_read::on_fetched(tx, ep, peer, ids)?,
        Body::Confirm(ids) => long_read::on_confirm(rx, ep, peer, ids)?,
        Body::PeerError(error) => peer_error::on_peer_error(tx, rx, ep, peer, error)?,
        Body::Accessed(accessed) => local_rma::on_accessed(ep, peer, accessed),
        Body::Push(push) => local_copy::on_push(tx, ep, peer, push)?,
        Body::Pushed(pushed) => local_copy::on_pushed(rx, ep, peer, pushed)?,
        Body::Throttle(throttle) => backlog::on_throttle(&mut ep.peers[peer], throttle),
        Body::Handshake(handshake) => handshake::on_handshake(engine, peer, handshake),
    }
    Ok(())
}

/// Posts the next packet or RDMA request of a txe. Returns whether it has another one ready.
pub(crate) fn post_next(
    tx: &mut Tx,
    ep: &mut BaseEp,
    port: &mut Port,
    id: Id<Txe>,
) -> PostResult<bool> {
    let Some(txe) = tx.txes.get_mut(id).filter(|txe| txe.error.is_none()) else { return Ok(false) };
    let (peer_id, (peer, av)) = (txe.peer, ep.peers.with_av(txe.peer));
    let Some(path) = &peer.path else { return Ok(false) };
    let is_in_order = ep.writes_in_order && in_order::applies_to(txe);
    if txe.stage == Stage::New {
        let method = Rma::of(txe).map(|rma| rma.method(path.for_rdma(), &peer.rdma, &ep.features));
        // Otherwise an inject would be emulated until the handshake has come.
        let must_wait = is_in_order && !peer.rdma.is_known;
        match if must_wait { Some(RmaMethod::AwaitHandshake) } else { method } {
            Some(RmaMethod::AwaitHandshake) => {
                peer.handshake_queue.push(id);
                handshake::request(&mut ep.peers, peer_id);
                return Ok(false);
            }
            Some(method) => direct_rma::start(txe, method, av.domain())?,
            None => {}
        }
        if is_in_order && let Err(error) = in_order::check(txe) {
            tx.fail(ep, id, &error);
            return Ok(false);
        }
        txe.awaits_response |= txe.stage == Stage::New
            && matches!(txe.op, Op::Write(_))
            && select::write_needs_receipt(path, &peer.rdma, txe.info, &ep.completions);
    }
    let (is_first, is_rdma) = (txe.is_unposted(), txe.stage == Stage::Rdma);
    let (path, wrs) = (if is_rdma { path.for_rdma() } else { path }, &mut tx.wrs);
    let (settings, domain) = (&ep.settings, av.domain());
    let out = &mut Segmenter {
        port,
        path,
        id,
        txe,
        wrs,
        settings,
        domain,
        hmem: ep.hmem,
        mover: Mover::Processor,
        gather_limit: usize::MAX,
        is_handed_over: false,
    };
    // The peer reads a long-read transfer by itself.
    let fills_packets = !is_rdma && !out.txe.op.fetches() && out.txe.read_source.is_none();
    if fills_packets
        && out.txe.iovs.may_be_on_gpu()
        && let Err(error) = out.select_mover(&out.txe.iovs.clone())
    {
        tx.stop(ep, id, error, is_first);
        return Ok(false);
    }
    let posted = match (out.txe.stage, &out.txe.op) {
        (Stage::Granted { until }, &Op::ReadResponse(source)) => {
            match emulated_read::post_response(out, &source, until) {
                Err(PostError::Failed(Fault::BAD_REMOTE_KEY)) => {
                    let error = responder::access_error(ep, peer_id, Fault::BAD_REMOTE_KEY);
                    tx.abort(ep, id, error);
                    return Ok(false);
                }
                posted => posted,
            }
        }
        (Stage::Granted { until }, _) => long_cts::post_data(out, until),
        (Stage::Rdma, _) => direct_rma::post(out, is_in_order),
        (_, &Op::Send(tag)) => {
            message::post_rtm(out, tag, &mut peer.next_send_id, peer.throttles_us)
        }
        (_, &Op::Write(target)) => emulated_write::post_rtw(out, target),
        (_, Op::Read(..)) => emulated_read::post_rtr(out),
        (_, &Op::Accessed(accessed)) => out.post(accessed, 0, Stage::Sent),
        (_, Op::Atomic { .. } | Op::ReadResponse(_)) => {
            atomic::post_rta(out, &mut peer.next_send_id)
        }
    };
    if let Err(PostError::Failed(Fault::COPY_FAILED)) = posted {
        tx.stop(ep, id, Error::Copy, is_first);
        return Ok(false);
    }
    posted?;
    let is_handed_over = out.is_handed_over;
    if is_first {
        let (subprotocol, len) = txe.volume(is_rdma);
        ep.traffic.sent.add(subprotocol, len);
    }
    let has_more = matches!(txe.stage, Stage::Partial | Stage::Granted { .. } | Stage::Rdma);
    if is_handed_over {
        tx.txes.discard(id)
    } else {
        tx.try_complete(ep, id)
    }
    Ok(has_more)
}

/// Takes the `len` bytes that a packet's header says follow it.
fn take_segment(mut rest: Reader<'_>, len: u64) -> PacketResult<Reader<'_>> {
    let payload = usize::try_from(len).ok().and_then(|len| rest.take(len));
    payload.ok_or(PacketError::Fatal("the peer sent a segment shorter than it claims"))
}
