//! Records as a stream of bytes in each direction, which survives the loss and the repetition of
//! frames. Each record has its length in four bytes before it.

use std::collections::VecDeque;

use super::Peer;
use super::record::{self, Record};

const MAX_RECORD: usize = Peer::MAX_MESSAGE + 64;

#[derive(Debug, Default)]
pub(super) struct Stream {
    /// The outgoing bytes from `acked` on.
    unacked: VecDeque<u8>,
    pub(super) acked: u64,
    /// How many bytes have come in, and those of them that are no whole record yet.
    pub(super) received: u64,
    partial: Vec<u8>,
}

impl Stream {
    /// Returns the offset after the last outgoing byte.
    pub(super) fn end(&self) -> u64 {
        self.acked + self.unacked.len() as u64
    }

    pub(super) fn push(&mut self, record: &Record, payload: &[u8]) {
        let head = record::encode(record, Vec::new());
        self.unacked.extend(((head.len() + payload.len()) as u32).to_le_bytes());
        self.unacked.extend(&head);
        self.unacked.extend(payload);
    }

    /// Appends `len` unacknowledged bytes at `offset` to `frame`.
    pub(super) fn copy(&self, offset: u64, len: usize, frame: &mut Vec<u8>) {
        let start = (offset - self.acked) as usize;
        frame.extend(self.unacked.range(start..start + len));
    }

    /// Returns whether `ack` covers more than before.
    pub(super) fn on_ack(&mut self, ack: u64) -> bool {
        let count = ack.min(self.end()).saturating_sub(self.acked);
        self.unacked.drain(..count as usize);
        self.acked += count;
        if self.unacked.is_empty() {
            self.unacked.shrink_to(4096);
        }
        count > 0
    }

    /// Takes what is new of `bytes`, unless there is a gap before them. Returns the records that they
    /// complete, with their payloads, or `None` if one is malformed.
    pub(super) fn on_data(&mut self, offset: u64, bytes: &[u8]) -> Option<Vec<(Record, Vec<u8>)>> {
        let known = self.received.checked_sub(offset).and_then(|len| usize::try_from(len).ok());
        let new = known.and_then(|known| bytes.get(known..)).unwrap_or_default();
        self.received += new.len() as u64;
        self.partial.extend(new);
        let (mut records, mut rest) = (Vec::new(), &self.partial[..]);
        while let Some((len, after)) = rest.split_first_chunk() {
            let len = Some(u32::from_le_bytes(*len) as usize).filter(|&len| len <= MAX_RECORD)?;
            let Some((bytes, after)) = after.split_at_checked(len) else { break };
            let (record, payload) = postcard::take_from_bytes(bytes).ok()?;
            records.push((record, payload.to_vec()));
            rest = after;
        }
        if !records.is_empty() {
            self.partial = rest.to_vec();
        }
        Some(records)
    }
}

#[test]
fn records_arrive_once_and_in_order_whatever_the_frames() {
    let (mut sender, mut receiver, mut arrived) =
        (Stream::default(), Stream::default(), Vec::new());
    let mut random = fastrand::Rng::with_seed(1);
    let sent = Vec::from_iter((0..100).map(|len| vec![len as u8; len]));
    sent.iter().for_each(|it| sender.push(&Record::Message { uses_credit: true }, it));
    while sender.acked < sender.end() {
        let offset = random.u64(sender.acked..sender.end().min(sender.acked + 50));
        let mut frame = Vec::new();
        sender.copy(offset, random.usize(..=200).min((sender.end() - offset) as usize), &mut frame);
        arrived.extend(receiver.on_data(offset, &frame).unwrap().into_iter().map(|it| it.1));
        sender.on_ack(random.u64(..=receiver.received));
    }
    assert_eq!(arrived, sent);
    assert!(Stream::default().on_data(0, &[0xff; 4]).is_none());
    assert!(Stream::default().on_data(0, &[1, 0, 0, 0, 99]).is_none());
}
