//! Requests, and the doorbell.
//!
//! rdma-core reports a bad request only at the doorbell, and then drops its whole batch. So all
//! that it would refuse is refused here first.

use std::io;

use super::VerbsQp;
use crate::verbs::event::{Event, Naming};
use crate::verbs::ibv::{Buffer, Payload, Work};
use crate::{Fault, FillResult, Outgoing, PostError, Route, Sge, Writer};

impl VerbsQp {
    #[inline(always)]
    pub(super) fn packet_post<F: FillResult>(
        &mut self,
        route: &Route,
        Outgoing { len, tail, token, .. }: Outgoing,
        immediate: Option<u32>,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        let tail = tail.filter(|tail| tail.size() > 0);
        if len.saturating_add(tail.map_or(0, |tail| tail.size() as usize)) > self.caps.packet_size {
            return Err(PostError::Failed(Fault::TOO_LONG));
        }
        let (len, inline_size) = (len as u32, self.inline_size);
        // Soft-RoCE, at least up to rdma-core 55, adds up the lengths of a list wrongly.
        let joined = tail.filter(|_| len > 0 && self.naming != Naming::Completion);
        let room = len + joined.map_or(0, |tail| tail.size());
        // An inline packet is in a buffer too, from which it is given back after RNR.
        self.post(
            route,
            Work::Send(immediate),
            room,
            token,
            #[inline(always)]
            |buffer| fill(buffer.writer(len)).check(),
            #[inline(always)]
            |buffer| match tail {
                None if len <= inline_size => Payload::Inline(buffer, len),
                None => Payload::One(buffer.sge(len)),
                Some(tail) if len == 0 => Payload::One(tail),
                Some(tail) if joined.is_some() => Payload::One(buffer.join(len, tail)),
                Some(tail) => Payload::Two(buffer.sge(len), tail),
            },
        )
    }

    #[inline(always)]
    pub(super) fn rdma_post(
        &mut self,
        is_offered: bool,
        route: &Route,
        work: Work,
        local: Sge,
        token: u64,
    ) -> Result<(), PostError> {
        if !is_offered {
            return Err(PostError::Failed(Fault::UNSUPPORTED));
        }
        if local.size() as usize > self.caps.max_rdma_size {
            return Err(PostError::Failed(Fault::TOO_LONG));
        }
        // The adapter wants a good key even for no bytes, and an empty range may have none.
        self.post(
            route,
            work,
            0,
            token,
            |_| Ok(()),
            |buffer| Payload::One(if local.size() == 0 { buffer.sge(0) } else { local }),
        )
    }

    #[inline(always)]
    pub(super) fn copy_post<F: FillResult>(
        &mut self,
        route: &Route,
        write: Work,
        len: usize,
        token: u64,
        fill: impl FnOnce(Writer<'_>) -> F,
    ) -> Result<(), PostError> {
        if !self.caps.rdma_write {
            return Err(PostError::Failed(Fault::UNSUPPORTED));
        }
        if len > self.caps.packet_size {
            return Err(PostError::Failed(Fault::TOO_LONG));
        }
        let len = len as u32;
        let fill = |buffer: &mut Buffer| fill(buffer.writer(len)).check();
        self.post(route, write, len, token, fill, |buffer| Payload::One(buffer.sge(len)))
    }

    /// Posts `work` on what `payload` makes of a buffer of `len` bytes, once `fill` has written it.
    #[inline(always)]
    fn post(
        &mut self,
        route: &Route,
        work: Work,
        len: u32,
        token: u64,
        fill: impl FnOnce(&mut Buffer) -> Result<(), PostError>,
        payload: impl FnOnce(&mut Buffer) -> Payload<'_>,
    ) -> Result<(), PostError> {
        let entry = self.ledger.routes.get(route).ok_or(PostError::Failed(Fault::BAD_ROUTE))?;
        let is_first = !self.ledger.tx.has_batch();
        let Some(filled) = self.ledger.tx.slot_alloc(len as usize, fill) else {
            return Err(if self.is_broken {
                PostError::Failed(Fault::OVERRUN)
            } else {
                PostError::QueueFull
            });
        };
        let (index, slot) = filled?;
        (slot.token, slot.route, slot.len) = (token, route.index, len);
        if is_first {
            self.qp.batch_start();
        }
        self.qp.batch_add(index.into(), work, payload(&mut slot.buffer), &entry.target);
        Ok(())
    }

    /// Starts the open batch.
    #[inline(always)]
    pub(super) fn ring(&mut self) {
        match self.qp.batch_complete() {
            Ok(()) => _ = self.ledger.tx.batch_end(),
            Err(error) => self.fail_batch(error),
        }
    }

    #[cold]
    #[inline(never)]
    fn fail_batch(&mut self, error: io::Error) {
        let fail = |slot| Event::Failed { slot, fault: Fault::QP_INTERNAL };
        self.held.extend(self.ledger.tx.batch_end().map(fail));
        // Last: if a subscriber panics, the batch has ended here as it has in rdma-core.
        tracing::warn!("the adapter refused a batch of requests: {error}");
    }
}
