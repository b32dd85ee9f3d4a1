//! What happens when a request reaches its target.

use std::sync::Arc;
use std::time::Duration;

use super::{InFlight, World};
use crate::sim::Verdict;
use crate::sim::qp_state::Cqe;
use crate::sim::request::{Op, WorkRequest};
use crate::{Access, Fault, Remote, Sge};

const RETRY_FOREVER: u8 = 7;
/// The wait before the first retry. It doubles, up to 128 times this.
const RETRY_AFTER: Duration = Duration::from_micros(8);

/// Why a request did not succeed on this attempt.
enum Failure {
    Fault(Fault),
    /// An injected RNR, which stands for all of a finite number of retries.
    InjectedRnr,
    Delayed(Duration),
}

impl From<Fault> for Failure {
    fn from(fault: Fault) -> Self {
        Self::Fault(fault)
    }
}

impl World {
    pub(super) fn deliver(&mut self, mut request: WorkRequest) {
        self.check_source(&mut request);
        let limit = self.qp_state(&request.from).map_or(0, |sender| sender.rnr_retry);
        let forever = limit >= RETRY_FOREVER;
        match self.attempt(&mut request) {
            Ok(()) => self.complete(request, Ok(())),
            Err(Failure::Delayed(delay)) => {
                self.schedule(delay, InFlight { request, result: None })
            }
            Err(Failure::InjectedRnr) if forever => self.retry(request),
            Err(Failure::InjectedRnr) => self.complete(request, Err(Fault::RNR)),
            Err(Failure::Fault(Fault::RNR)) if forever || request.retries < limit.into() => {
                self.retry(request);
            }
            Err(Failure::Fault(fault)) => self.complete(request, Err(fault)),
        }
    }

    fn complete(&mut self, request: WorkRequest, result: Result<(), Fault>) {
        let delay = self.random_delay();
        self.schedule(delay, InFlight { request, result: Some(result) });
    }

    fn retry(&mut self, mut request: WorkRequest) {
        let delay = RETRY_AFTER * (1 << request.retries.min(7));
        request.retries = request.retries.saturating_add(1);
        self.schedule(delay, InFlight { request, result: None });
    }

    fn attempt(&mut self, request: &mut WorkRequest) -> Result<(), Failure> {
        match request.op {
            Op::Send { ref head, tail, immediate } => {
                let packet = self.gather(request, head, tail)?;
                self.apply_filter(request, &packet)?;
                self.send(request, packet, immediate)
            }
            Op::Read { local, from } => Ok(self.read(request, local, from)?),
            Op::Write { ref head, local, to, immediate } => {
                let bytes = self.gather(request, head, local)?;
                Ok(self.write(request, &bytes, to, immediate)?)
            }
        }
    }

    fn gather(
        &self,
        request: &WorkRequest,
        head: &[u8],
        tail: Option<Sge>,
    ) -> Result<Vec<u8>, Fault> {
        let mut bytes = head.to_vec();
        // As on an adapter, an empty buffer needs no valid key.
        if let Some(tail) = tail.filter(|tail| tail.size() > 0) {
            bytes.append(&mut self.regions.local(&request.from.gid, tail, Access::empty())?.load());
        }
        Ok(bytes)
    }

    /// Asks the filter, unless it has already let this packet through.
    fn apply_filter(&mut self, request: &mut WorkRequest, packet: &[u8]) -> Result<(), Failure> {
        let verdict = match &mut self.filter {
            Some(filter) if !request.passed_filter => filter(&request.from, &request.to, packet),
            _ => Verdict::Deliver,
        };
        request.passed_filter = matches!(verdict, Verdict::Deliver | Verdict::Delay(_));
        match verdict {
            Verdict::Deliver => Ok(()),
            Verdict::Delay(delay) => Err(Failure::Delayed(delay)),
            Verdict::Refuse | Verdict::Fail(Fault::RNR) => Err(Failure::InjectedRnr),
            Verdict::Fail(fault) => Err(fault.into()),
        }
    }

    fn send(
        &mut self,
        request: &WorkRequest,
        packet: Vec<u8>,
        immediate: Option<u32>,
    ) -> Result<(), Failure> {
        let is_rnr = self.random.f64() < self.attr.rnr_rate;
        let target = self.target(&request.to)?;
        if is_rnr {
            return Err(Failure::InjectedRnr);
        }
        Ok(target.receive(Cqe::Received { from: request.from, packet, immediate })?)
    }

    fn check_rdma_target(&mut self, request: &WorkRequest) -> Result<(), Fault> {
        self.target(&request.to)?;
        let handle = self.handles.get(&(request.to.gid, request.from.gid));
        let is_known = handle.is_some_and(|handle| Arc::strong_count(handle) > 1);
        if is_known { Ok(()) } else { Err(Fault::UNKNOWN_TO_PEER) }
    }

    fn read(&mut self, request: &WorkRequest, local: Sge, from: Remote) -> Result<(), Fault> {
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
        request: &WorkRequest,
        bytes: &[u8],
        to: Remote,
        immediate: Option<u32>,
    ) -> Result<(), Fault> {
        let (host, len) = (&request.to.gid, bytes.len());
        self.check_rdma_target(request)?;
        // Both the key and the receive must be good before either is used.
        self.regions.remote(host, to, len, Access::REMOTE_WRITE)?;
        if let Some(immediate) = immediate {
            let cqe = Cqe::Written { from: request.from, len, immediate };
            self.target(&request.to)?.receive(cqe)?;
        }
        self.regions.remote(host, to, len, Access::REMOTE_WRITE)?.store(bytes);
        Ok(())
    }
}
