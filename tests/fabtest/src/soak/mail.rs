//! What a soak's messages and writes hold, and which of them have come.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use efa_rdm::{Buf, Domain, SharedBuf};

use super::{PLACES, place_of};

pub const MAX_LEN: usize = 1 << 20;
/// How many different places a payload can start at.
const OFFSETS: usize = 1 << 16;

pub struct Mail {
    /// The same in every process. Each payload is a part of it.
    noise: SharedBuf,
    /// For the latest process to have sent from each place.
    senders: [Sender; PLACES],
}

#[derive(Default)]
struct Sender {
    id: u64,
    /// All its messages below this number have come.
    next: u64,
    ahead: BTreeSet<u64>,
}

impl Mail {
    pub fn new(domain: &Domain) -> Result<Self> {
        let mut noise = Buf::new(domain, MAX_LEN + OFFSETS)?;
        fastrand::Rng::with_seed(0).fill(&mut noise);
        Ok(Self { noise: noise.share(), senders: Default::default() })
    }

    /// The bytes of a process's message or write. Each order of length is as likely as another.
    pub fn payload(&self, from: u64, number: u64, most: usize) -> SharedBuf {
        let mut rng = fastrand::Rng::with_seed(from << 40 ^ number);
        let (start, order) = (rng.usize(..OFFSETS), rng.u32(..=most.ilog2()));
        self.noise.slice(start..start + rng.usize(..=1 << order)).expect("the noise is long enough")
    }

    pub fn accept(&mut self, from: u64, number: u64, bytes: &[u8]) -> Result<()> {
        let is_right = *bytes == *self.payload(from, number, MAX_LEN);
        ensure!(is_right, "message {number} of process {from} has a wrong byte or length");
        let sender = &mut self.senders[place_of(from)];
        if from > sender.id {
            *sender = Sender { id: from, ..Sender::default() };
        }
        if from == sender.id {
            let is_new = number >= sender.next && sender.ahead.insert(number);
            ensure!(is_new, "message {number} of process {from} has come twice");
            while sender.ahead.remove(&sender.next) {
                sender.next += 1;
            }
        }
        Ok(())
    }

    /// How many messages have come from a place, without a gap.
    pub fn count_from(&self, place: usize) -> u64 {
        self.senders[place].next
    }
}
