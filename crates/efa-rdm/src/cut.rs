//! Cuts an operation into packets.

mod rdma;

use efa_core::internal::MrGuard;
use efa_core::{Access, Domain, Settings};
use efa_device::PostError;
use efa_device::internal::Port;

use crate::lane::{Lane, Load};
use crate::peer::Path;
use crate::pool::{Id, Pool};
use crate::request::{Owner, Request};
use crate::txe::{Op, Stage, Txe};
use crate::wire::{
    AtomicKind, CtsData, Emit, ReadRsp, RmaIovs, Rta, Rtm, Rtr, Rtw, Transfer, WriteTransfer,
};

/// All that the next piece of one operation needs.
pub(crate) struct Cut<'a> {
    pub(crate) port: &'a mut Port,
    pub(crate) path: &'a Path,
    pub(crate) id: Id<Txe>,
    pub(crate) txe: &'a mut Txe,
    pub(crate) requests: &'a mut Pool<Request>,
    pub(crate) settings: &'a Settings,
    pub(crate) domain: &'a Domain,
    /// The peer has asked us to keep payloads until they are matched.
    pub(crate) is_throttled: bool,
}

impl Cut<'_> {
    /// `false` if it answers a read that is not, or no longer, allowed.
    pub(crate) fn post(&mut self, next_msg_id: &mut u32) -> Result<bool, PostError> {
        match (self.txe.stage, &self.txe.op) {
            (Stage::Granted { until }, &Op::Response(source)) => {
                return self.response(&source, until);
            }
            (Stage::Granted { until }, _) => self.data(until),
            (Stage::Rdma, &(Op::Write(remote) | Op::Read(remote, _))) => self.rdma(&remote),
            (_, &Op::Send(tag)) => self.message(tag, next_msg_id),
            (_, &Op::Write(target)) => self.write(target),
            (_, Op::Read(..)) => self.read(),
            (_, &Op::Announce(accessed)) => self.put(accessed, 0, Stage::Sent),
            (_, Op::Atomic { .. } | Op::Response(_)) => self.atomic(next_msg_id),
        }
        .map(|()| true)
    }

    /// How many of `left` bytes go in a packet with this header.
    fn share(&mut self, header: &impl Emit, left: usize) -> usize {
        let room = Lane::any(self.port, self.txe.peer, self.path).room(header);
        match room {
            _ if left <= room => left,
            // Segments that start on cache lines are faster to copy.
            1024.. => room & !63,
            _ => room,
        }
    }

    /// The same for a packet that asks for a CTS. On one host, copying a payload in and out would
    /// delay the answer by more than its round trip, with one core idle at a time.
    fn share_before_cts(&mut self, header: &impl Emit, left: usize) -> usize {
        if self.port.local(&self.path.route).is_some() { 0 } else { self.share(header, left) }
    }

    /// Posts the next `len` bytes of the caller's buffer.
    fn put(&mut self, header: impl Emit + Copy, len: usize, next: Stage) -> Result<(), PostError> {
        let mut lane = Lane::any(self.port, self.txe.peer, self.path);
        let piece = self.txe.piece(len, self.settings.max_memcpy_size);
        lane.post(header, piece, Owner::Txe(self.id), self.requests)?;
        self.txe.note_posted(len, lane.is_pending, next);
        Ok(())
    }

    fn data_header(&mut self, until: usize) -> (CtsData, usize, Stage) {
        let (recv_id, sent) = (self.txe.recv_id.unwrap_or(0), self.txe.sent);
        let header = CtsData { recv_id, seg_length: 0, seg_offset: sent as u64 };
        let len = self.share(&header, until - sent);
        (CtsData { seg_length: len as u64, ..header }, len, self.stage_after(len, until))
    }

    fn stage_after(&self, len: usize, until: usize) -> Stage {
        if self.txe.sent + len < until { self.txe.stage } else { Stage::AwaitingCts }
    }

    fn data(&mut self, until: usize) -> Result<(), PostError> {
        let (header, len, next) = self.data_header(until);
        self.put(header, len, next)
    }

    fn message(&mut self, tag: Option<u64>, next_msg_id: &mut u32) -> Result<(), PostError> {
        let is_new = self.txe.stage == Stage::New;
        let msg_id = if is_new { *next_msg_id } else { self.txe.msg_id };
        // What cannot keep its payload waits for a receipt, so that `tx_size` bounds those too.
        let is_kept = is_new && self.is_throttled && self.txe.len > 0 && !self.txe.is_inject;
        self.txe.awaits_answer |= is_new && self.is_throttled && !is_kept;
        let transfer = Transfer::Eager { receipt: self.txe.receipt(self.id) };
        let mut rtm = Rtm { msg_id, tag, cq_data: self.txe.cq_data, transfer };
        let (mut len, mut end) = (self.txe.len, self.txe.len);
        if is_kept {
            self.txe.offer.iter_mut().for_each(|offer| offer.runt = 0);
        }
        if !is_new || is_kept || self.txe.offer.is_some() || self.share(&rtm, len) < len {
            let is_bare = is_kept || self.txe.stage == Stage::Nacked;
            (rtm.transfer, end) =
                self.txe.multi_packet(self.id, self.settings.max_medium_size, is_bare);
            len = match rtm.transfer {
                Transfer::LongCts { .. } => self.share_before_cts(&rtm, end - self.txe.sent),
                _ => self.share(&rtm, end - self.txe.sent),
            };
        }
        let next = match rtm.transfer {
            Transfer::LongCts { .. } => Stage::AwaitingCts,
            _ if self.txe.sent + len < end => Stage::Partial,
            _ => Stage::Sent,
        };
        self.put(rtm, len, next)?;
        if is_new {
            // Only now is the id spent, so a send that never starts leaves no gap.
            (self.txe.msg_id, *next_msg_id) = (msg_id, msg_id.wrapping_add(1));
            self.txe.awaits_eor = self.txe.offer.is_some() && end < self.txe.len;
        }
        Ok(())
    }

    fn write(&mut self, target: RmaIovs) -> Result<(), PostError> {
        let transfer = WriteTransfer::Eager { receipt: self.txe.receipt(self.id) };
        let (mut rtw, len) = (Rtw { target, cq_data: self.txe.cq_data, transfer }, self.txe.len);
        if self.share(&rtw, len) == len {
            return self.put(rtw, len, Stage::Sent);
        }
        rtw.transfer = self.txe.long_write(self.id);
        if self.txe.offer.is_none() {
            let len = self.share_before_cts(&rtw, len);
            return self.put(rtw, len, Stage::AwaitingCts);
        }
        self.put(rtw, 0, Stage::Sent)?;
        self.txe.awaits_eor = true;
        Ok(())
    }

    fn read(&mut self) -> Result<(), PostError> {
        let Op::Read(source, flow) = self.txe.op else { return Ok(()) };
        let caps = &self.path.caps;
        let grant = flow.next_grant(caps, self.settings.rx_window_size).min(u32::MAX as usize);
        let answer = ReadRsp { recv_id: self.id.to_wire(), send_id: 0, seg_length: 0 };
        let rtr = Rtr {
            source,
            msg_length: flow.len as u64,
            recv_id: answer.recv_id,
            recv_length: grant as u32,
            is_long: self.share(&answer, flow.len) < flow.len,
            cq_data: None,
        };
        self.put(rtr, 0, Stage::Sent)?;
        if let Op::Read(_, flow) = &mut self.txe.op {
            flow.note_granted(grant);
        }
        Ok(())
    }

    fn atomic(&mut self, next_msg_id: &mut u32) -> Result<(), PostError> {
        let Op::Atomic { atomic, fetches, request: Some((target, ref operands)) } = self.txe.op
        else {
            return Ok(());
        };
        let kind = AtomicKind::of(atomic.op, fetches, self.txe.receipt(self.id));
        let (msg_id, datatype, op) = (*next_msg_id, atomic.datatype as u32, atomic.op as u32);
        let rta = Rta { msg_id, target, datatype, op, kind, cq_data: self.txe.cq_data };
        let mut lane = Lane::any(self.port, self.txe.peer, self.path);
        lane.post(rta, &operands[..], Owner::Txe(self.id), self.requests)?;
        self.txe.note_posted(0, lane.is_pending, Stage::Sent);
        (self.txe.msg_id, *next_msg_id) = (msg_id, msg_id.wrapping_add(1));
        Ok(())
    }

    /// One READRSP, and then CTSDATA.
    fn response(&mut self, source: &RmaIovs, until: usize) -> Result<bool, PostError> {
        let Ok(granted) = MrGuard::new(self.domain, source, Access::REMOTE_READ) else {
            return Ok(false);
        };
        let (header, len, next) = self.data_header(until);
        if self.txe.sent > 0 {
            self.put_other(header, (&granted, self.txe.sent, len), next)?;
        } else {
            let header =
                ReadRsp { recv_id: header.recv_id, send_id: self.id.to_wire(), seg_length: 0 };
            let len = self.share(&header, until);
            let header = ReadRsp { seg_length: len as u64, ..header };
            self.put_other(header, (&granted, 0, len), self.stage_after(len, until))?;
        }
        Ok(true)
    }

    fn put_other(
        &mut self,
        header: impl Emit + Copy,
        load: impl Load,
        next: Stage,
    ) -> Result<(), PostError> {
        let mut lane = Lane::any(self.port, self.txe.peer, self.path);
        lane.post(header, load, Owner::Txe(self.id), self.requests)?;
        self.txe.note_posted(load.size(), lane.is_pending, next);
        Ok(())
    }
}
