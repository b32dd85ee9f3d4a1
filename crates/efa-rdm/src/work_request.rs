//! Posts a packet or an RDMA request to the device, and records it until its CQE arrives.

use efa_core::internal::{Completions, Iovs, Stager};
use efa_core::{Error, Fault, Flags, Iov, Msg};
use efa_device::internal::{Port, QpVisitor};
use efa_device::{Caps, FillResult, Outgoing, PostError, Qp, Remote, Route, Sge, Writer};

use crate::hmem::is_on_accelerator;
use crate::hmem::local_read::Waiter;
use crate::peer::{Path, PeerId};
use crate::pke_pool::PkeList;
use crate::pool::{Id, Pool};
use crate::proto::batch::Batch;
use crate::rx::Rxe;
use crate::tx::Txe;
use crate::wire::{Emit, Sender};

/// The result of posting to the device.
pub(crate) type PostResult<T = ()> = Result<T, PostError>;

/// The completion flags of a write.
pub(crate) const WRITE: Flags = Flags::RMA.union(Flags::WRITE);
/// The completion flags of a read.
pub(crate) const READ: Flags = Flags::RMA.union(Flags::READ);

/// Returns the completion flag for a message with this tag.
#[inline]
pub(crate) fn kind_flag(tag: Option<u64>) -> Flags {
    if tag.is_some() { Flags::TAGGED } else { Flags::MSG }
}

/// What is needed to write the completion of a send, read, write or atomic.
#[derive(Clone, Copy, Debug)]
pub(crate) struct CompletionInfo {
    pub(crate) context: usize,
    pub(crate) flags: Flags,
}

impl CompletionInfo {
    /// Stands in for an operation that has no completion.
    pub(crate) const NONE: Self = Self { context: 0, flags: Flags::empty() };

    /// `kind` holds the flags that the completion reports, such as [`WRITE`].
    #[inline]
    pub(crate) fn new(kind: Flags, msg: &Msg, context: usize) -> Self {
        Self { context, flags: kind | msg.flags & (Flags::COMPLETION | Flags::QUIET) }
    }

    #[inline]
    pub(crate) fn of_send(msg: &Msg, context: usize) -> Self {
        Self::new(Flags::SEND | kind_flag(msg.tag), msg, context)
    }

    /// Writes the completion. A success is written only if the caller asked for it.
    #[inline(always)]
    pub(crate) fn complete(self, error: Option<Error>, to: &mut Completions) {
        to.finish_op(self.context, self.flags, error);
    }
}

/// A request that the device has accepted and not yet completed. Its pool id is its `wr_id`.
#[derive(Debug)]
pub(crate) struct WorkRequest {
    pub(crate) peer: PeerId,
    pub(crate) owner: Owner,
    pub(crate) opcode: Opcode,
    /// After RNR: the bytes that were copied into the request, until it is posted again.
    pub(crate) rnr_copy: PkeList,
}

impl WorkRequest {
    #[inline]
    pub(crate) fn construct(peer: PeerId, owner: Owner, opcode: Opcode) -> Self {
        Self { peer, owner, opcode, rnr_copy: PkeList::default() }
    }
}

/// What a work request belongs to, which decides how its CQE is handled.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Owner {
    /// The request is a whole operation, which needs no txe. A message or an atomic has a `msg_id`.
    Operation(CompletionInfo, Option<u32>),
    /// The requests of a batch, which all have this one record.
    Batch(Batch),
    Txe(Id<Txe>),
    /// A control packet that asks for more of an incoming transfer.
    Rxe(Id<Rxe>),
    /// An RDMA read of part of an incoming long-read transfer.
    LongRead(Id<Rxe>),
    /// An RDMA read from this slot of host memory into accelerator memory.
    LocalRead(u8, Waiter),
    /// A response that a peer's operation waits for. Closing waits for its delivery.
    Response,
    /// A PEER_ERROR about a local operation. Closing waits for its delivery.
    Abort,
    /// A control packet on whose effect local operations wait.
    Query,
    /// A packet whose CQE only shows whether the peer is still there.
    Probe,
    /// A handshake. Closing does not wait for its delivery.
    Handshake,
    /// A handshake with a resync header.
    Resync,
}

/// The kind of a work request, with the arguments that are needed to post it again.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Opcode {
    /// `tail` is the part of the payload that the device reads from the caller's buffer.
    Send {
        tail: Option<Sge>,
    },
    Read,
    /// `local` is `None` if the bytes were copied to a device buffer.
    Write {
        local: Option<Sge>,
        to: Remote,
        immediate: Option<u32>,
    },
}

/// The bytes that follow the header in a packet.
pub(crate) trait PacketPayload {
    fn size(&self) -> usize;

