//! Completion queues on both paths: events, overruns and several queue pairs.

use std::os::fd::AsRawFd;

use efa_ibv::{Cq, Dest, Opcode, Payload};

use crate::rig::{BOTH_PATHS, DEADLINE, Node, Rig, next, srd};

/// Makes CQEs at `to` with these immediates.
fn writes(rig: &Rig, from: &mut Node, to: &Dest, immediates: impl Iterator<Item = u32>) {
    for immediate in immediates {
        assert_eq!(from.run(0, rig.write(Some(immediate)), Payload::One(rig.sge(0, 8)), to), 0);
    }
}

fn has_event(cq: &Cq, milliseconds: i32) -> bool {
    let mut fd =
        libc::pollfd { fd: cq.fd().unwrap().as_raw_fd(), events: libc::POLLIN, revents: 0 };
    // SAFETY: the array has one element.
    unsafe { libc::poll(&raw mut fd, 1, milliseconds) == 1 }
}

#[test]
fn a_long_write_reports_its_length_and_its_immediate() {
    let rig = Rig::new();
    for (from, to) in [(true, true), (true, false), (false, true)] {
        let [mut from, mut to] = [from, to].map(|is_direct| rig.node(is_direct, &srd(16)));
        let payload = Payload::One(rig.sge(0, 100_000));
        assert_eq!(from.run(0, rig.write(Some(0x0102_0304)), payload, &to.dest), 0);
        next(&mut to.cq, |cqe| {
            assert_eq!((cqe.opcode(), cqe.is_unsolicited()), (Some(Opcode::RecvRdmaWithImm), true));
            assert_eq!((cqe.byte_len(), cqe.imm_data()), (100_000, 0x0102_0304));
        });
    }
}

/// The doorbell has two bits for the count of events, and the ring wraps too.
#[test]
fn each_arming_gives_an_event_for_the_next_cqe_and_none_before() {
    let rig = Rig::new();
    for is_direct in BOTH_PATHS {
        let (mut from, mut to) = (rig.node(true, &srd(16)), rig.node(is_direct, &srd(4)));
        for round in 0..40 {
            assert!(to.cq.arm() && to.cq.is_empty());
            assert!(!has_event(&to.cq, 3), "{round}");
            writes(&rig, &mut from, &to.dest, round..round + 1);
            assert!(has_event(&to.cq, DEADLINE.as_millis() as i32), "{round}");
            assert_eq!(next(&mut to.cq, |cqe| cqe.imm_data()), round);
        }
    }
}

/// The emulator ignores the arm bit, so only this comparison checks it.
#[test]
fn the_doorbell_equals_libefas_after_arming_and_after_a_poll() {
    /// libefa rings only if a poll ends on a CQE, and one through libibverbs stops after this many.
    const BATCH: u32 = 32;
    let rig = Rig::new();
    let [ours, libefas] = BOTH_PATHS.map(|is_direct| {
        let (mut from, mut to) = (rig.node(true, &srd(16)), rig.node(is_direct, &srd(BATCH)));
        let doorbell = to.cq.ring().unwrap().doorbell;
        // SAFETY: the emulator maps a doorbell as ordinary memory.
        let word = || unsafe { doorbell.read_volatile() };
        Vec::from_iter((0..6).map(|round| {
            assert!(to.cq.arm());
            let armed = word();
            writes(&rig, &mut from, &to.dest, 0..BATCH);
            assert!(has_event(&to.cq, DEADLINE.as_millis() as i32), "{round}");
            (0..BATCH).for_each(|_| next(&mut to.cq, |_| ()));
            [armed, word()]
        }))
    });
    assert_eq!(ours, libefas);
    assert!(ours.iter().all(|[armed, polled]| armed >> 16 != polled >> 16), "{ours:x?}");
}

#[test]
fn a_queue_holds_its_depth_and_reports_an_overrun_by_any_number_of_laps() {
    const DEPTH: u32 = 15;
    let rig = Rig::new();
    let mut from = rig.node(true, &srd(16));
    for (is_direct, excess) in
        BOTH_PATHS.into_iter().flat_map(|it| [1, 2, 17, 18, 25, 33, 50].map(|n| (it, n)))
    {
        let mut cq = rig.cq(is_direct, DEPTH);
        let (_qp, to) = rig.qp(&cq, &srd(4));
        assert_eq!(cq.ring().unwrap().num_entries, DEPTH + 1);
        for _ in 0..3 {
            writes(&rig, &mut from, &to, 0..DEPTH);
            assert!((0..DEPTH).all(|count| next(&mut cq, |cqe| cqe.imm_data()) == count));
            assert!(cq.is_empty() && !cq.is_overrun());
        }
        writes(&rig, &mut from, &to, 100..100 + DEPTH + excess);
        if cq.start_poll().is_some() {
            cq.end_poll();
        }
        assert!(cq.is_overrun() && cq.is_empty(), "{is_direct} {excess}");
        writes(&rig, &mut from, &to, 0..2 * DEPTH);
        assert!(cq.is_empty(), "an overrun queue stays empty");
    }
}

/// libefa drops the CQEs of a destroyed queue pair. On the direct path they name its number.
#[test]
fn a_destroyed_queue_pair_hides_no_cqe_of_another() {
    let rig = Rig::new();
    let mut from = rig.node(true, &srd(16));
    for is_direct in BOTH_PATHS {
        let mut cq = rig.cq(is_direct, 15);
        let (stays, to_stays) = rig.qp(&cq, &srd(4));
        for round in 0..10 {
            let (goes, to_goes) = rig.qp(&cq, &srd(4));
            for (to, immediate) in [(&to_goes, 1), (&to_stays, 2), (&to_goes, 3), (&to_stays, 4)] {
                writes(&rig, &mut from, to, immediate..immediate + 1);
            }
            let numbers = [stays.number() as u16, goes.number() as u16];
            drop(goes);
            for immediate in (1..=4).filter(|it| is_direct || it % 2 == 0) {
                let found = next(&mut cq, |cqe| (cqe.imm_data(), cqe.qpn()));
                assert_eq!(found, (immediate, numbers[immediate as usize % 2]), "{round}");
            }
            assert!(cq.is_empty() && !cq.is_overrun());
        }
    }
}
