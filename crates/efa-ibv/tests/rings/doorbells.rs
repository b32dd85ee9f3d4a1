//! A batch costs one doorbell, unless it is longer than the adapter takes.

use efa_ibv::{Payload, QpInit, RecvWqe};

use crate::rig::{Node, Rig, doorbell, next, srd};

/// Posts a batch of writes, and returns each value that the doorbell takes.
fn batch(rig: &Rig, node: &mut Node, count: u32) -> Vec<u32> {
    let ring = node.qp.rings().unwrap()[0];
    let mut values = vec![doorbell(&ring)];
    for id in 0..count as u16 {
        // SAFETY: the payload is the rig's memory, and the queue has room.
        unsafe { node.qp.send_add(id, rig.write(None), Payload::One(rig.sge(0, 8)), &node.dest) };
        values.push(doorbell(&ring));
    }
    node.qp.send_flush().unwrap();
    values.push(doorbell(&ring));
    let done = (0..count).map(|_| next(&mut node.cq, |cqe| (cqe.id(), cqe.vendor_err())));
    let mut done = Vec::from_iter(done);
    done.sort_unstable();
    assert!(done.into_iter().eq((0..count as u16).map(|id| (id, 0))));
    values.dedup();
    values.split_off(1)
}

/// Returns `max_batch`.
fn check_batches(init: &QpInit) -> u32 {
    let rig = Rig::new();
    let mut node = rig.node(true, init);
    let max = node.qp.rings().unwrap()[0].max_batch;
    assert_eq!(batch(&rig, &mut node, 0), []);
    assert_eq!(batch(&rig, &mut node, 3), [3]);
    assert_eq!(batch(&rig, &mut node, max), [3 + max]);
    assert_eq!(batch(&rig, &mut node, 2 * max + 1), [3 + 2 * max, 3 + 3 * max, 4 + 3 * max]);
    // The wrap of the ring does not split a batch.
    for start in (4 + 3 * max..3 * init.tx_depth).step_by(7) {
        assert_eq!(batch(&rig, &mut node, 7), [start + 7]);
    }
    max
}

#[test]
fn a_batch_is_split_only_at_max_batch() {
    check_batches(&srd(64));
}

#[test]
fn with_long_ids_a_batch_of_wide_wqes_is_split_at_half_as_many() {
    assert_eq!(2 * check_batches(&QpInit { inline_size: 80, ..srd(64) }), check_batches(&srd(64)));
}

#[test]
fn the_producer_counter_has_16_bits() {
    let rig = Rig::new();
    let mut node = rig.node(true, &srd(4096));
    for total in (4000..70_000).step_by(4000) {
        assert_eq!(batch(&rig, &mut node, 4000).pop(), Some(total % (1 << 16)));
    }
}

#[test]
fn a_batch_of_receives_has_one_doorbell() {
    let rig = Rig::new();
    let mut node = rig.node(true, &srd(64));
    let ring = node.qp.rings().unwrap()[1];
    for id in 0..64 {
        // SAFETY: the buffer is the rig's memory, and the queue has room.
        unsafe { node.qp.recv_add(&RecvWqe::new(id, rig.sge(0, 8))) };
    }
    assert_eq!((node.qp.recv_pending(), doorbell(&ring)), (64, 0));
    node.qp.recv_flush().unwrap();
    assert_eq!((node.qp.recv_pending(), doorbell(&ring)), (0, 64));
}
