//! A completion queue. As on hardware, nothing keeps it from overwriting CQEs that are unread.

use std::cell::Cell;
use std::fs::File;
use std::io::{Read, Write};
use std::sync::atomic::Ordering::{Acquire, Relaxed, Release};

use rustix::io::Errno;

use crate::admin::{CqAttr, CqInfo};
use crate::client::Fds;
use crate::context::Context;
use crate::cqe::{CQE_LEN, Cqe};
use crate::ring::Ring;
use crate::span::Span;
use crate::{Result, ensure, limits};

/// Where the doorbell has its two-bit count of the events that the program has read.
const CMD_SN_SHIFT: u32 = 29;

pub struct Cq {
    memory: CqMemory,
    entries: u32,
    entry_len: usize,
    with_sgid: bool,
    /// How many CQEs each sub-CQ has been given.
    produced: Vec<Cell<u32>>,
    channel: Option<Channel>,
}

enum CqMemory {
    Driver(Ring),
    External(Span),
}

struct Channel {
    /// The pipe that the program reads, open for both directions without blocking.
    pipe: File,
    event: [u8; 8],
    doorbell: Ring,
    events: Cell<u32>,
}

impl Cq {
    pub fn construct(context: &Context, attr: &CqAttr, fds: &mut Fds) -> Result<Self> {
        let spec = &context.client.attr.spec;
        let is_supported = (spec.cq_with_sgid || !attr.with_sgid)
            && (spec.cq_notifications || attr.event.is_none())
            && (spec.cq_with_ext_mem || attr.memory.is_none());
        ensure(is_supported, Errno::OPNOTSUPP)?;
        ensure(attr.entries.is_power_of_two() && attr.entries <= limits::CQE, Errno::INVAL)?;
        // Without room for a GID, a CQE may be its first half alone.
        let entry_len = attr.entry_len as usize;
        ensure(entry_len == CQE_LEN || entry_len == CQE_LEN / 2 && !attr.with_sgid, Errno::INVAL)?;
        let produced = vec![Cell::new(0); limits::sub_cqs(spec).into()];
        let len = attr.entries as usize * entry_len * produced.len();
        let memory = match attr.memory {
            Some(memory) => {
                let pages = len.next_multiple_of(rustix::param::page_size()) as u64;
                ensure(memory.len >= pages, Errno::INVAL)?;
                CqMemory::External(context.client.span(memory, fds)?)
            }
            None => CqMemory::Driver(Ring::construct(&context.file, len as u64)?),
        };
        let channel = |event: u64| -> Result<Channel> {
            let (pipe, doorbell) =
                (fds.next().ok_or(Errno::BADF)?, Ring::construct(&context.file, 4)?);
            // No event is due before the program has written the doorbell.
            doorbell.words()[0].store(3 << CMD_SN_SHIFT, Relaxed);
            Ok(Channel {
                pipe: pipe.into(),
                event: event.to_ne_bytes(),
                doorbell,
                events: 0.into(),
            })
        };
        let channel = attr.event.map(channel).transpose()?;
        let CqAttr { entries, with_sgid, .. } = *attr;
        Ok(Self { memory, entries, entry_len, with_sgid, produced, channel })
    }

    pub fn info(&self, handle: u32) -> CqInfo {
        let (ring_offset, ring_len) = match &self.memory {
            CqMemory::Driver(ring) => (ring.offset, ring.len()),
            CqMemory::External(_) => (0, 0),
        };
        let doorbell_offset = self.channel.as_ref().map(|channel| channel.doorbell.offset);
        CqInfo { handle, ring_offset, ring_len, doorbell_offset }
    }

    /// Returns the ring that takes the completions of one side of a queue pair.
    pub fn sub_cq(&self, qpn: u16, is_recv: bool) -> u16 {
        (qpn + u16::from(is_recv)) % self.produced.len() as u16
    }

    pub fn push(&self, qpn: u16, cqe: Cqe) {
        let sub_cq = usize::from(self.sub_cq(qpn, cqe.arrival.is_some()));
        let index = self.produced[sub_cq].replace(self.produced[sub_cq].get().wrapping_add(1));
        // The first pass through the zeroed ring has the phase 1.
        let bytes = cqe.to_bytes(qpn, index & self.entries == 0, self.with_sgid);
        let bytes = &bytes[..self.entry_len];
        let at = (sub_cq * self.entries as usize + (index % self.entries) as usize) * bytes.len();
        match &self.memory {
            CqMemory::Driver(ring) => {
                for (word, bytes) in ring.words()[at / 4..].iter().zip(bytes.as_chunks().0).rev() {
                    word.store(u32::from_ne_bytes(*bytes), Release);
                }
            }
            CqMemory::External(span) => {
                _ = span.write(at as u64 + 4, &bytes[4..]);
                _ = span.write(at as u64, &bytes[..4]);
            }
        }
    }

    /// Raises an event if the program has read the last one, and there are CQEs beyond the
    /// doorbell's consumer index.
    ///
    /// The arm bit is ignored. The doorbell is plain memory, so the write at the end of a poll can
    /// replace one that had the bit before the device has seen it.
    pub fn notify(&self) {
        let Some(channel) = &self.channel else { return };
        let (doorbell, events) = (channel.doorbell.words()[0].load(Acquire), channel.events.get());
        let produced = self.produced.iter().fold(0, |sum: u32, it| sum.wrapping_add(it.get()));
        if doorbell >> CMD_SN_SHIFT & 3 == events & 3
            && doorbell as u16 != produced as u16
            && (&channel.pipe).write(&channel.event).is_ok()
        {
            channel.events.set(events.wrapping_add(1));
        }
    }

    /// Takes this queue's unread events out of its channel, and returns how many were read.
    pub fn withdraw_events(&self) -> u32 {
        let Some(channel) = &self.channel else { return 0 };
        let mut unread = Vec::new();
        // Reading ends with `EAGAIN`.
        _ = (&channel.pipe).read_to_end(&mut unread);
        let (own, others): (Vec<_>, Vec<_>) =
            unread.as_chunks().0.iter().partition(|&&event| event == channel.event);
        _ = (&channel.pipe).write_all(others.as_flattened());
        channel.events.get().wrapping_sub(own.len() as u32)
    }
}
