//! Writing a direct queue pair's WQEs.

use std::ptr;

use efa_ibv::sys::ibv_sge;
use efa_ibv::{Hint, Operation, Payload, RecvWqe, Refused, WIDE_INLINE};

use super::DirectQp;
use super::slots::{Holder, NONE, Slot};
use crate::internal::{Request, Work};
use crate::verbs::direct_cq::DecodedCqe;
use crate::verbs::qp::raw;
use crate::{Error, Fault, FillResult, Outgoing, PostError, Reader, Route, Sge, Writer};

impl DirectQp {
    #[inline(always)]
    pub(crate) fn try_post(
        &mut self,
        route: &Route,
        work: Work,
        (local, is_inline): (Sge, bool),
        request: Request,
        has_more: bool,
    ) -> bool {
        let Some(entry) = self.state.routes.entries.get(route.index as usize) else { return false };
        let Some(id) = self.state.tx.insert(Slot::of(request, route.index)) else { return false };
        // SAFETY: the slot shows that the queue has room, and `Sge::new` keeps the memory until the
        // request completes. The caller has checked an inline payload's length, and so does `min`.
        unsafe {
            if is_inline {
                let (mut padded, len) = ([0; WIDE_INLINE], WIDE_INLINE.min(local.size() as usize));
                Reader::from_raw(ptr::with_exposed_provenance(local.addr()), len)
                    .copy_to(padded.as_mut_ptr());
                self.qp.send_add(
                    id,
                    operation(work),
                    Payload::Inline(padded.as_ptr(), len as u32),
                    &entry.dest,
                );
            } else {
                self.qp.send_add(id, operation(work), Payload::One(raw(local)), &entry.dest);
            }
        }
        if !(has_more && self.may_batch) {
            self.flush_sends();
        }
        true
    }

