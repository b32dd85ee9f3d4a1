//! Who may fill the entries of a completion queue. The adapter overwrites a full ring, so each
//! request has an entry reserved before it is posted.

use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

/// The indexes of a send queue's count and of a receive queue's.
pub const TX: usize = 0;
pub const RX: usize = 1;

/// How many entries a queue gets at first, and can have when others have taken the common part.
const FIRST: usize = 16;
/// The most entries that are granted at once.
const STEP: usize = 256;

/// The totals of one ring.
///
/// Three quarters of it go to whoever asks first. The rest is for unsolicited writes, and for a few
/// requests of each queue that comes late. The last entry is never granted, because a full ring
/// cannot be told from one that was overrun.
#[derive(Debug)]
pub struct Reservations {
    pub entries: usize,
    reserved: [usize; 2],
    /// Only its owner can release a send queue's entries, so sends must then leave most to receives.
    pub has_receivers: bool,
}

impl Reservations {
    pub fn new(entries: usize) -> Self {
        Self { entries, reserved: [0; 2], has_receivers: false }
    }

    /// Grants more entries to a queue of `depth` that has `held`, and returns how many.
    pub fn grant(&mut self, side: usize, held: usize, depth: usize) -> usize {
        let (entries, own) = (self.entries, self.reserved[side]);
        let total = self.reserved[TX] + self.reserved[RX];
        let mut common = (entries - entries / 4).saturating_sub(total);
        if side == TX && self.has_receivers {
            common = common.min((entries / 4).saturating_sub(own));
        }
        let left = self.left_for(side).min(entries - 1 - total);
        let late = (left / 4).clamp(1, FIRST).saturating_sub(held);
        let wanted = held.clamp(FIRST, STEP).min(depth.saturating_sub(held));
        let granted = wanted.min(common.max(late)).min(left);
        self.reserved[side] += granted;
        granted
    }

    /// Returns how many more entries `side` could have if the other had none. Neither can shut the
    /// other out.
    pub fn left_for(&self, side: usize) -> usize {
        let most = match side {
            TX if self.has_receivers => self.entries / 2,
            TX => self.entries - 1,
            _ => (self.entries - 1).saturating_sub(self.entries.div_ceil(16)),
        };
        most.saturating_sub(self.reserved[side])
    }

    pub fn revoke(&mut self, side: usize, count: usize) {
        self.reserved[side] -= count;
    }
}

/// How many of a receive queue's entries no receive is using. Another queue may take them, under the
/// lock of the completion queue, while the owner makes no call.
#[derive(Debug, Default)]
#[repr(align(64))]
pub struct Unused(AtomicUsize);

impl Unused {
    pub fn count(&self) -> usize {
        self.0.load(Relaxed)
    }

    #[inline(always)]
    pub fn take_one(&self) -> bool {
        self.0.try_update(Relaxed, Relaxed, |count| count.checked_sub(1)).is_ok()
    }

    /// Takes all but `kept`, and returns how many that was.
    pub fn take_all_but(&self, kept: usize) -> usize {
        let before = self.0.try_update(Relaxed, Relaxed, |count| (count > kept).then_some(kept));
        before.map_or(0, |count| count - kept)
    }

    pub fn add(&self, count: usize) {
        self.0.fetch_add(count, Relaxed);
    }

    /// Adds one, for an owner that holds the lock and so is the only writer.
    #[inline(always)]
    pub fn add_one_locked(&self) {
        self.0.store(self.count() + 1, Relaxed);
    }
}

#[test]
fn no_number_of_queues_fills_a_ring_or_shuts_out_the_other_side() {
    for entries in (0..16).map(|log| 1 << log) {
        for sides in [[TX, RX], [RX, TX]] {
            let mut ring = Reservations { has_receivers: true, ..Reservations::new(entries) };
            let totals = sides.map(|side| {
                let queue = || {
                    let mut held = 0;
                    while let granted @ 1.. = ring.grant(side, held, 8192) {
                        held += granted;
                    }
                    Some(held).filter(|&held| held > 0)
                };
                std::iter::from_fn(queue).sum::<usize>()
            });
            assert_eq!(totals[0] + totals[1], entries - 1);
            assert!(entries < 4 || !totals.contains(&0), "{entries}: {totals:?}");
        }
    }
}