    /// Copies all but the last `tail` bytes, which [`zero_copy`](Self::zero_copy) has returned.
    fn copy_out(self, tail: usize, to: &mut Writer<'_>) -> Result<(), Fault>;

    /// Returns the end of the payload, or all of it, if the device may read that in place.
    #[inline(always)]
    fn zero_copy(&self) -> Option<Iov> {
        None
    }
}

impl PacketPayload for &[u8] {
    #[inline]
    fn size(&self) -> usize {
        self.len()
    }

    #[inline(always)]
    fn copy_out(self, _: usize, to: &mut Writer<'_>) -> Result<(), Fault> {
        to.put_all(self);
        Ok(())
    }
}

/// An atomic's operands, and the values that it compares.
impl PacketPayload for [&[Iov]; 2] {
    #[inline]
    fn size(&self) -> usize {
        self[0].total() + self[1].total()
    }

    #[inline(always)]
    fn copy_out(self, _: usize, to: &mut Writer<'_>) -> Result<(), Fault> {
        self[0].copy_out(0, usize::MAX, to)?;
        if self[1].is_empty() { Ok(()) } else { self[1].copy_out(0, usize::MAX, to) }
    }
}

/// The part of a caller's buffer that goes in one packet.
#[derive(Clone, Copy)]
pub(crate) struct Segment<'a> {
    pub(crate) iovs: &'a [Iov],
    pub(crate) offset: usize,
    pub(crate) len: usize,
    /// The device should read the bytes in place if it can reach them.
    pub(crate) is_zero_copy: bool,
}

impl PacketPayload for Segment<'_> {
    #[inline]
    fn size(&self) -> usize {
        self.len
    }

    #[inline(always)]
    fn copy_out(self, tail: usize, to: &mut Writer<'_>) -> Result<(), Fault> {
        self.iovs.copy_out(self.offset, self.len - tail, to)
    }

    #[inline(always)]
    fn zero_copy(&self) -> Option<Iov> {
        match self.iovs {
            _ if !self.is_zero_copy => None,
            [only] => only.part(self.offset, self.len),
            many => {
                let last = many.parts(self.offset, self.len).last();
                last.filter(|iov| iov.size() == self.len || is_on_accelerator(iov))
            }
        }
    }
}

/// A part of a buffer that the accelerator's runtime copies.
pub(crate) struct StagedSegment<'a> {
    pub(crate) stager: &'a mut Stager,
    pub(crate) offset: usize,
    pub(crate) len: usize,
}

impl PacketPayload for StagedSegment<'_> {
    fn size(&self) -> usize {
        self.len
    }

    fn copy_out(self, _: usize, to: &mut Writer<'_>) -> Result<(), Fault> {
        self.stager.copy_out(self.offset, self.len, to)
    }
}

/// Takes packets: a port, or one of its queue pairs.
pub(crate) trait PostSend {
    fn post_send<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> PostResult;
}

impl PostSend for &mut Port {
    #[inline(always)]
    fn post_send<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> PostResult {
        self.send(route, packet, fill)
    }
}

/// A queue pair whose type is known at compile time, as an inline fast path has it.
pub(crate) struct TypedQp<'a, Q>(&'a mut Q);

impl<Q: Qp> PostSend for TypedQp<'_, Q> {
    #[inline(always)]
    fn post_send<F: FillResult>(
        &mut self,
        route: &Route,
        packet: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> PostResult {
        // If a fast path's post fails, the general path posts the packet again.
        self.0.send(route, packet.will_retry(true), fill)
    }
}

/// Posts packets to one peer. Where its fields are constants, so is the layout of a header.
pub(crate) struct PacketPoster<'a, Q> {
    queue: Q,
    route: &'a Route,
    peer: PeerId,
    sender: Sender,
    packet_size: usize,
    ignores_keys: bool,
    /// The device reports a CQE for each packet. Otherwise a packet is complete once posted.
    pub(crate) gets_cqe: bool,
}

impl<'a> PacketPoster<'a, &'a mut Port> {
    /// Returns a poster that works on any path.
    #[inline]
    pub(crate) fn new(port: &'a mut Port, peer: PeerId, path: &'a Path) -> Self {
        let Path { ref route, sender, ref caps, .. } = *path;
        let Caps { packet_size, ignores_keys, finished_once_posted, .. } = *caps;
        Self {
            queue: port,
            route,
            peer,
            sender,
            packet_size,
            ignores_keys,
            gets_cqe: !finished_once_posted,
        }
    }
}

