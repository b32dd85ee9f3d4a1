//! The two limits on what peers make an endpoint hold.

use efa_device::sim::Verdict;
use efa_rdm::*;

use crate::mock_peer::{MockPeer, eager};
use crate::rig::*;

const SOFT: usize = 30_000;
const HARD: usize = 400_000;

fn open(count: usize) -> Rig {
    let mut settings = settings();
    (settings.backlog_soft_limit, settings.backlog_hard_limit, settings.tx_size) =
        (SOFT, HARD, 200);
    Rig::open_with(count, count, sim_attr(), &settings)
}

#[test]
fn past_the_first_a_sender_keeps_its_payloads_until_they_are_matched() {
    for (len, is_inject) in [(MEDIUM, false), (EAGER, false), (0, false), (90, true)] {
        let mut rig = open(2);
        let mut sent = 0;
        loop {
            let (bytes, buf) = (pattern(sent, len), rig.buf(0, &pattern(sent, len)));
            let ep = &mut rig.eps[0];
            let result = if is_inject {
                ep.inject(&bytes, to(1))
            } else {
                ep.send(buf, to(1), sent).map_err(Error::from)
            };
            if let Err(error) = result {
                assert!(matches!(error, Error::Again), "{error}");
                break;
            }
            sent += 1;
            rig.steps(10);
            assert!(sent < 300, "nothing holds it back");
        }
        let Usage { pkes, unexpected, .. } = rig.eps[1].usage();
        assert!(unexpected as u64 == sent && (is_inject || pkes < 100), "{pkes} {unexpected}");
        for context in 0..sent {
            rig.recv(1, len, Match::untagged(), context);
            rig.expect(1, len, context);
            (!is_inject).then(|| rig.expect(0, len, context));
        }
        rig.finish();
        rig.send(0, MEDIUM, to(1), 1);
        rig.expect(0, MEDIUM, 1);
    }
}

#[test]
fn past_the_second_the_offender_fails_and_the_others_go_on() {
    let mut rig = open(3);
    let eq = EventQueue::open();
    rig.eps[0].bind_eq(&eq, 0);
    rig.send(2, MEDIUM, to(0), 1);
    // The THROTTLE packet reaches the offender too late.
    rig.watch(|seen| match seen.kind {
        63 => Verdict::Delay(std::time::Duration::from_millis(100)),
        _ => Verdict::Deliver,
    });
    let error = (0..1000).find_map(|context| {
        rig.send(1, MEDIUM, to(0), context);
        assert!(rig.eps[0].usage().backlog <= HARD);
        rig.completion(1, context).result.err()
    });
    let Some(Event::Failure { error: event, .. }) = eq.poll() else { panic!("no event") };
    for error in [error.unwrap(), event] {
        assert!(error.to_string().contains("FI_EFA_BACKLOG_HARD_LIMIT"), "{error}");
    }
    rig.recv(0, MEDIUM, Match::untagged(), 1);
    assert_eq!(rig.expect(0, MEDIUM, 1), Some(FiAddr(2)));
    rig.expect(2, MEDIUM, 1);
    rig.transfer(0, 2, LONG, to(2));
    rig.finish();
}

#[test]
fn messages_behind_a_gap_count_too() {
    let mut mock = MockPeer::open_on(open(1));
    for msg_id in 1..3000 {
        mock.exchange(eager(msg_id), &[0; 200]);
        assert!(mock.rig.eps[0].usage().backlog <= HARD);
    }
    assert!(is_idle(&mock.rig.eps[0]) && mock.bad_packets() > 0);
}

#[test]
fn queued_answers_ask_nobody_to_hold_back() {
    let mut settings = settings();
    settings.backlog_soft_limit = 0;
    let mut rig = Rig::open_with(2, 2, sim_attr(), &settings);
    let (window, log) = (rig.window(1, &[0; 8], BOTH), rig.watch(|_| Verdict::Deliver));
    for context in 1..4 {
        rig.eps[0]
            .atomic(AtomicOp::Sum, &[1_u64], window.iov(), to(1).delivery_complete(), context)
            .unwrap();
        rig.completion(0, context).result.unwrap();
    }
    assert!(!kinds(&mut rig, &log).contains(&63));
}
