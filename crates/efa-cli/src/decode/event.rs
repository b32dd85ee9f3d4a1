//! One work request of a capture, as a line of text or of JSON.

use std::fmt;
use std::time::Duration;

use efa_emu::capture::{Op, Record};
use efa_rdm::device::Fault;
use serde::Serialize;

use super::legend::Legend;
use super::packet::{Fields, Packet};

#[derive(Serialize)]
pub struct Event<'a> {
    /// The time since the first record. Processes append independently, so it can step backwards.
    time_ns: i128,
    from: &'a str,
    to: &'a str,
    from_addr: String,
    to_addr: String,
    #[serde(rename = "type")]
    kind: &'static str,
    fields: Fields,
    payload: usize,
    status: u32,
    failure: Option<String>,
}

impl<'a> Event<'a> {
    pub fn new(record: &Record, start: Duration, legend: &'a Legend) -> Self {
        let rdma = |kind| Packet { kind, fields: Fields::default(), payload: record.len };
        let Packet { kind, mut fields, payload } = match record.op {
            Op::Send { .. } => Packet::parse(&record.bytes, record.len),
            Op::Read => rdma("RDMA_READ"),
            Op::Write { .. } => rdma("RDMA_WRITE"),
        };
        fields.hex("imm", record.op.imm().map(u64::from));
        Self {
            time_ns: record.time.as_nanos() as i128 - start.as_nanos() as i128,
            from: legend.name(record.from),
            to: legend.name(record.to),
            from_addr: record.from.to_string(),
            to_addr: record.to.to_string(),
            kind,
            fields,
            payload,
            status: record.status,
            failure: failure(Fault(record.status)),
        }
    }
}

fn failure(fault: Fault) -> Option<String> {
    match fault {
        Fault(0) => None,
        Fault::RNR => Some(format!("RNR, {fault}")),
        _ => Some(fault.to_string()),
    }
}

impl fmt::Display for Event<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { from, to, kind, fields, payload, status, .. } = self;
        let ms = self.time_ns as f64 / 1e6;
        write!(f, "{ms:10.3} ms  {from} > {to}  {kind:17} {payload:7} B{fields}")?;
        self.failure.iter().try_for_each(|why| write!(f, "  FAILED ({status}): {why}"))
    }
}
