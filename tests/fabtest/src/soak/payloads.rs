//! What a soak's messages and writes hold, and which of them have come.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use efa_rdm::{Buf, Domain, SharedBuf};

use super::{SLOTS, slot_of};

pub const MAX_LEN: usize = 1 << 20;
/// How many different places a payload can start at.
const OFFSETS: usize = 1 << 16;

pub struct Payloads {
    /// Random bytes that are equal in every process. Each payload is a part of them.
    random: SharedBuf,
    /// For the latest process to have sent from each slot.
    senders: [Sender; SLOTS],
}

#[derive(Default)]
struct Sender {
    id: u64,
    /// All its messages below this number have come.
    next: u64,
    ahead: BTreeSet<u64>,
}

impl Payloads {
    pub fn new(domain: &Domain) -> Result<Self> {
        let mut random = Buf::new(domain, MAX_LEN + OFFSETS)?;
        fastrand::Rng::with_seed(0).fill(&mut random);
        Ok(Self { random: random.share(), senders: Default::default() })
    }

    /// The bytes of a process's message or write. Each order of length is as likely as another.
    pub fn payload(&self, from: u64, number: u64, most: usize) -> SharedBuf {
        let mut rng = fastrand::Rng::with_seed(from << 40 ^ number);
        let (start, order) = (rng.usize(..OFFSETS), rng.u32(..=most.ilog2()));
        self.random
            .slice(start..start + rng.usize(..=1 << order))
            .expect("the buffer is long enough")
    }

    pub fn accept(&mut self, from: u64, number: u64, bytes: &[u8]) -> Result<()> {
        let is_right = *bytes == *self.payload(from, number, MAX_LEN);
        ensure!(is_right, "message {number} of process {from} has a wrong byte or length");
        let sender = &mut self.senders[slot_of(from)];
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

    /// How many messages have come from a slot, without a gap.
    pub fn count_from(&self, slot: usize) -> u64 {
        self.senders[slot].next
    }
}
