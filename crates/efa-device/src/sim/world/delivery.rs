//! What happens when a request reaches its target.

use std::time::Duration;

use super::{Flight, World};
use crate::sim::Verdict;
use crate::sim::request::{Request, Work};
use crate::sim::station::Report;
use crate::{Access, Fault, Remote, Sge};

const RETRY_FOREVER: u8 = 7;
/// The wait before the first retry. It doubles, up to 128 times this.
const RETRY_AFTER: Duration = Duration::from_micros(8);

/// Why a request did not succeed on this attempt.
enum Setback {
    Fault(Fault),
    /// An RNR that the receiver did not cause. It stands for all of a finite number of retries.
    PostFailed,
    Held(Duration),
}

impl From<Fault> for Setback {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl World {
    pub(super) fn deliver(&mut self, mut request: Request) {
        self.check_source(&mut request);
        let limit = self.station(&request.from).map_or(0, |sender| sender.rnr_retry);
        let forever = limit >= RETRY_FOREVER;
        match self.attempt(&mut request) {
            Ok(()) => self.complete(request, Ok(())),
            Err(Setback::Held(delay)) => self.schedule(delay, Flight { request, result: None }),
            Err(Setback::PostFailed) if forever => self.retry(request),
            Err(Setback::PostFailed) => self.complete(request, Err(Fault::RNR)),
            Err(Setback::Fault(Fault::RNR)) if forever || request.retries < limit.into() => {
                self.retry(request);
            }
            Err(Setback::Fault(fault)) => self.complete(request, Err(fault)),
        }
    }

    fn complete(&mut self, request: Request, result: Result<(), Fault>) {
        let delay = self.random_delay();
        self.schedule(delay, Flight { request, result: Some(result) });
    }

    fn retry(&mut self, mut request: Request) {
        let delay = RETRY_AFTER * (1 << request.retries.min(7));
        request.retries = request.retries.saturating_add(1);
        self.schedule(delay, Flight { request, result: None });
    }

    fn attempt(&mut self, request: &mut Request) -> Result<(), Setback> {
        match request.work {
            Work::Send { ref head, tail, immediate } => {
                let packet = self.gather(request, head, tail)?;
                self.screen(request, &packet)?;
                self.send(request, packet, immediate)
            }
            Work::Read { local, from } => Ok(self.read(request, local, from)?),
            Work::Write { ref head, local, to, immediate } => {
                let bytes = self.gather(request, head, local)?;
                Ok(self.write(request, &bytes, to, immediate)?)
            }
        }
    }

    fn gather(&self, request: &Request, head: &[u8], tail: Option<Sge>) -> Result<Vec<u8>, Fault> {
        let mut bytes = head.to_vec();
        // As on an adapter, no bytes need no key.
        if let Some(tail) = tail.filter(|tail| tail.size() > 0) {
            bytes.append(&mut self.regions.local(&request.from.gid, tail, Access::empty())?.load());
        }
        Ok(bytes)
    }

    /// Asks the filter, unless it has already let this packet through.
    fn screen(&mut self, request: &mut Request, packet: &[u8]) -> Result<(), Setback> {
        let verdict = match &mut self.filter {
            Some(filter) if !request.is_cleared => filter(&request.from, &request.to, packet),
            _ => Verdict::Deliver,
        };
        request.is_cleared = matches!(verdict, Verdict::Deliver | Verdict::Delay(_));
        match verdict {
            Verdict::Deliver => Ok(()),
            Verdict::Delay(delay) => Err(Setback::Held(delay)),
            Verdict::Refuse | Verdict::Fail(Fault::RNR) => Err(Setback::PostFailed),
            Verdict::Fail(fault) => Err(fault.into()),
        }
    }

    fn send(
        &mut self,
        request: &Request,
        packet: Vec<u8>,
        immediate: Option<u32>,
    ) -> Result<(), Setback> {
        let is_refused = self.random.f64() < self.attr.rnr_rate;
        let target = self.target(&request.to)?;
        if is_refused {
            return Err(Setback::PostFailed);
        }
        Ok(target.receive(Report::Received { from: request.from, packet, immediate })?)
    }

    fn check_rdma_target(&mut self, request: &Request) -> Result<(), Fault> {
        self.target(&request.to)?;
        let is_known = self.has_route(request.to.gid, &request.from.gid);
        if is_known { Ok(()) } else { Err(Fault::UNKNOWN_TO_PEER) }
    }

    fn read(&mut self, request: &Request, local: Sge, from: Remote) -> Result<(), Fault> {
        let reachable = self.check_rdma_target(request);
        let len = local.range().len();
        let destination = self.regions.local(&request.from.gid, local, Access::LOCAL_WRITE);
        let destination = (len > 0).then_some(destination).transpose()?;
        reachable?;
        let source = self.regions.remote(&request.to.gid, from, len, Access::REMOTE_READ)?;
        destination.inspect(|destination| destination.store(&source.load()));
        Ok(())
    }

    fn write(
        &mut self,
        request: &Request,
        bytes: &[u8],
        to: Remote,
        immediate: Option<u32>,
    ) -> Result<(), Fault> {
        let (host, len) = (&request.to.gid, bytes.len());
        self.check_rdma_target(request)?;
        // Both the key and the receive must be good before either is used.
        self.regions.remote(host, to, len, Access::REMOTE_WRITE)?;
        if let Some(immediate) = immediate {
            let report = Report::Written { from: request.from, len, immediate };
            self.target(&request.to)?.receive(report)?;
        }
        self.regions.remote(host, to, len, Access::REMOTE_WRITE)?.store(bytes);
        Ok(())
    }
}
