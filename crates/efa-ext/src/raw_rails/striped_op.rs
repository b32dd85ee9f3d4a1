//! One write or read of a rail group (a *transfer*), split into RDMA requests (*pieces*).

use crate::{Error, FiAddr, Flags, Layout, Msg, RailDesc, RawEp, RmaIov, Segment};
use efa_core::internal::{Completions, IovList};
use efa_rdm::internal::{Posted, RailEp};

/// The smallest stripe. Fewer bytes are not worth a rail of their own.
const MIN_STRIPE: usize = 64 << 10;
/// The largest stripe. More would load the rails unevenly.
const MAX_STRIPE: usize = 1 << 20;
/// The most pieces behind one doorbell.
pub(super) const BATCH: usize = 64;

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

    /// Posts a batch of pieces with `context` behind one doorbell of `ep`, which is rail `index` and
    /// has the peer at `to`. It has no piece if `ep` is full.
    pub(super) fn post(
        &mut self,
        (index, ep): (usize, &mut RawEp),
        to: FiAddr,
        context: usize,
    ) -> Posted {
        let (local, remote) = (self.locals[index], self.remote.on(index));
        let (segments, (at, done)) = (self.layout.segments(), self.next);
        let rest = segments.get(at..).unwrap_or_default();
        let whole = rest.first().unwrap_or(&Segment { local: 0, remote: 0, len: 0 });
        let len = (whole.len - done).min(self.stripe);
        let first = [Segment { local: whole.local + done, remote: whole.remote + done, len }];
        let is_alone = rest.is_empty() || (segments.len() == 1 && len == whole.len);

        let mut posted = Posted::default();
        if let Some(data) = self.immediate.filter(|_| is_alone) {
            let here = [local.part(whole.local, len).expect("the layout was checked")];
            let there =
                RmaIov { addr: remote.addr + whole.remote as u64, len: len as u64, ..remote };
            let msg = Msg::to(to).data(data).delivery_complete();
            match ep.write(&here, &[there], msg, context, Flags::COMPLETION) {
                Ok(()) => (posted.pieces, posted.completions) = (1, 1),
                Err(Error::Again) => {}
                Err(error) => posted.error = Some(error),
            }
            self.has_posted_immediate = posted.pieces > 0;
        } else {
            let count = self.layout.count_within(at, (self.stripe, BATCH));
            let pieces = if len < whole.len { &first } else { &rest[..count] };
            let kind = self.flags & (Flags::READ | Flags::WRITE);
            posted = ep.post_pieces((kind, None), (local, remote), pieces, (to, context));
        }
        if posted.pieces > 0 {
            self.next =
                if done + len < whole.len { (at, done + len) } else { (at + posted.pieces, 0) };
        }
        self.error = posted.error.take().map(Box::new);
        self.posted += posted.pieces;
        posted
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
