//! When a group gives buffers back: after quiet operations, and after a panic.
#![forbid(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use efa_ext::device::sim::{SimAttr, SimNet, Verdict};
use efa_ext::*;

use crate::rails::{filled, groups_on, open_window};
use crate::rig::*;

const LEN: usize = 200_000;

fn groups(net: &SimNet) -> Vec<Rails> {
    groups_on(|| sim_domain(net), &[2, 2], &EpAttr::default())
}

#[test]
fn quiet_operations_arrive_and_release_their_buffers() {
    for has_rdma in [false, true] {
        let mut all = groups(&SimNet::open(reordering(1, has_rdma)));
        let (bytes, (window, desc)) = (pattern(1, LEN), open_window(&all[1], LEN));
        let (shared, sink) = (filled(&all[0], &bytes).share(), all[1].buf(LEN).unwrap());
        let quiet = Msg::to(PEER).quiet();
        all[1].recv(sink, Match::untagged(), u64::MAX).unwrap();
        all[0].send(shared.clone(), quiet, 1).unwrap();
        let received = next(&mut all, 1);
        assert_eq!(received.context, u64::MAX);
        assert!(received.into_buf().unwrap()[..] == bytes);
        all[0].write(shared.clone(), (&desc, Layout::whole(LEN)), quiet.data(7), 2).unwrap();
        all[1].expect(7, 1, u64::MAX).unwrap();
        assert_eq!(next(&mut all, 1).context, u64::MAX);
        stays_quiet(&mut all, 0);
        assert!(all[0].is_idle() && shared.unshare().is_ok() && window.close()[..] == bytes);
    }
}

/// A send, or a write, that the network fails.
fn fail_quietly(net: &SimNet, all: &mut [Rails], is_write: bool) {
    let ((_window, desc), source) = (open_window(&all[1], 8), filled(&all[0], b"unwanted"));
    net.set_filter(|_, _, _| Verdict::Fail(Fault::NO_QP));
    match is_write {
        true => all[0].write(source, (&desc, Layout::whole(8)), Msg::to(PEER).quiet(), 5).unwrap(),
        false => all[0].send(source, Msg::to(PEER).quiet(), 5).unwrap(),
    }
}

#[test]
fn a_quiet_failure_is_reported_by_a_completion_or_else_by_closing() {
    for (is_write, is_read) in [(false, true), (true, true), (true, false), (false, false)] {
        let net = SimNet::open(SimAttr::default());
        let mut all = groups(&net);
        fail_quietly(&net, &mut all, is_write);
        if is_read {
            let done = next(&mut all, 0);
            assert!(done.context == 5 && done.result.is_err(), "{done:?}");
            assert!(matches!(done.payload, Payload::Buf(buf) if buf[..] == *b"unwanted"));
        } else {
            // The group is progressed, as by a queue that wants only its receives.
            (0..500).for_each(|_| _ = step(&mut all, 1));
        }
        assert_eq!(all.remove(0).close().is_ok(), is_read, "a write: {is_write}");
    }
}

/// The panic comes between posting pieces and counting them.
#[test]
fn after_a_panic_a_group_keeps_its_buffers_and_takes_no_more() {
    let net = SimNet::open(SimAttr::default());
    let mut all = groups(&net);
    stays_quiet(&mut all, 0);
    let ((_window, desc), sink) = (open_window(&all[1], LEN), all[0].buf(LEN).unwrap());
    let (spare, registered) = (all[0].buf(8).unwrap(), net.registered_bytes());
    net.set_filter(|_, _, _| panic!("the filter panics"));
    let read = || all[0].read(sink, (&desc, Layout::whole(LEN)), Msg::to(PEER), 1);
    assert!(catch_unwind(AssertUnwindSafe(read)).is_err());
    net.set_filter(|_, _, _| Verdict::Deliver);
    assert_eq!(net.registered_bytes(), registered);
    let refused = all[0].recv(spare, Match::untagged(), 2).unwrap_err();
    assert!(refused.error.to_string().contains("a panic"));
}
