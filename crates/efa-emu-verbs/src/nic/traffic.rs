//! From the doorbell to the poll: when each request is carried out, and when it completes.

use efa_emu::capture::Op;
use rustix::io::Errno;

use super::Nic;
use crate::Result;
use crate::wire::Setback;
use crate::work::{Completion, Fault, QpId, Receive, Request, Slot};
use efa_ibv::sys::IBV_QPS_RTS;

/// Something that is under way while later things overtake it.
pub enum Flight {
    Request(QpId, Request),
    Completion(usize, Completion),
}

impl Nic {
    pub fn post(&mut self, id: QpId, receive: Receive) -> Result<()> {
        self.qp(id).post(receive).inspect(|()| self.stats.receives_posted += 1)
    }

    /// Takes all of `batch`, or none of it.
    pub fn ring(&mut self, id: QpId, batch: &[Request]) -> Result<()> {
        let qp = self.qp(id);
        if qp.current.state != IBV_QPS_RTS {
            return Err(Errno::INVAL);
        }
        if batch.len() > (qp.attr.send_depth - qp.sends_held) as usize {
            return Err(Errno::NOMEM);
        }
        qp.sends_held += batch.len() as u32;
        self.stats.doorbells += 1;
        for request in batch {
            match self.shuffle {
                Some(_) => self.flights.push(Flight::Request(id, *request)),
                None => self.start(id, request),
            }
        }
        self.keep_moving();
        Ok(())
    }

    /// The next completion. It holds its slot until it is [`polled`](Self::polled).
    pub fn poll(&mut self, cq: usize, is_first: bool) -> Result<Completion> {
        if is_first {
            if self.is_busy() {
                self.land_some();
                self.retry();
            }
            self.collect(cq);
        }
        let completion = self.cqs[cq].pop(self.shuffle.as_mut())?;
        let qp = self.qps.get(completion.qp.index as usize);
        qp.filter(|qp| qp.id == completion.qp).map(|_| completion).ok_or(Errno::INVAL)
    }

    pub fn polled(&mut self, completion: &Completion) {
        let qp = self.qps.get_mut(completion.qp.index as usize);
        match (qp.filter(|qp| qp.id == completion.qp), completion.slot) {
            (Some(qp), Slot::Send) => qp.sends_held -= 1,
            (Some(qp), Slot::Receive) => qp.receives_held -= 1,
            _ => {}
        }
    }

    /// Moves everything on without the program, and says whether there was anything.
    pub fn tick(&mut self) -> bool {
        let was_busy = self.is_busy();
        self.retry();
        self.land_all();
        was_busy
    }

    pub(super) fn land_all(&mut self) {
        while !self.flights.is_empty() {
            self.land_some();
        }
        self.keep_moving();
    }

    /// Ends all that a queue pair has outstanding, with completions or without.
    pub(super) fn flush(&mut self, id: QpId, is_reported: bool) {
        let attr = self.qp(id).attr;
        self.collect(attr.recv_cq);
        let qp = &mut self.qps[id.index as usize];
        let mut flushed = qp.withdraw();
        for (_, requests) in self.backlog.extract_if(|(qp, ..), _| *qp == id.index) {
            let end = |r: &Request| qp.completion(r.wr_id, Slot::Send, Some(Fault::Flushed));
            flushed.extend(requests.iter().map(end));
        }
        for completion in flushed {
            match completion.slot {
                _ if !is_reported => self.polled(&completion),
                Slot::Send => self.complete(attr.send_cq, completion),
                _ => self.complete(attr.recv_cq, completion),
            }
        }
    }

    fn is_busy(&self) -> bool {
        !self.flights.is_empty() || !self.backlog.is_empty()
    }

    fn keep_moving(&self) {
        if self.is_busy() {
            self.firmware.iter().for_each(|firmware| firmware.wake());
        }
    }

    fn collect(&mut self, cq: usize) {
        let cq = &mut self.cqs[cq];
        for at in 0..cq.receivers.len() {
            let qp = &mut self.qps[cq.receivers[at]];
            qp.collect(self.tables, self.pid, |completion| cq.push(completion));
        }
    }

    fn land_some(&mut self) {
        let Some(dice) = &mut self.shuffle else { return };
        dice.shuffle(&mut self.flights);
        let staying = dice.usize(..=self.flights.len());
        for flight in self.flights.split_off(staying) {
            match flight {
                Flight::Request(id, request) => self.start(id, &request),
                Flight::Completion(cq, completion) => self.complete(cq, completion),
            }
        }
    }

    /// A request that needs a receive lines up behind those that wait for one, or they could starve.
    fn start(&mut self, id: QpId, request: &Request) {
        let line = (id.index, request.ahn, request.qpn);
        let is_behind = request.is_announced() && self.backlog.contains_key(&line);
        if is_behind || !self.attempt(id.index as usize, request) {
            self.backlog.entry(line).or_default().push_back(*request);
        }
    }

    fn retry(&mut self) {
        let mut backlog = std::mem::take(&mut self.backlog);
        backlog.retain(|&(qp, ..), line| {
            while line.pop_front_if(|request| self.attempt(qp as usize, request)).is_some() {}
            !line.is_empty()
        });
        self.backlog = backlog;
    }

    /// Whether the request has ended, well or not.
    fn attempt(&mut self, qp: usize, request: &Request) -> bool {
        let qp = &self.qps[qp];
        let fault = match self.wire.carry(&qp.source, request) {
            Ok(()) => None,
            Err(Setback::Failed(fault)) => Some(fault),
            Err(Setback::Later) => return false,
        };
        let (cq, mut completion) =
            (qp.attr.send_cq, qp.completion(request.wr_id, Slot::Send, fault));
        completion.is_write = matches!(request.op, Op::Write { .. });
        self.count(request, fault);
        match self.shuffle {
            Some(_) => self.flights.push(Flight::Completion(cq, completion)),
            None => self.complete(cq, completion),
        }
        true
    }

    fn complete(&mut self, cq: usize, completion: Completion) {
        self.cqs[cq].push(completion);
        if self.tables.disarm(cq).is_some() {
            self.cqs[cq].notify();
        }
    }

    fn count(&mut self, request: &Request, fault: Option<Fault>) {
        let stats = &mut self.stats;
        stats.bytes += if fault.is_none() { request.len() as u64 } else { 0 };
        *match (fault, request.op) {
            (Some(Fault::Rnr), _) => &mut stats.rnr,
            (Some(_), _) => &mut stats.errors,
            (None, Op::Send { .. }) => &mut stats.sends,
            (None, Op::Read) => &mut stats.reads,
            (None, Op::Write { .. }) => &mut stats.writes,
        } += 1;
    }
}
