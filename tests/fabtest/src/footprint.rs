//! What a process holds, according to Linux.

use std::fmt::Display;
use std::fs;

use anyhow::{Context, Result};

#[derive(Clone, Copy, Debug)]
pub struct Footprint {
    /// Resident memory, with all that it shares: rings, its program and libraries.
    pub kib: usize,
    /// The most that it has had, without the program and libraries, of which a host has one copy.
    pub peak_kib: usize,
    pub descriptors: usize,
}

impl Footprint {
    /// `process` is an id, or `self`.
    pub fn of(process: impl Display) -> Result<Self> {
        let path = format!("/proc/{process}/status");
        let status = fs::read_to_string(&path).with_context(|| format!("cannot read {path}"))?;
        let field = |name| {
            let value = status.lines().find_map(|line| line.strip_prefix(name));
            let kib = value.and_then(|it| it.split_whitespace().next()?.parse().ok());
            kib.with_context(|| format!("{path} lacks {name}"))
        };
        let descriptors = fs::read_dir(format!("/proc/{process}/fd"))?.count();
        let peak_kib = field("VmHWM:")? - field("RssFile:")?;
        Ok(Self { kib: field("VmRSS:")?, peak_kib, descriptors })
    }
}
