//! A peer with no receive posted, and backing off from it.

use std::time::Duration;

use efa_device::sim::Verdict;
use efa_rdm::Match;

use crate::rig::*;

#[test]
fn each_packet_type_survives_refusal() {
    for kind in [3, 4, 9, 10, 64, 66, 68, 133, 135, 137] {
        let mut rig = Rig::open(2);
        let mut count = 0;
        let log = rig.watch(move |seen| {
            count += usize::from(seen.kind == kind);
            if seen.kind == kind && count <= 3 { Verdict::Refuse } else { Verdict::Deliver }
        });
        for len in [EAGER, MEDIUM, LONG] {
            rig.transfer(0, 1, len, to(1));
            rig.transfer(0, 1, len, to(1).delivery_complete());
        }
        rig.finish();
        assert!(log.take().iter().filter(|seen| seen.kind == kind).count() > 3, "type {kind}");
    }
}

#[test]
fn the_wait_doubles_up_to_its_cap_and_starts_again_after_a_success() {
    let mut settings = settings();
    settings.timeout_interval = Duration::from_micros(100);
    settings.max_timeout = Duration::from_micros(500);
    let mut rig = Rig::open_with(2, 2, sim_attr(), &settings);
    for _ in 0..2 {
        let mut verdicts = [Verdict::Refuse; 5].into_iter();
        let log = rig.watch(move |_| verdicts.next().unwrap_or(Verdict::Deliver));
        rig.transfer(0, 1, EAGER, to(1));
        let tries: Vec<_> = log.take().into_iter().filter(|seen| seen.kind == 64).collect();
        // Rounded down, since each poll takes a virtual microsecond too.
        let waits =
            tries.windows(2).map(|pair| (pair[1].time - pair[0].time).as_micros() / 10 * 10);
        assert_eq!(waits.collect::<Vec<_>>(), [100, 200, 400, 500, 500]);
        rig.finish();
    }
}

#[test]
fn backing_off_from_one_peer_delays_no_other() {
    let mut settings = settings();
    settings.timeout_interval = Duration::from_secs(1);
    let mut rig = Rig::open_with(3, 3, sim_attr(), &settings);
    let mut first = Some(Verdict::Refuse);
    let log = rig.watch(move |_| first.take().unwrap_or(Verdict::Deliver));
    for context in [1, 2] {
        rig.recv(1, EAGER, Match::untagged(), context);
        rig.send(0, EAGER, to(1), context);
        rig.steps(5);
    }
    rig.transfer(0, 2, LONG, to(2));
    let slow = (rig.eps[0].addr(), rig.eps[1].addr());
    assert_eq!(log.take().iter().filter(|seen| (seen.from, seen.to) == slow).count(), 1);

    rig.net.advance(Duration::from_secs(1));
    for (at, context) in [(0, 1), (0, 2), (1, 1), (1, 2)] {
        rig.expect(at, EAGER, context);
    }
    rig.finish();
}
