//! The results of `efa perf`, as a table and as JSON.

use std::fmt;

use anyhow::Result;
use efa_rdm::{Backend, Domain};
use serde::Serialize;

use super::batch::{WINDOW, WINDOW_BYTES};
use super::test_ep::TestEp;
use crate::units;

const VERIFICATION: &str = "Every timed message carried its number at each end, checked on arrival. \
    Every byte was checked in an untimed round before and after each test.";

/// The results of a run.
#[derive(Serialize)]
pub struct Report {
    device: String,
    reason: String,
    /// The device that carried the messages, which is `shm` within a host.
    path: String,
    host: Option<String>,
    cores: Option<[usize; 2]>,
    optimized: bool,
    verification: &'static str,
    pub results: Vec<Row>,
}

/// The medians for one size.
#[derive(Serialize)]
pub struct Row {
    pub size: usize,
    pub window: usize,
    pub latency_ns: f64,
    pub messages_per_second: f64,
    pub bytes_per_second: f64,
}

impl Report {
    pub fn new(domain: &Domain, reason: &str, side: &TestEp, host: Option<String>) -> Result<Self> {
        let device = domain.device().attr().name.clone();
        let uses_shm = side.route()? == Some(Backend::Shm);
        Ok(Self {
            path: if uses_shm { "shm".to_owned() } else { device.clone() },
            device,
            reason: reason.to_owned(),
            host,
            cores: side.cores,
            optimized: !cfg!(debug_assertions),
            verification: VERIFICATION,
            results: Vec::new(),
        })
    }

    /// Returns the text above the table.
    pub fn header(&self) -> String {
        let place = match (&self.host, self.cores) {
            (Some(host), _) => format!("on this host and on {host}"),
            (None, Some([ours, theirs])) => format!("on cores {ours} and {theirs}"),
            (None, None) => "without a core each, so they take turns".to_owned(),
        };
        let build =
            if self.optimized { "" } else { "\nThis is a slow debug build: use --release." };
        let Self { path, device, reason, .. } = self;
        let why = if path == device {
            reason.clone()
        } else {
            format!(
                "both processes are on this host.\nBetween hosts it would be {device}: {reason}"
            )
        };
        let columns = line(["size", "latency", "message rate", "bandwidth"]);
        format!(
            "Using {path}: {why}.\n\
             Tagged messages over {path} between two processes {place}.{build}\n\n{columns}"
        )
    }

    /// Returns the text below the table.
    pub fn footer(&self) -> String {
        format!(
            "\nMedians over batches. Latency is half a round trip. Rate and bandwidth are one way,\n\
             with up to {WINDOW} messages or {} in flight, each in its own buffer.\n{}",
            units::size(WINDOW_BYTES),
            self.verification.replace(". ", ".\n"),
        )
    }
}

impl fmt::Display for Row {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&line([
            &units::size(self.size),
            &units::scaled(self.latency_ns, &["ns", "us", "ms", "s"]),
            &units::scaled(self.messages_per_second, &["/s", "k/s", "M/s"]),
            &units::scaled(self.bytes_per_second, &["B/s", "kB/s", "MB/s", "GB/s"]),
        ]))
    }
}

fn line([size, latency, rate, bandwidth]: [&str; 4]) -> String {
    format!("{size:>10} {latency:>12} {rate:>15} {bandwidth:>13}")
}