    /// Posts a request with a token. Its payload is `head`, what `fill` writes, and the tail of
    /// `packet`. A send has up to two of those, and RDMA has one.
    pub(crate) fn post<F: FillResult>(
        &mut self,
        route: &Route,
        work: Work,
        head: Option<Sge>,
        Outgoing { len, tail, token, .. }: Outgoing,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        let (is_supported, limit, inline_size) = match work {
            Work::Send { .. } => (true, self.caps.packet_size, self.inline_sizes.0),
            Work::Read { .. } => (self.caps.rdma_read, self.caps.max_rdma_size, 0),
            Work::Write { .. } => {
                (self.caps.rdma_write, self.caps.max_rdma_size, self.inline_sizes.1)
            }
        };
        let [head, tail] = [head, tail].map(|sge| sge.filter(|sge| sge.size() > 0));
        let in_place = [head, tail].into_iter().flatten().map(|sge| sge.size() as usize);
        let most_sges = if matches!(work, Work::Send { .. }) { 2 } else { 1 };
        if !is_supported || in_place.clone().count() + usize::from(len > 0) > most_sges {
            return Err(PostError::Failed(Fault::UNSUPPORTED));
        } else if len > self.caps.packet_size || len + in_place.sum::<usize>() > limit {
            return Err(PostError::Failed(Fault::TOO_LONG));
        }
        self.make_send_room()?;
        let state = &mut self.state;
        let entry = state.routes.entries.get(route.index as usize);
        let entry = entry.ok_or(PostError::Failed(Fault::BAD_ROUTE))?;
        let mut padded = [0; WIDE_INLINE];
        let (index, payload) = match (head, tail) {
            (Some(head), Some(tail)) => (NONE, Payload::Two(raw(head), raw(tail))),
            (Some(only), None) | (None, Some(only)) if len == 0 => (NONE, Payload::One(raw(only))),
            (None, None) if (1..=inline_size).contains(&len) => {
                fill(Writer::from(&mut padded[..len])).check()?;
                (NONE, Payload::Inline(padded.as_ptr(), len as u32))
            }
            // The adapter wants a valid lkey even for zero bytes, so they get a buffer too.
            _ => {
                let index = match state.staging.buffer_alloc(len) {
                    Ok(index) => index,
                    // Completions will free buffers.
                    Err(_) if state.tx.in_use().next().is_some() => {
                        return Err(PostError::QueueFull);
                    }
                    Err(error) => {
                        tracing::warn!("cannot copy a payload that has no descriptor: {error}");
                        return Err(PostError::Failed(Fault::BAD_LOCAL_KEY));
                    }
                };
                let buffer = state.staging.buffer(index);
                let (filled, sge) =
                    (fill(buffer.writer(len as u32)).check(), buffer.sge(len as u32));
                filled.inspect_err(|_| state.staging.buffer_release(index))?;
                let payload = match (head, tail) {
                    (Some(head), _) => Payload::Two(raw(head), sge),
                    (_, Some(tail)) => Payload::Two(sge, raw(tail)),
                    _ => Payload::One(sge),
                };
                (index, payload)
            }
        };
        let slot = Slot {
            context: token as usize,
            detail: index.into(),
            link: route.index,
            holder: Holder::General,
        };
        let id = state.tx.insert(slot).expect("room was made");
        // SAFETY: the slot shows that the queue has room. The payload is inline, or a staging buffer, which the
        // slot holds until the CQE, or an `Sge`, which `Sge::new` keeps as long.
        unsafe { self.qp.send_add(id, operation(work), payload, &entry.dest) };
        if !self.may_batch {
            self.flush_sends();
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn try_recv(&mut self, sges: &[Sge], request: Request, has_more: bool) -> bool {
        let Some(id) = self.insert_receive(Slot::of(request, NONE)) else { return false };
        // SAFETY: the slot shows that the queue has room, and `Sge::new` keeps the memory until the
        // receive completes or the queue pair is destroyed. An empty element is never written.
        unsafe {
            match *sges {
                [only] => self.qp.recv_add(&RecvWqe::new(id, raw(only))),
                [] => self.qp.recv_add(&RecvWqe::new(id, self.state.staging.buffer(0).sge(0))),
                _ => {
                    let mut list = [ibv_sge::default(); MAX_RECV_SGES];
                    list.iter_mut().zip(sges).for_each(|(to, &sge)| *to = raw(sge));
                    self.qp.recv_add_list(id, &list[..sges.len().min(self.recv_sges)]);
                }
            }
        }
        if !has_more {
            self.flush_receives();
        }
        true
    }

    pub(crate) fn recv_staged(&mut self) -> Result<bool, Error> {
        let index = self.state.staging.buffer_alloc(self.state.staging.long_size)?;
        let slot = Slot { context: 0, detail: index.into(), link: NONE, holder: Holder::General };
        let Some(id) = self.insert_receive(slot) else {
            self.state.staging.buffer_release(index);
            return Ok(false);
        };
        let state = &mut self.state;
        // SAFETY: the slot shows that the queue has room, and holds the buffer until the CQE.
        unsafe { self.qp.recv_add(&RecvWqe::new(id, state.staging.buffer(index).whole())) };
        Ok(true)
    }

    #[inline(always)]
    pub(crate) fn flush(&mut self) {
        self.flush_sends();
        self.flush_receives();
    }

    #[inline(always)]
    fn flush_sends(&mut self) {
        if let Err(refused) = self.qp.send_flush() {
            self.fail_batch(*refused);
        }
    }

    #[inline(always)]
    fn flush_receives(&mut self) {
        #[cold]
        #[inline(never)]
        fn report(error: std::io::Error) {
            tracing::warn!("cannot post receives: {error}");
        }
        if let Err(error) = self.qp.recv_flush() {
            report(error);
        }
    }

    /// Fails each work request of a batch that rdma-core has dropped.
    #[cold]
    #[inline(never)]
    fn fail_batch(&mut self, Refused { error, ids }: Refused) {
        let fail = |id| DecodedCqe::Send { id, result: Err(Fault::QP_INTERNAL) };
        self.ready.extend(ids.into_iter().map(fail));
        tracing::warn!("the adapter refused a batch of requests: {error}");
    }
}

/// The most buffers of one receive, on any adapter.
pub(super) const MAX_RECV_SGES: usize = 4;

#[inline(always)]
fn operation(work: Work) -> Operation {
    match work {
        Work::Send { immediate } => Operation::Send(immediate),
        Work::Read { from } => Operation::Read(from.key, from.addr),
        Work::Write { to, immediate, is_high_pps } => {
            let hint = if is_high_pps { Hint::HighPps } else { Hint::None };
            Operation::Write(to.key, to.addr, immediate, hint)
        }
    }
}
