//! The unacknowledged packets to a peer, as a byte stream: each packet's length, then its bytes. A
//! *tail* is payload that stays in the caller's memory.

use std::collections::VecDeque;
use std::ops::Range;

use super::buffers::Buffers;
use super::burst::Burst;
use super::tail::Tail;
use crate::{FillResult, PostError, Writer};

/// The size of the length that precedes each packet.
pub(super) const PREFIX: usize = 2;

#[derive(Debug)]
pub(super) struct Packet {
    pub(super) token: u64,
    /// The length prefix, and the bytes that the sender's `fill` wrote.
    pub(super) head: Vec<u8>,
    tail: Tail,
    /// The offset of the next packet.
    end: u64,
}

#[derive(Debug, Default)]
pub(super) struct SendStream {
    packets: VecDeque<Packet>,
    /// The stream offsets that the packets cover.
    pub(super) span: Range<u64>,
}

impl Packet {
    pub(super) fn new<F: FillResult>(
        token: u64,
        (len, tail): (usize, Tail),
        fill: impl FnOnce(Writer<'_>) -> F,
        buffers: &mut Buffers,
    ) -> Result<Self, PostError> {
        let mut head = buffers.take(PREFIX + len);
        head.extend_from_slice(&((len + tail.bytes().len()) as u16).to_le_bytes());
        head.resize(PREFIX + len, 0);
        fill(Writer::from(&mut head[PREFIX..])).check()?;
        Ok(Self { token, head, tail, end: 0 })
    }

    fn size(&self) -> u64 {
        (self.head.len() + self.tail.bytes().len()) as u64
    }

    fn start(&self) -> u64 {
        self.end - self.size()
    }
}

impl SendStream {
    pub(super) fn count(&self) -> usize {
        self.packets.len()
    }

    pub(super) fn push(&mut self, packet: Packet) {
        self.span.end += packet.size();
        self.packets.push_back(Packet { end: self.span.end, ..packet });
    }

    /// Takes the oldest packet, if all of it lies before `offset`.
    pub(super) fn pop_before(&mut self, offset: u64) -> Option<Packet> {
        let packet = self.packets.pop_front_if(|packet| packet.end <= offset)?;
        self.span.start = packet.end;
        Some(packet)
    }

    /// Takes all packets. The stream goes on where the first of them began.
    pub(super) fn take_all(&mut self) -> VecDeque<Packet> {
        self.span.end = self.span.start;
        std::mem::take(&mut self.packets)
    }

    /// Returns the last packet boundary at or before `offset`.
    pub(super) fn boundary(&self, offset: u64) -> u64 {
        self.packets.get(self.index(offset)).map_or(self.span.end, Packet::start)
    }

    fn index(&self, offset: u64) -> usize {
        self.packets.partition_point(|packet| packet.end <= offset)
    }

    /// Puts the bytes of `range`, which lies in the span, into `burst`.
    pub(super) fn gather<'a>(&'a self, range: Range<u64>, burst: &mut Burst<'a>) {
        let packets = self.packets.range(self.index(range.start)..);
        for packet in packets.take_while(|packet| packet.start() < range.end) {
            let mut start = packet.start();
            for piece in [&packet.head[..], packet.tail.bytes()] {
                let within = |offset: u64| offset.saturating_sub(start).min(piece.len() as u64);
                burst.put(&piece[within(range.start) as usize..within(range.end) as usize]);
                start += piece.len() as u64;
            }
        }
    }
}
