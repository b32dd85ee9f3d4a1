//! Models of the ring and the doorbell, checked by loom. Under loom a ring has two cells, and two
//! lines of bulk area, so three packets wrap around both.
//!
//! Nothing here really sleeps. One side records that it would sleep, and the other that it would
//! wake it. A lost wake-up is the first without the second.

use std::sync::Arc;

use loom::thread;

use super::doorbell::Doorbell;
use super::ring::{CELLS, INLINE, MAX_PACKET, Ring};
use super::ring_reader::RingReader;
use super::ring_writer::RingWriter;

/// A ring whose two ends may both sleep.
fn ring() -> (Arc<Ring>, RingWriter, RingReader) {
    let ring = Arc::new(Ring::default());
    let writer = RingWriter::construct(&ring);
    let reader = RingReader::construct(&ring, true, true);
    (ring, writer, reader)
}

/// Returns whether to ring the doorbell, or `None` if there is no room.
fn send(writer: &mut RingWriter, ring: &Ring, packet: &[u8]) -> Option<bool> {
    let slot = writer.reserve(ring, packet.len(), 0)?;
    writer.push(ring, slot, |mut bytes| bytes.put_all(packet)).ok()
}

/// Returns the next packet, and whether to wake the writer.
fn receive(reader: &mut RingReader, ring: &Ring) -> Option<(Vec<u8>, bool)> {
    let mut packet = Vec::new();
    let must_wake = reader.pop(ring, reader.peek(ring)?, |bytes| packet = bytes.to_vec()).unwrap();
    Some((packet, must_wake))
}

fn spin<T>(mut attempt: impl FnMut() -> Option<T>) -> T {
    loop {
        match attempt() {
            Some(value) => return value,
            None => thread::yield_now(),
        }
    }
}

/// Loom fails this if any access to a packet's bytes is not ordered against the other side's.
fn stream(lens: [usize; 3], is_grown: bool) {
    loom::model(move || {
        let ring = Arc::new(Ring::default());
        let mut writer = RingWriter::construct(&ring);
        // Neither end fences, so the cell headers and `consumed` must do all the ordering.
        let mut reader = RingReader::construct(&ring, false, false);
        if is_grown {
            writer.grow();
        }
        let packets = [0, 1, 2].map(|i| vec![i as u8 + 1; lens[i]]);
        let sender = thread::spawn({
            let (ring, packets) = (ring.clone(), packets.clone());
            move || packets.iter().for_each(|packet| _ = spin(|| send(&mut writer, &ring, packet)))
        });
        for packet in packets {
            assert_eq!(spin(|| receive(&mut reader, &ring)).0, packet);
        }
        sender.join().unwrap();
    });
}

#[test]
fn inline_packets_wrap_around() {
    stream([INLINE, 1, INLINE], false);
}

#[test]
fn bulk_packets_reuse_a_small_area() {
    stream([MAX_PACKET, INLINE, INLINE + 1], false);
}

#[test]
fn bulk_packets_wrap_around_a_grown_area() {
    stream([MAX_PACKET; 3], true);
}

/// What a queue pair does before it sleeps. Returns whether it may.
fn arm(reader: &RingReader, ring: &Ring, doorbell: &Doorbell) -> bool {
    reader.set_polled(ring, false);
    doorbell.arm() && reader.peek(ring).is_none()
}

fn reader_sleep(is_new_ring: bool) {
    loom::model(move || {
        let (ring, doorbell) = (Arc::new(Ring::default()), Arc::new(Doorbell::default()));
        let mut writer = RingWriter::construct(&ring);
        let accept = || RingReader::construct(&ring, true, false);
        let early = (!is_new_ring).then(accept);
        let sender = thread::spawn({
            let (ring, doorbell) = (ring.clone(), doorbell.clone());
            move || send(&mut writer, &ring, &[1]).unwrap() && doorbell.ring(0).is_some()
        });
        let sleeps = arm(&early.unwrap_or_else(accept), &ring, &doorbell);
        let wakes = sender.join().unwrap();
        assert!(!sleeps || wakes, "the reader sleeps on a packet");
    });
}

#[test]
fn a_reader_never_sleeps_on_a_packet() {
    reader_sleep(false);
}

#[test]
fn a_reader_never_sleeps_on_the_first_packet_of_a_new_ring() {
    reader_sleep(true);
}

/// A writer skips the wake-up for a sleep that it has ended already.
#[test]
fn a_second_sleep_is_not_taken_for_the_first() {
    loom::model(|| {
        let doorbell = Arc::new(Doorbell::default());
        assert!(doorbell.arm());
        let first = doorbell.ring(0);
        let sender = thread::spawn({
            let doorbell = doorbell.clone();
            move || doorbell.ring(1)
        });
        doorbell.disarm();
        let is_found = doorbell.take_pending() == 0b11;
        let sleeps = doorbell.arm();
        let second = sender.join().unwrap();
        assert!(is_found || !sleeps || second.is_some() && second != first);
    });
}

#[test]
fn a_writer_never_sleeps_with_room() {
    for (len, fitting) in [(1, CELLS), (MAX_PACKET, 1)] {
        loom::model(move || {
            let (ring, mut writer, mut reader) = ring();
            let packet = vec![1; len];
            (0..fitting).for_each(|_| _ = send(&mut writer, &ring, &packet).unwrap());
            let receiver = thread::spawn({
                let ring = ring.clone();
                move || receive(&mut reader, &ring).unwrap().1
            });
            let sleeps = send(&mut writer, &ring, &packet).is_none() && {
                writer.record_full();
                writer.await_room(&ring)
            };
            let wakes = receiver.join().unwrap();
            assert!(!sleeps || wakes, "the writer sleeps although there is room");
        });
    }
}

#[test]
fn the_doorbell_loses_neither_of_two_writers() {
    loom::model(|| {
        let doorbell = Arc::new(Doorbell::default());
        let peers = [0, 1].map(|bit| {
            let (ring, mut writer, reader) = ring();
            reader.set_polled(&ring, false);
            let sender = thread::spawn({
                let (ring, doorbell) = (ring.clone(), doorbell.clone());
                move || send(&mut writer, &ring, &[1]).unwrap() && doorbell.ring(bit).is_some()
            });
            (bit, ring, reader, sender)
        });

        let taken = doorbell.take_pending();
        for (bit, ring, reader, _) in &peers {
            let is_pending = taken >> bit & 1 == 1;
            assert!(
                !is_pending || reader.peek(ring).is_some(),
                "the doorbell rang before its packet"
            );
        }
        let sleeps = doorbell.arm();

        for (bit, _, _, sender) in peers {
            let wakes = sender.join().unwrap();
            let is_found = taken >> bit & 1 == 1;
            assert!(is_found || !sleeps || wakes, "the reader sleeps on a packet");
        }
        assert_eq!(taken ^ doorbell.take_pending(), 0b11, "each bit is taken once");
    });
}
