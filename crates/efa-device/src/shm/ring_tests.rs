//! The ring against a plain queue.

use std::collections::VecDeque;

use efa_os::ipc::Shared;
use proptest::prelude::*;

use super::ring::{BULK, BULK_SMALL, CELLS, INLINE, MAX_PACKET, Ring};
use super::ring_reader::RingReader;
use super::ring_writer::RingWriter;

#[derive(Clone, Copy, Debug)]
enum Step {
    Send { len: usize, header_len: usize, count: usize },
    Receive(usize),
    Grow,
    Shrink,
}

fn step() -> impl Strategy<Value = Step> {
    let len = prop_oneof![0..=INLINE + 1, 0..2000usize, 0..=MAX_PACKET, Just(MAX_PACKET)];
    let count = || prop_oneof![3 => 1..4usize, 1 => 1..300usize];
    let send = (len, 0..130usize, count());
    prop_oneof![
        8 => send.prop_map(|(len, header_len, count)| Step::Send { len, header_len, count }),
        6 => count().prop_map(Step::Receive),
        1 => Just(Step::Grow),
        2 => Just(Step::Shrink),
    ]
}

struct Model {
    ring: Shared<Ring>,
    writer: RingWriter,
    reader: RingReader,
    queue: VecDeque<Vec<u8>>,
    noise: Vec<u8>,
}

impl Model {
    fn new() -> Self {
        let (ring, _) = Shared::construct("efa-test-ring").unwrap();
        let writer = RingWriter::construct(&ring);
        let reader = RingReader::construct(&ring, false, false);
        let mut noise = vec![0; 2 * MAX_PACKET];
        fastrand::Rng::with_seed(0).fill(&mut noise);
        Self { ring, writer, reader, queue: VecDeque::new(), noise }
    }

    /// Returns whether there was room.
    fn send(&mut self, len: usize, header_len: usize) -> bool {
        let Some(slot) = self.writer.reserve(&self.ring, len, header_len.min(len)) else {
            assert!(!self.queue.is_empty(), "an empty ring refused {len} bytes");
            return false;
        };
        let packet = &self.noise[self.writer.written() as usize % MAX_PACKET..][..len];
        self.writer.push(&self.ring, slot, |mut bytes| bytes.put_all(packet)).unwrap();
        self.queue.push_back(packet.to_vec());
        assert!(self.queue.len() <= CELLS as usize);
        true
    }

    fn receive(&mut self) {
        let mut packet = None;
        if let Some(header) = self.reader.peek(&self.ring) {
            self.reader.pop(&self.ring, header, |bytes| packet = Some(bytes.to_vec())).unwrap();
        }
        assert!(packet == self.queue.pop_front());
    }

    fn shrink(&mut self) {
        let is_shrunk = self.writer.shrink(&self.ring);
        assert_eq!(is_shrunk, self.queue.iter().all(|packet| packet.len() <= INLINE));
        if is_shrunk {
            assert!(!self.writer.is_grown());
            self.ring.discard(BULK_SMALL..BULK).unwrap();
        }
    }

    fn run(&mut self, step: Step) {
        match step {
            Step::Send { len, header_len, count } => {
                (0..count).for_each(|_| _ = self.send(len, header_len));
            }
            Step::Receive(count) => (0..count).for_each(|_| self.receive()),
            Step::Grow => self.writer.grow(),
            Step::Shrink => self.shrink(),
        }
    }
}

proptest! {
    #[test]
    fn the_ring_is_a_queue(steps in prop::collection::vec(step(), 0..100)) {
        let mut model = Model::new();
        steps.into_iter().for_each(|step| model.run(step));
        model.run(Step::Receive(CELLS as usize + 1));
        // With the header that needs the most padding.
        prop_assert!(model.send(MAX_PACKET, 1));
        model.receive();
    }
}

#[test]
fn growing_makes_room_and_shrinking_takes_it_back() {
    let mut model = Model::new();
    let capacity = |model: &mut Model| {
        let count = std::iter::from_fn(|| model.send(MAX_PACKET, 1).then_some(())).count();
        model.run(Step::Receive(count));
        model.shrink();
        count
    };
    assert_eq!(capacity(&mut model), 2);
    model.writer.grow();
    assert_eq!(capacity(&mut model), 16);
    assert_eq!(capacity(&mut model), 2);
}

#[test]
fn packet_numbers_wrap_around() {
    let mut model = Model::new();
    for len in (0..2 * INLINE).cycle().take(usize::from(u16::MAX) + 2 * CELLS as usize) {
        assert!(model.send(len, 0));
        model.run(Step::Receive(2));
    }
}
