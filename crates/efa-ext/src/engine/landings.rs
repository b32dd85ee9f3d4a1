//! The target's count of the pieces of a peer's writes.
//!
//! Pieces land in any order, so each brings an immediate: the connection's *slot*, and the low bits of
//! its share's id. A piece has one only the first time that it is posted, so none counts twice.

use std::collections::BTreeMap;

use super::record::Count;

pub(super) const ID_BITS: u32 = 20;
pub(super) const SLOTS: usize = 1 << (32 - ID_BITS);
/// How far apart the ids of unfinished shares may be, for their low bits to tell them apart.
pub(super) const MAX_SPAN: u64 = 1 << (ID_BITS - 2);
/// For how many shares pieces may be ahead of `Begin`. Any others are counted by `End`.
const MAX_EARLY: usize = 4096;

pub(super) fn immediate(slot: u16, share: u64) -> u32 {
    u32::from(slot) << ID_BITS | share as u32 & ((1 << ID_BITS) - 1)
}

#[derive(Debug)]
enum Landing {
    /// This many pieces are still to come.
    Counting(u64, Count),
    Landed,
}

#[derive(Debug, Default)]
pub(super) struct Landings {
    shares: BTreeMap<u64, Landing>,
    /// How many pieces have come of each share from `next` on.
    early: BTreeMap<u64, u64>,
    /// No share below this will begin, since they begin in order.
    next: u64,
}

impl Landings {
    pub(super) fn len(&self) -> usize {
        self.shares.len()
    }

    /// Returns the share and its count if it has landed with this.
    pub(super) fn on_begin(
        &mut self,
        share: u64,
        pieces: u64,
        count: Count,
    ) -> Option<(u64, Count)> {
        let early = self.early.remove(&share).unwrap_or(0);
        self.pass(share);
        self.shares.insert(share, Landing::Counting(pieces, count));
        self.add(share, early)
    }

    /// Returns the share and its count if it has landed with these pieces.
    pub(super) fn on_pieces(&mut self, immediate: u32, pieces: u64) -> Option<(u64, Count)> {
        let shift = 32 - ID_BITS;
        let ahead = (immediate.wrapping_sub(self.next as u32) << shift) as i32 >> shift;
        let share = self.next.checked_add_signed(ahead.into())?;
        if ahead >= 0 && (self.early.len() < MAX_EARLY || self.early.contains_key(&share)) {
            *self.early.entry(share).or_default() += pieces;
        }
        self.add(share, pieces)
    }

    /// Returns whether the share has landed. If not, its pieces no longer count.
    pub(super) fn on_retry(&mut self, share: u64) -> bool {
        let has_landed = matches!(self.shares.get(&share), Some(Landing::Landed));
        if !has_landed {
            self.shares.remove(&share);
        }
        has_landed
    }

    /// Forgets the share, and returns whether it had landed.
    pub(super) fn on_end(&mut self, share: u64) -> bool {
        self.pass(share);
        matches!(self.shares.remove(&share), Some(Landing::Landed))
    }

    fn pass(&mut self, share: u64) {
        self.next = self.next.max(share.saturating_add(1));
        while self.early.first_key_value().is_some_and(|(&early, _)| early < self.next) {
            self.early.pop_first();
        }
    }

    fn add(&mut self, share: u64, pieces: u64) -> Option<(u64, Count)> {
        let landing = self.shares.get_mut(&share)?;
        let Landing::Counting(left, count) = landing else { return None };
        *left = left.saturating_sub(pieces);
        let landed = (*left == 0).then_some((share, *count));
        landed.inspect(|_| *landing = Landing::Landed)
    }
}

#[test]
fn a_share_lands_once_with_its_last_piece_even_where_ids_wrap() {
    let count = Count { grant: 0, immediate: 7, pages: 3 };
    let mut landings = Landings::default();
    for share in (1..20).map(|step| step * (MAX_SPAN - 1)) {
        let (this, next) = (immediate(5, share), immediate(5, share + 1));
        assert!(landings.on_pieces(this, 1).is_none() && landings.on_pieces(next, 1).is_none());
        assert!(landings.on_begin(share, 3, count).is_none());
        assert!(landings.on_begin(share + 1, 2, count).is_none());
        assert!(landings.on_pieces(this, 1).is_none());
        assert_eq!(landings.on_pieces(this, 1).unwrap().0, share);
        assert!(landings.on_retry(share) && !landings.on_retry(share + 1));
        assert!(landings.on_pieces(this, 1).is_none() && landings.on_pieces(next, 1).is_none());
        assert!(landings.on_end(share) && !landings.on_end(share + 1));
        assert!(landings.on_pieces(this, 3).is_none());
        assert!(landings.shares.is_empty() && landings.early.is_empty());
    }
}
