//! One write or read of a rail group (a *transfer*), split into RDMA requests (*pieces*).

use crate::{Error, FiAddr, Flags, Layout, Msg, RailDesc, RawEp, RmaIov, Segment};
use efa_core::internal::{Completions, IovList};

/// The smallest stripe. Fewer bytes are not worth a rail of their own.
const MIN_STRIPE: usize = 64 << 10;
/// The largest stripe. More would load the rails unevenly.
const MAX_STRIPE: usize = 1 << 20;
/// The most pieces behind one doorbell.
pub(super) const BATCH: usize = 32;

#[derive(Debug)]
pub(super) struct StripedOp {
    pub(super) peer: FiAddr,
    /// How many pieces are in flight.
    pub(super) posted: usize,
    pub(super) error: Option<Box<Error>>,
    /// The transfer is in its peer's backlog.
    pub(super) is_queued: bool,
    /// The local buffer, with each rail's descriptor.
    locals: IovList,
    remote: RailDesc,
    layout: Layout,
    /// The index of the next segment to post, and how many of its bytes are posted.
    next: (usize, usize),
    /// The longest piece, in bytes.
    stripe: usize,
    pub(super) immediate: Option<u64>,
    has_posted_immediate: bool,
    /// `READ` or `WRITE`, with the caller's `COMPLETION` and `QUIET` flags.
    flags: Flags,
    pub(super) context: usize,
}

impl StripedOp {
    pub(super) fn construct(
        locals: IovList,
        remote: RailDesc,
        layout: Layout,
        msg: Msg,
        context: usize,
    ) -> Result<Self, Error> {
        let local_len = locals.iter().map(|iov| iov.size()).min().unwrap_or(0);
        let share = layout.check(local_len, remote.size())?.div_ceil(locals.len());
        Ok(Self {
            peer: msg.to,
            posted: 0,
            error: None,
            is_queued: false,
            stripe: share.clamp(MIN_STRIPE, MAX_STRIPE).next_multiple_of(4096),
            locals,
            remote,
            layout,
            next: (0, 0),
            immediate: msg.data,
            has_posted_immediate: false,
            flags: msg.flags,
            context,
        })
    }

    /// Whether a piece can be posted. Pieces land in any order, so the immediate goes last, alone.
    pub(super) fn can_post(&self) -> bool {
        let has_bytes = self.next.0 < self.layout.segments().len();
        let has_immediate = self.immediate.is_some() && !self.has_posted_immediate;
        self.error.is_none() && (has_bytes || (self.posted == 0 && has_immediate))
    }

    /// Fails the transfer with `why`, unless all of it is already posted.
    pub(super) fn stop(&mut self, why: &Error) {
        let has_posted_immediate = self.has_posted_immediate || self.immediate.is_none();
        if !has_posted_immediate || self.next.0 < self.layout.segments().len() {
            self.error.get_or_insert_with(|| why.clone().into());
        }
    }

    pub(super) fn segments_left(&self) -> usize {
        self.layout.segments().len().saturating_sub(self.next.0)
    }

    pub(super) fn is_done(&self) -> bool {
        self.posted == 0 && !self.can_post()
    }

    /// Posts a batch of pieces with context `key` behind one doorbell of `ep`, which is rail
    /// `index` and has the peer at `to`. Returns how many, which is 0 if `ep` is full.
    pub(super) fn post(
        &mut self,
        (index, ep): (usize, &mut RawEp),
        to: FiAddr,
        key: usize,
    ) -> usize {
        let (local, remote) = (self.locals[index], self.remote.on(index));
        let is_read = self.flags.contains(Flags::READ);
        // Delivery complete is free for native RDMA writes.
        let flags = Flags::COMPLETION | Flags::MORE | Flags::DELIVERY_COMPLETE;
        let mut post = |Segment { local: here, remote: there, len }, data: Option<u64>| {
            let iovs = [local.part(here, len).expect("the layout was checked")];
            let ranges = [RmaIov { addr: remote.addr + there as u64, len: len as u64, ..remote }];
            let msg = data.map_or(Msg::to(to), |data| Msg::to(to).data(data));
            if is_read {
                ep.read(&iovs, &ranges, msg, key, flags)
            } else {
                ep.write(&iovs, &ranges, msg, key, flags)
            }
        };
        let (segments, mut count, mut bytes) = (self.layout.segments(), 0, 0);
        let is_one_piece = matches!(segments, [only] if only.len <= self.stripe);
        let immediate = self.immediate.filter(|_| is_one_piece || self.next.0 == segments.len());
        loop {
            let (at, done) = self.next;
            let whole = segments.get(at).unwrap_or(&Segment { local: 0, remote: 0, len: 0 });
            let len = (whole.len - done).min(self.stripe);
            let piece = Segment { local: whole.local + done, remote: whole.remote + done, len };
            match post(piece, immediate) {
                Ok(()) => {}
                Err(Error::Again) => break,
                Err(error) => {
                    self.error = Some(error.into());
                    break;
                }
            }
            self.next = if done + len == whole.len { (at + 1, 0) } else { (at, done + len) };
            (count, bytes) = (count + 1, bytes + len);
            if count == BATCH || bytes >= self.stripe || self.next.0 >= segments.len() {
                break;
            }
        }
        ep.flush();
        self.has_posted_immediate |= immediate.is_some() && count > 0;
        self.posted += count;
        count
    }

    /// Whether the program gets no completion on success.
    pub(super) fn is_unsignaled(&self) -> bool {
        !self.flags.is_signaled()
    }

    /// Completes the transfer.
    pub(super) fn finish(self, completions: &mut Completions) {
        completions.finish_op(self.context, Flags::RMA | self.flags, self.error.map(|it| *it));
    }

    /// Returns the transfer's line of a dump.
    pub(super) fn describe(&self, context: Option<u64>) -> String {
        let kind = if self.flags.contains(Flags::READ) { "read" } else { "write" };
        let (all, peer, posted) = (self.layout.segments().len(), self.peer, self.posted);
        let (context, next) = (context.unwrap_or(0), self.next.0.min(all));
        format!(
            "  {kind}, context {context:#x}, peer {peer}: {next} of {all} segments posted; \
             waits for {posted} pieces on the rails\n"
        )
    }
}
