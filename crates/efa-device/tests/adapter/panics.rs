//! The caller's code runs in the middle of a post, and may panic.
#![forbid(unsafe_code)]

use std::panic::{AssertUnwindSafe, catch_unwind};

use efa_device::{Outgoing, Qp, QpKind, Writer};

use crate::in_turn;
use crate::queues::poll_until;
use crate::suite::default_attr;

/// Otherwise rdma-core would be given requests, and a doorbell, for a batch that never began.
#[test]
fn a_fill_that_panics_leaves_no_trace() {
    let (device, attr) = (in_turn(), default_attr().kind(QpKind::Datagram).tx_depth(4));
    let [mut a, mut b] = [0; 2].map(|_| device().qp_open(&attr).unwrap());
    let route = a.route_alloc(&b.addr()).unwrap();
    for _ in 0..8 {
        let overflow = |mut to: Writer<'_>| to.put(*b"too long");
        assert!(
            catch_unwind(AssertUnwindSafe(|| a.send(&route, Outgoing::new(2), overflow))).is_err()
        );
    }
    a.send(&route, Outgoing::new(2), |mut to| to.put(*b"ok")).unwrap();
    assert_eq!(poll_until(&mut a, |polled| !polled.results.is_empty()).results, [Ok(())]);
    assert_eq!(poll_until(&mut b, |polled| polled.arrivals == 1).last, b"ok");
}
