//! Turns a peer's stream, which comes in pieces and in any order, back into packets.

use std::collections::BTreeMap;

use super::CAPS;
use super::outbox::PREFIX;

/// The most that an endpoint holds of bytes that came early, from all its peers.
const MAX_HELD: usize = 16 << 20;
/// What holding a piece costs besides its bytes.
const OVERHEAD: usize = 96;

/// Why a piece was not taken.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Rejection {
    /// It is early and there is no room for it, or it is from before a refusal.
    Dropped,
    /// A packet found no receive. The stream starts again with that one, in a new epoch.
    PostFailed,
    /// A packet is longer than any may be.
    Malformed,
}

#[derive(Debug, Default)]
pub(super) struct Inbox {
    pub(super) epoch: u32,
    /// Where the first packet that has not been delivered begins.
    boundary: u64,
    /// What has come of that one.
    partial: Vec<u8>,
    /// By offset: pieces that lie beyond a gap.
    early: BTreeMap<u64, Box<[u8]>>,
}

impl Inbox {
    /// The first offset that is missing.
    pub(super) fn next(&self) -> u64 {
        self.boundary + self.partial.len() as u64
    }

    /// Takes a piece, and gives each packet that it completes to `deliver`, which may refuse.
    /// `held` counts the early bytes of all inboxes.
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
        let mut result = self.consume(offset, bytes, &mut deliver);
        while result.is_ok()
            && self.early.first_key_value().is_some_and(|(&offset, _)| offset <= self.next())
            && let Some((offset, bytes)) = self.early.pop_first()
        {
            *held -= bytes.len() + OVERHEAD;
            result = self.consume(offset, &bytes, &mut deliver);
        }
        if result.is_err() {
            self.epoch = self.epoch.wrapping_add(1);
            self.forget(held);
        }
        result
    }

    /// Stops waiting for the bytes before `offset`, which their sender has given up.
    pub(super) fn skip_to(&mut self, (epoch, offset): (u32, u64)) {
        if epoch == self.epoch && offset > self.next() {
            self.boundary = offset;
            self.partial.clear();
        }
    }

    /// Frees what came early. Its sender takes that for a refusal, should it come back.
    pub(super) fn refuse_early(&mut self, held: &mut usize) {
        if !self.early.is_empty() {
            self.epoch = self.epoch.wrapping_add(1);
            self.forget(held);
        }
    }

    /// Drops all that has not been delivered.
    pub(super) fn forget(&mut self, held: &mut usize) {
        let early = std::mem::take(&mut self.early);
        *held -= early.values().map(|bytes| bytes.len() + OVERHEAD).sum::<usize>();
        self.partial = Vec::new();
    }

    /// Gives back the memory of an inbox that is not in use.
    pub(super) fn trim(&mut self) {
        self.partial.shrink_to_fit();
    }

    fn hold(&mut self, offset: u64, bytes: &[u8], held: &mut usize) -> Result<(), Rejection> {
        let known = self.early.get(&offset).map_or(0, |known| known.len() + OVERHEAD);
        let more = (bytes.len() + OVERHEAD).saturating_sub(known);
        if *held + more > MAX_HELD {
            return Err(Rejection::Dropped);
        }
        if more > 0 {
            *held += more;
            self.early.insert(offset, bytes.into());
        }
        Ok(())
    }

    /// A packet that lies whole in `bytes` is delivered from there.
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
                return Err(Rejection::PostFailed);
            }
            self.boundary += whole.len() as u64;
            self.partial.clear();
        }
        Ok(())
    }
}

/// How long the packet at the start of `bytes` is with its prefix, as far as they tell.
fn extent(bytes: &[u8]) -> Result<usize, Rejection> {
    let len = bytes.first_chunk().map_or(0, |prefix| u16::from_le_bytes(*prefix).into());
    if len <= CAPS.packet_size { Ok(PREFIX + len) } else { Err(Rejection::Malformed) }
}
