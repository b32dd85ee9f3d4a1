//! Every context is the caller's, and only a quiet operation goes unreported.

use efa_rdm::*;

use crate::each_rig;
use crate::rig::{BOTH, EAGER, LONG, MEDIUM, Rig, content, pattern, to};

#[test]
fn every_context_comes_back_with_its_buffer() {
    for mut rig in each_rig() {
        for context in [0, 1, u64::MAX - 1, u64::MAX] {
            for len in [EAGER, LONG] {
                rig.recv(1, len, Match::tag(1), context);
                rig.send(0, len, to(1).tag(1), context);
                rig.expect(0, len, context);
                rig.expect(1, len, context);
            }
            rig.recv(1, 8, Match::tag(2), context);
            assert!(rig.eps[1].cancel(context));
            assert!(matches!(rig.completion(1, context).result, Err(Error::Canceled)));
        }
        rig.finish();
    }
}

/// Runs until endpoint 0 has dropped its clones of `shared`. It must have reported nothing.
#[track_caller]
fn await_quiet(rig: &mut Rig, shared: SharedBuf) {
    rig.run_until(|rig| rig.eps[0].is_idle());
    assert!(rig.done[0].is_empty(), "{:?}", rig.done[0]);
    assert!(shared.unshare().is_ok());
}

#[test]
fn a_quiet_success_is_counted_and_lets_go_of_its_buffer() {
    for mut rig in each_rig() {
        let cntr = Cntr::open();
        rig.eps[0].bind_cntr(&cntr, Flags::SEND | Flags::WRITE | Flags::READ).unwrap();
        for len in [8, EAGER, MEDIUM, LONG] {
            let (bytes, window) = (pattern(1, len), rig.window(1, &vec![0; len], BOTH));
            let (shared, quiet) = (rig.buf(0, &bytes).share(), to(1).quiet());
            rig.recv(1, len, Match::untagged(), 1);
            rig.eps[0].send(shared.clone(), quiet, 1).unwrap();
            rig.eps[0].write(shared.clone(), window.iov(), quiet.delivery_complete(), 2).unwrap();
            await_quiet(&mut rig, shared);
            rig.expect(1, len, 1);
            assert_eq!(content(&window), bytes);
        }
        let (window, sink) = (rig.window(1, &[0; 8], BOTH), rig.buf(0, &[0; 8]));
        rig.eps[0].read(sink, window.iov(), to(1).quiet(), 3).unwrap();
        rig.eps[0].atomic(AtomicOp::Sum, &[5_u64], window.iov(), to(1).quiet(), 4).unwrap();
        rig.run_until(|rig| rig.eps[0].is_idle() && window.load_u64(0).unwrap() == 5);
        assert_eq!((cntr.value(), cntr.errors()), (10, 0));
        rig.finish();
    }
}

#[test]
fn a_quiet_failure_is_reported_with_its_context_and_its_buffer() {
    for mut rig in each_rig() {
        let window = rig.window(1, &[0; LONG], Access::REMOTE_READ);
        let source = rig.buf(0, &pattern(1, LONG));
        rig.eps[0].write(source, window.iov(), to(1).quiet(), u64::MAX).unwrap();
        let done = rig.completion(0, u64::MAX);
        assert!(matches!(done.result, Err(Error::Peer(why)) if why.fault == Fault::BAD_REMOTE_KEY));
        assert!(matches!(done.payload, Payload::Buf(buf) if buf[..] == pattern(1, LONG)));
        assert_eq!(done.flags, Flags::RMA | Flags::WRITE);
        rig.finish();
    }
}
