//! The unacknowledged packets to a peer, as a byte stream: each packet's length, then its bytes. A
//! *tail* is payload that stays in the caller's memory.

use std::collections::{VecDeque, vec_deque};
use std::ops::Range;

use super::buffers::Buffers;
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

/// Reads a stream onwards from some offset.
pub(super) struct Cursor<'a> {
    /// What is left of the current packet.
    head: &'a [u8],
    tail: &'a [u8],
    packets: vec_deque::Iter<'a, Packet>,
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

    /// Returns a cursor at `offset`, which lies in the span.
    pub(super) fn cursor(&self, offset: u64) -> Cursor<'_> {
        let index = self.index(offset);
        let mut cursor = Cursor { head: &[], tail: &[], packets: self.packets.range(index..) };
        cursor.advance((offset - self.packets[index].start()) as usize, |_| {});
        cursor
    }
}

impl<'a> Cursor<'a> {
    /// Gives the next `len` bytes to `put`, in pieces.
    #[inline]
    pub(super) fn advance(&mut self, mut len: usize, mut put: impl FnMut(&'a [u8])) {
        while len > 0 {
            if self.head.is_empty() && self.tail.is_empty() {
                let Some(packet) = self.packets.next() else { return };
                (self.head, self.tail) = (&packet.head, packet.tail.bytes());
            }
            let left = if self.head.is_empty() { &mut self.tail } else { &mut self.head };
            let piece;
            (piece, *left) = left.split_at(len.min(left.len()));
            put(piece);
            len -= piece.len();
        }
    }
}