impl<'a, Q: Qp> PacketPoster<'a, TypedQp<'a, Q>> {
    /// Returns a poster for `qp` if that device identifies senders, so that packets need not.
    #[inline]
    pub(crate) fn without_sender(qp: &'a mut Q, peer: PeerId, path: &'a Path) -> Option<Self> {
        let Caps { packet_size, names_sender, ignores_keys, finished_once_posted, .. } = *qp.caps();
        let (queue, route, sender) = (TypedQp(qp), &path.route, Sender::default());
        let gets_cqe = !finished_once_posted;
        names_sender.then_some(Self {
            queue,
            route,
            peer,
            sender,
            packet_size,
            ignores_keys,
            gets_cqe,
        })
    }

    /// Returns a poster for an adapter's `qp` if packets carry the connid header and no raw
    /// address, as they do after the handshake (section 4.4).
    #[inline]
    pub(crate) fn with_connid(qp: &'a mut Q, peer: PeerId, path: &'a Path) -> Option<Self> {
        let sender = Sender { raw_addr: None, connid: Some(path.sender.connid?) };
        let (packet_size, route) = (qp.caps().packet_size, &path.route);
        Some(Self {
            queue: TypedQp(qp),
            route,
            peer,
            sender,
            packet_size,
            ignores_keys: false,
            gets_cqe: true,
        })
    }
}

impl<Q: PostSend> PacketPoster<'_, Q> {
    /// Returns how many bytes fit in a packet after `header`.
    #[inline]
    pub(crate) fn max_payload(&self, header: &impl Emit) -> usize {
        self.packet_size - header.size(&self.sender)
    }

    #[inline(always)]
    pub(crate) fn post(
        &mut self,
        header: impl Emit + Copy,
        payload: impl PacketPayload,
        owner: Owner,
        wrs: &mut Pool<WorkRequest>,
    ) -> PostResult {
        let sender = self.sender;
        let in_place = if self.gets_cqe { payload.zero_copy() } else { None };
        let tail =
            in_place.and_then(|iov| if self.ignores_keys { iov.keyless_sge() } else { iov.sge() });
        let tail_len = tail.map_or(0, |tail| tail.size() as usize);
        let copied = payload.size() - tail_len;
        let header_len = header.size(&sender);
        // Recorded before the post, so that its fields need not be kept across calls into the device.
        let wr = WorkRequest::construct(self.peer, owner, Opcode::Send { tail });
        let id = if self.gets_cqe { Some(wrs.alloc(wr)) } else { None };
        let token = id.map_or(0, |id| id.to_wire().into());
        let posted = self.queue.post_send(
            self.route,
            Outgoing::new(header_len + copied).header_len(header_len).tail(tail).token(token),
            #[inline(always)]
            move |mut packet| {
                header.emit(&sender, &mut packet);
                if tail.is_some() && copied == 0 {
                    Ok(())
                } else {
                    payload.copy_out(tail_len, &mut packet)
                }
            },
        );
        if let (Err(_), Some(id)) = (posted, id) {
            wrs.roll_back(id);
        }
        posted
    }
}

/// An RDMA opcode with its local memory and, for a write, its immediate.
#[derive(Clone, Copy)]
pub(crate) enum RdmaOp<'a> {
    Read(Sge),
    /// The flag asks for a high packet rate.
    Write(Sge, Option<u32>, bool),
    /// A write from a copy in a device buffer, for an inject or for unregistered memory.
    WriteCopy(&'a [Iov], Option<u32>),
}

/// An RDMA read or write, which is posted on the queue pair that it visits.
pub(crate) struct RdmaRequest<'a> {
    pub(crate) peer: PeerId,
    pub(crate) route: &'a Route,
    pub(crate) op: RdmaOp<'a>,
    pub(crate) remote: Remote,
    pub(crate) owner: Owner,
    pub(crate) wrs: &'a mut Pool<WorkRequest>,
}

impl QpVisitor for RdmaRequest<'_> {
    type Output = PostResult;

    #[inline(always)]
    fn visit(self, qp: &mut impl Qp) -> PostResult {
        let Self { peer, route, op, remote: to, owner, wrs } = self;
        let opcode = match op {
            RdmaOp::Read(_) => Opcode::Read,
            RdmaOp::Write(sge, immediate, _) => Opcode::Write { local: Some(sge), to, immediate },
            RdmaOp::WriteCopy(_, immediate) => Opcode::Write { local: None, to, immediate },
        };
        // Recorded before the post, so that its fields need not be kept across calls into the device.
        let id = wrs.alloc(WorkRequest::construct(peer, owner, opcode));
        let token = id.to_wire().into();
        match op {
            RdmaOp::Read(sge) => qp.read(route, sge, to, token),
            RdmaOp::Write(sge, immediate, hint) => {
                qp.write_with_hint(route, sge, to, immediate, token, hint)
            }
            RdmaOp::WriteCopy(iovs, immediate) => {
                let len = iovs.total();
                qp.write_copy(route, len, to, immediate, token, |mut to| {
                    iovs.copy_out(0, len, &mut to)
                })
            }
        }
        .inspect_err(|_| wrs.roll_back(id))
    }
}
