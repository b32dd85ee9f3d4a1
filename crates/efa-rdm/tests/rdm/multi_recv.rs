//! Receives that take many messages.

use efa_device::sim::Verdict;
use efa_rdm::*;

use crate::rig::*;

fn post(rig: &mut Rig, len: usize, least: usize) {
    let buf = rig.buf(1, &vec![0; len]);
    rig.eps[1].set_min_multi_recv(least);
    rig.eps[1].recv_multi(buf, Match::untagged(), 100).unwrap();
}

/// The next completion's bytes, and whether it gives the buffer back.
fn next(rig: &mut Rig) -> (SharedBuf, bool, Result<(), Error>) {
    let done = rig.completion(1, 100);
    let Payload::Shared(bytes) = done.payload else { panic!("{done:?}") };
    (bytes, done.flags.contains(Flags::MULTI_RECV), done.result)
}

#[test]
fn messages_fill_it_until_too_little_is_left() {
    for are_unexpected in [false, true] {
        let mut rig = Rig::open(2);
        let lens = [10, 0, MEDIUM, 20, 30];
        (1..).zip(lens).for_each(|(context, len)| rig.send(0, len, to(1), context));
        rig.steps(if are_unexpected { 50 } else { 0 });
        post(&mut rig, MEDIUM + 79, 50);
        for (context, len) in (1..).zip(&lens[..3]) {
            let (bytes, is_last, result) = next(&mut rig);
            assert!(bytes[..] == pattern(context, *len) && !is_last && result.is_ok());
            assert!(bytes.unshare().is_err());
        }
        let (bytes, is_last, _) = next(&mut rig);
        assert!(bytes[..] == pattern(4, 20) && is_last);
        assert_eq!(bytes.unshare().unwrap().len(), MEDIUM + 79);
        rig.recv(1, 30, Match::untagged(), 5);
        rig.expect(1, 30, 5);
        (1..).zip(lens).for_each(|(context, len)| _ = rig.expect(0, len, context));
        rig.finish();
    }
}

#[test]
fn the_buffer_goes_back_with_whichever_message_finishes_last() {
    let mut rig = Rig::open(2);
    post(&mut rig, LONG + 5, 1);
    rig.send(0, LONG, to(1), 1);
    rig.send(0, 8, to(1), 2);
    let (bytes, is_last, result) = next(&mut rig);
    assert!(bytes[..] == pattern(2, 8)[..5] && !is_last);
    assert!(matches!(result, Err(Error::Truncated { overflow: 3 })));
    let (bytes, is_last, _) = next(&mut rig);
    assert!(bytes[..] == pattern(1, LONG) && is_last);
}

#[test]
fn cancelling_waits_for_the_messages_that_have_matched() {
    for sends in [0, 1] {
        let mut rig = Rig::open(2);
        rig.watch(|_| Verdict::Delay(std::time::Duration::from_micros(5)));
        post(&mut rig, 2 * LONG, 1);
        (0..sends).for_each(|_| rig.send(0, LONG, to(1), 1));
        rig.run_until(|rig| rig.eps[1].usage().rxes == sends);
        assert!(rig.eps[1].cancel(100));
        for _ in 0..sends {
            let (bytes, is_last, _) = next(&mut rig);
            assert!(bytes[..] == pattern(1, LONG) && !is_last);
            rig.expect(0, LONG, 1);
        }
        let (bytes, is_last, result) = next(&mut rig);
        assert!(is_last && matches!(result, Err(Error::Canceled)) && bytes.unshare().is_ok());
        rig.finish();
    }
}
