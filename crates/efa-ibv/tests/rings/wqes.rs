//! For the same requests, our WQEs equal libefa's, byte for byte.
//!
//! libefa goes first. Unless request ids have 64 bits it chooses the id, which ours is then given.

use efa_ibv::sys::ibv_sge;
use efa_ibv::{Hint, Opcode, Operation, Payload, QpInit, WIDE_INLINE};

use crate::rig::{Rig, doorbell, entry, next, srd};

const DEPTH: u32 = 16;
const RNR: u32 = 10;
/// `EFADV_WQ_CAPS_64_BIT_REQ_ID`.
const HAS_LONG_IDS: u16 = 1;

/// Returns `len` bytes that are not zero, and zeros after them.
fn inline(len: u32) -> Payload {
    let mut bytes = vec![0; WIDE_INLINE];
    bytes.iter_mut().zip(0x80..).take(len as usize).for_each(|(byte, value)| *byte = value);
    Payload::Inline(bytes.leak().as_ptr(), len)
}

/// Returns every form of request that a queue pair takes.
fn requests(rig: &Rig, init: &QpInit) -> Vec<(Operation, Payload)> {
    let (key, addr) = rig.remote();
    let inlines = || (0..=init.inline_size).map(inline);
    // libefa drops the upper 8 bits of an lkey.
    let wide_key = ibv_sge { lkey: rig.sge(0, 0).lkey | 0xff << 24, ..rig.sge(3, 5) };
    let short = [rig.sge(0, 0), rig.sge(1, 1), rig.sge(64, 8000), wide_key].map(Payload::One);
    let rdma = || short.into_iter().chain([Payload::One(rig.sge(7, 100_000))]);
    let mut all = Vec::new();
    for immediate in [None, Some(0), Some(0x0102_03f4)] {
        let two = Payload::Two(rig.sge(9, 20), rig.sge(4096, 3000));
        let sends = inlines().chain(short).chain([two]);
        all.extend(sends.map(|payload| (Operation::Send(immediate), payload)));
        for hint in [Hint::None, Hint::HighPps].into_iter().filter(|_| init.is_srd) {
            let writes = rdma().chain(inlines().filter(|_| init.inline_size > 32));
            all.extend(writes.map(|it| (Operation::Write(key, addr + 1, immediate, hint), it)));
        }
    }
    all.extend(rdma().filter(|_| init.is_srd).map(|it| (Operation::Read(key, addr + 2), it)));
    all
}

/// Returns the size of an entry, and whether request ids have 64 bits.
fn compare_sends(init: &QpInit) -> (u32, bool) {
    let rig = Rig::new();
    let [mut ours, mut libefa] = [true, false].map(|is_direct| rig.node(is_direct, init));
    let target = rig.node(true, &QpInit { rx_depth: 2048, ..*init });
    let [our_ring, its_ring] = [&ours, &libefa].map(|node| node.qp.rings().unwrap()[0]);
    let (has_long_ids, requests) = (its_ring.caps & HAS_LONG_IDS != 0, requests(&rig, init));
    assert!(requests.len() > 3 * its_ring.num_entries as usize, "each phase comes twice");
    for (count, (operation, payload)) in (0..).zip(requests) {
        let wanted_id = (count as u16).wrapping_mul(0x9e37);
        let status = libefa.run(wanted_id, operation, payload, &target.dest);
        let expected = entry(&its_ring, count);
        let id = u16::from_le_bytes([expected[0], expected[1]]);
        assert!(id == wanted_id || !has_long_ids);
        assert_eq!(ours.run(id, operation, payload, &target.dest), status);
        assert_eq!(entry(&our_ring, count), expected, "{operation:?} {payload:?}");
        assert_eq!(doorbell(&our_ring), doorbell(&its_ring));
        // The target has no receives.
        let needs_receive = init.is_srd && matches!(operation, Operation::Send(_));
        assert_eq!(status, if needs_receive { RNR } else { 0 }, "{operation:?} {payload:?}");
    }
    (our_ring.entry_size, has_long_ids)
}

#[test]
fn with_short_ids_64_byte_wqes_equal_libefas() {
    assert_eq!(compare_sends(&srd(DEPTH)), (64, false));
}

#[test]
fn with_long_ids_64_byte_wqes_equal_libefas() {
    assert_eq!(compare_sends(&srd(DEPTH)), (64, true));
}

#[test]
fn with_long_ids_128_byte_wqes_equal_libefas() {
    assert_eq!(compare_sends(&QpInit { inline_size: 80, ..srd(DEPTH) }), (128, true));
}

#[test]
fn the_wqes_of_datagrams_equal_libefas() {
    let ud = QpInit { tx_depth: DEPTH, rx_depth: DEPTH, inline_size: 32, ..QpInit::default() };
    assert_eq!(compare_sends(&ud).0, 64);
}

/// Each receive is then consumed, and both paths must read the same from its CQE.
#[test]
fn receive_descriptors_and_their_cqes_equal_libefas() {
    let (rig, init) = (Rig::new(), QpInit { rx_sges: 3, ..srd(DEPTH) });
    let [mut ours, mut libefa] = [true, false].map(|is_direct| rig.node(is_direct, &init));
    let [our_ring, its_ring] = [&ours, &libefa].map(|node| node.qp.rings().unwrap()[1]);
    let (mut sender, mut count) = (rig.node(true, &init), 0);
    let wide_key = ibv_sge { lkey: rig.sge(0, 0).lkey | 0xff << 24, ..rig.sge(500, 9) };
    // The last is longer than a descriptor can say.
    let sges = [rig.sge(1, 200), wide_key, rig.sge(4096, 70_000)];
    for round in 0..2 * our_ring.num_entries {
        let sges = &sges[..=round as usize % 3];
        // SAFETY: the buffers are the rig's memory, and the queue is empty.
        unsafe { libefa.qp.recv_add_list(round as u16, sges) };
        libefa.qp.recv_flush().unwrap();
        let first = entry(&its_ring, count);
        let id = u16::from_le_bytes([first[8], first[9]]);
        // SAFETY: as above.
        unsafe { ours.qp.recv_add_list(id, sges) };
        ours.qp.recv_flush().unwrap();
        for _ in sges {
            assert_eq!(entry(&our_ring, count), entry(&its_ring, count), "{count}");
            count += 1;
        }
        assert_eq!([doorbell(&our_ring), doorbell(&its_ring)], [count; 2]);

        let (len, immediate) = (round % 200, (round % 2 == 0).then_some(0x0102_0300 + round));
        let source = (sender.dest.ah().number().unwrap(), sender.qp.number() as u16);
        for (node, id) in [(&mut ours, id), (&mut libefa, round as u16)] {
            let payload = Payload::One(rig.sge(100_000, len));
            assert_eq!(sender.run(0, Operation::Send(immediate), payload, &node.dest), 0);
            next(&mut node.cq, |cqe| {
                assert_eq!((cqe.opcode(), cqe.id()), (Some(Opcode::Recv), id));
                assert_eq!((cqe.byte_len(), cqe.packet_immediate()), (len, immediate));
                assert_eq!((cqe.ahn(), cqe.src_qp()), source);
            });
        }
    }
}
