//! Closing delivers what was accepted, or says that it has not.

use std::time::Duration;

use efa_device::sim::Verdict;
use efa_rdm::*;

use crate::rig::*;

#[test]
fn injects_wait_for_a_peer_that_refuses_them_for_minutes() {
    let mut rig = Rig::open(2);
    rig.transfer(1, 0, EAGER, to(0));
    let until = rig.net.now() + Duration::from_secs(120);
    rig.watch(move |seen| if seen.time < until { Verdict::Refuse } else { Verdict::Deliver });
    (0..20).for_each(|context| rig.eps[1].inject(&pattern(context, 90), to(0)).unwrap());
    rig.eps.pop().unwrap().close().unwrap();
    for context in 0..20 {
        rig.recv(0, 90, Match::untagged(), context);
        rig.expect(0, 90, context);
    }
    rig.finish();
}

#[test]
fn closing_fails_if_an_inject_or_a_quiet_send_is_lost() {
    type Post = fn(&mut Rig);
    let posts: [Post; 2] = [
        |rig| rig.eps[1].inject(b"lost", to(0)).unwrap(),
        |rig| rig.send(1, MEDIUM, to(0).quiet(), 1),
    ];
    let lose = Verdict::Fail(Fault::UNRESPONSIVE);
    for (verdict, fault) in [(lose, Fault::UNRESPONSIVE), (Verdict::Refuse, Fault::RNR)] {
        for post in posts {
            let mut rig = Rig::open(2);
            rig.transfer(0, 1, EAGER, to(1));
            rig.finish();
            rig.watch(move |_| verdict);
            post(&mut rig);
            let result = rig.eps.pop().unwrap().close();
            assert!(matches!(&result, Err(Error::Peer(why)) if why.fault == fault), "{result:?}");
        }
    }
}

#[test]
fn a_loss_that_the_caller_has_read_is_not_reported_again() {
    let mut rig = Rig::open(2);
    rig.watch(|_| Verdict::Fail(Fault::UNRESPONSIVE));
    rig.eps[1].inject(b"lost", to(0)).unwrap();
    assert!(rig.completion(1, 0).result.is_err());
    rig.eps.pop().unwrap().close().unwrap();
}

#[test]
fn closing_waits_for_a_receipt_that_is_queued_behind_a_resync() {
    let mut rig = Rig::open(2);
    rig.transfer(0, 1, EAGER, to(1));
    rig.transfer(1, 0, EAGER, to(0));
    rig.send(0, EAGER, to(1).delivery_complete(), 1);
    rig.steps(50);
    // One lost packet starts a resync, whose packets then take a while.
    let mut verdicts = [Verdict::Fail(Fault::UNRESPONSIVE)].into_iter();
    rig.watch(move |_| verdicts.next().unwrap_or(Verdict::Delay(Duration::from_millis(5))));
    rig.send(1, EAGER, to(0), 2);
    assert_eq!(rig.fault(1, 2), Fault::UNRESPONSIVE);
    rig.recv(1, EAGER, Match::untagged(), 1);
    rig.expect(1, EAGER, 1);
    (0..10).for_each(|_| rig.poll(1));

    // The receipt goes once the resync is acknowledged, which a sender that does not poll never does.
    let start = rig.net.now();
    rig.eps.pop().unwrap().close().unwrap();
    assert!(rig.net.now() - start >= settings().peer_timeout);
}
