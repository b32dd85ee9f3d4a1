//! The contents of test messages, and their verification.

use serde::{Deserialize, Serialize};

const STAMP: usize = size_of::<u64>();

/// How much of each message is written by its sender and checked by its receiver.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Check {
    /// The message's number, at its start and, if there is room, its end. It is cheap enough to
    /// time.
    Stamp,
    /// Every byte, from a random sequence seeded with the message's number.
    Whole,
}

impl Check {
    /// Fills `payload` for message `number`.
    #[inline]
    pub fn write(self, payload: &mut [u8], number: u64) {
        let (stamp, len) = (number.to_le_bytes(), payload.len());
        match (self, len / STAMP) {
            (Self::Whole, _) => fastrand::Rng::with_seed(number).fill(payload),
            (Self::Stamp, 0) => payload.copy_from_slice(&stamp[..len]),
            (Self::Stamp, 1) => payload[..STAMP].copy_from_slice(&stamp),
            (Self::Stamp, _) => {
                payload[..STAMP].copy_from_slice(&stamp);
                payload[len - STAMP..].copy_from_slice(&stamp);
            }
        }
    }

    /// Whether `payload` is that of message `number`.
    #[inline]
    pub fn passes(self, payload: &[u8], number: u64) -> bool {
        let (stamp, len) = (number.to_le_bytes(), payload.len());
        match (self, len / STAMP) {
            (Self::Whole, _) => is_whole(payload, number),
            (Self::Stamp, 0) => *payload == stamp[..len],
            (Self::Stamp, 1) => payload[..STAMP] == stamp,
            (Self::Stamp, _) => payload[..STAMP] == stamp && payload[len - STAMP..] == stamp,
        }
    }
}

fn is_whole(payload: &[u8], number: u64) -> bool {
    let mut expected = vec![0; payload.len()];
    Check::Whole.write(&mut expected, number);
    payload == expected
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Returns the offsets at which a flipped bit is detected.
    fn checked_offsets(check: Check, len: usize) -> Vec<usize> {
        let mut payload = vec![0; len];
        check.write(&mut payload, 7);
        assert!(check.passes(&payload, 7) && !check.passes(&payload, 8));
        let is_noticed = |&at: &usize| {
            let mut damaged = payload.clone();
            damaged[at] ^= 1;
            !check.passes(&damaged, 7)
        };
        (0..len).filter(is_noticed).collect()
    }

    #[test]
    fn a_whole_check_notices_any_byte() {
        for len in [1, 8, 13, 100] {
            assert_eq!(checked_offsets(Check::Whole, len), Vec::from_iter(0..len));
        }
    }

    #[test]
    fn a_stamp_guards_both_ends() {
        assert_eq!(checked_offsets(Check::Stamp, 3), [0, 1, 2]);
        assert_eq!(checked_offsets(Check::Stamp, 15), Vec::from_iter(0..8));
        assert_eq!(checked_offsets(Check::Stamp, 100), Vec::from_iter((0..8).chain(92..100)));
    }
}
