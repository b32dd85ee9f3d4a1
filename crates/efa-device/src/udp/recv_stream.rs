//! Reassembles packets from a peer's stream, whose segments arrive in any order.

use std::collections::BTreeMap;

use super::CAPS;
use super::send_stream::PREFIX;

/// The most out-of-order bytes that an endpoint holds, from all its peers.
const MAX_HELD: usize = 16 << 20;
/// The memory that a held segment takes besides its bytes.
const OVERHEAD: usize = 96;

/// Why a segment was not accepted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    /// The segment is out of order and there is no room for it, or it is from an earlier epoch.
    Dropped,
    /// No receive was ready for a packet. The stream restarts at that packet, in a new epoch.
    Rnr,
    /// A packet's length exceeds the limit.
    Malformed,
}

#[derive(Debug, Default)]
pub(super) struct RecvStream {
    /// How many RNR NAKs the stream has had. Each restarts it, and makes earlier segments stale.
    pub(super) epoch: u32,
    /// Where the first packet that has not been delivered begins.
    boundary: u64,
    /// The bytes of that packet that have arrived.
    partial: Vec<u8>,
    /// The segments that lie beyond a gap, by offset.
    out_of_order: BTreeMap<u64, Box<[u8]>>,
}

impl RecvStream {
    /// Returns the first offset that is missing.
    pub(super) fn next(&self) -> u64 {
        self.boundary + self.partial.len() as u64
    }

    /// Whether bytes have arrived beyond the first that is missing.
    pub(super) fn has_gap(&self) -> bool {
        !self.out_of_order.is_empty()
    }

    /// Takes a segment, and gives each packet that it completes to `deliver`, which returns `false`
    /// for RNR. `held` counts the out-of-order bytes of all streams.
    #[inline]
    pub(super) fn accept(
        &mut self,
        (epoch, offset): (u32, u64),
        bytes: &[u8],
        held: &mut usize,
        mut deliver: impl FnMut(&[u8]) -> bool,
    ) -> Result<(), Rejection> {
        if epoch != self.epoch {
            return Err(Rejection::Dropped);
        }
        if offset > self.next() {
            return self.hold(offset, bytes, held);
        }
        // Most segments of a long packet neither begin nor end it.
        let is_inside = self.partial.len() + bytes.len() < extent(&self.partial)?;
        if is_inside && offset == self.next() && self.partial.len() >= PREFIX && !self.has_gap() {
            self.partial.extend_from_slice(bytes);
            return Ok(());
        }
        let mut result = self.consume(offset, bytes, &mut deliver);
        while result.is_ok()
            && self.out_of_order.first_key_value().is_some_and(|(&offset, _)| offset <= self.next())
            && let Some((offset, bytes)) = self.out_of_order.pop_first()
        {
            *held -= bytes.len() + OVERHEAD;
            result = self.consume(offset, &bytes, &mut deliver);
        }
        if result.is_err() {
            self.epoch = self.epoch.wrapping_add(1);
            self.discard(held);
        }
        result
    }

    /// Stops waiting for the bytes before `offset`, which the sender has abandoned.
    pub(super) fn skip_to(&mut self, (epoch, offset): (u32, u64)) {
        if epoch == self.epoch && offset > self.next() {
            self.boundary = offset;
            self.partial.clear();
        }
    }

    /// Frees the out-of-order segments. If the sender returns, it sees an RNR NAK and resends them.
    pub(super) fn drop_out_of_order(&mut self, held: &mut usize) {
        if self.has_gap() {
            self.epoch = self.epoch.wrapping_add(1);
            self.discard(held);
        }
    }

    /// Drops all that has not been delivered.
    pub(super) fn discard(&mut self, held: &mut usize) {
        let out_of_order = std::mem::take(&mut self.out_of_order);
        *held -= out_of_order.values().map(|bytes| bytes.len() + OVERHEAD).sum::<usize>();
        self.partial = Vec::new();
    }

    /// Frees the spare memory of an idle stream.
    pub(super) fn trim(&mut self) {
        self.partial.shrink_to_fit();
    }

    fn hold(&mut self, offset: u64, bytes: &[u8], held: &mut usize) -> Result<(), Rejection> {
        let known = self.out_of_order.get(&offset).map_or(0, |known| known.len() + OVERHEAD);
        let more = (bytes.len() + OVERHEAD).saturating_sub(known);
        if *held + more > MAX_HELD {
            return Err(Rejection::Dropped);
        }
        if more > 0 {
            *held += more;
            self.out_of_order.insert(offset, bytes.into());
        }
        Ok(())
    }

    /// Consumes in-order bytes. A packet that lies whole in `bytes` is delivered without a copy.
    fn consume(
        &mut self,
        offset: u64,
        bytes: &[u8],
        deliver: &mut impl FnMut(&[u8]) -> bool,
    ) -> Result<(), Rejection> {
        let known = usize::try_from(self.next() - offset).unwrap_or(usize::MAX);
        let mut bytes = bytes.get(known..).unwrap_or_default();
        while !bytes.is_empty() {
            let whole = if self.partial.is_empty() && extent(bytes)? <= bytes.len() {
                bytes.split_off(..extent(bytes)?).unwrap_or_default()
            } else {
                let wanted = (extent(&self.partial)? - self.partial.len()).min(bytes.len());
                self.partial.extend_from_slice(bytes.split_off(..wanted).unwrap_or_default());
                if self.partial.len() < extent(&self.partial)? {
                    continue;
                }
                &self.partial
            };
            if !deliver(&whole[PREFIX..]) {
                return Err(Rejection::Rnr);
            }
            self.boundary += whole.len() as u64;
            self.partial.clear();
        }
        Ok(())
    }
}

/// Returns the length, prefix included, of the packet at the start of `bytes`. If the prefix is
/// incomplete, that is the length of the prefix.
#[inline]
fn extent(bytes: &[u8]) -> Result<usize, Rejection> {
    let len = bytes.first_chunk().map_or(0, |prefix| u16::from_le_bytes(*prefix).into());
    if len <= CAPS.packet_size { Ok(PREFIX + len) } else { Err(Rejection::Malformed) }
}
