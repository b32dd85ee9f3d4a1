//! What only shared memory does: full rings, news of a peer's end, and sleeping.

use std::thread;
use std::time::{Duration, Instant};

use efa_rdm::*;

use crate::rig::{EAGER, Rig, pattern, sim_attr, to};

const MEDIUM: usize = 60_000;
const LONG: usize = 600_000;
const DEADLINE: Duration = Duration::from_secs(30);

fn rig() -> Rig {
    let settings = Settings::default().backend(Backend::Shm);
    Rig::open_with(2, 2, sim_attr(), &settings)
}

#[test]
fn messages_outlive_a_sender_that_closed_before_they_were_polled() {
    for has_met in [false, true] {
        let mut rig = rig();
        if has_met {
            rig.transfer(1, 0, EAGER, to(0));
        }
        rig.send(1, EAGER, to(0), 1);
        rig.send(1, 9000, to(0), 2);
        rig.send(1, LONG, to(0), 3);
        rig.run_until(|rig| rig.done[1].len() == 2);
        rig.eps[1].inject(&pattern(4, 9), to(0)).unwrap();
        rig.eps.pop();
        rig.done[1].clear();

        (1..)
            .zip([EAGER, 9000, LONG, 9])
            .for_each(|(context, len)| rig.recv(0, len, Match::untagged(), context));
        [(EAGER, 1), (9000, 2), (9, 4)]
            .into_iter()
            .for_each(|(len, context)| _ = rig.expect(0, len, context));
        assert!(matches!(rig.completion(0, 3).result, Err(Error::Peer(_))));
        rig.finish();
    }
}

#[test]
fn sends_that_wait_for_a_peer_fail_when_it_closes() {
    for polls in [0, 1000] {
        let mut rig = rig();
        rig.send(0, LONG, to(1), 1);
        (2..10).for_each(|context| rig.send(0, MEDIUM, to(1).delivery_complete(), context));
        rig.steps(polls);
        rig.eps.pop();
        for context in 1..10 {
            assert!(matches!(rig.completion(0, context).result, Err(Error::Peer(_))));
        }
        rig.finish();
    }
}

/// A wait that ends at its deadline can still find its completion, so the deadline is checked too.
fn wait(ep: &mut Ep) -> Buf {
    let start = Instant::now();
    let buf = ep.wait(DEADLINE).unwrap().into_buf().unwrap();
    assert!(start.elapsed() < DEADLINE, "nothing woke it");
    buf
}

#[test]
fn blocked_threads_wake_for_packets_and_for_room() {
    let (rig, mut attr) = (rig(), EpAttr::default());
    attr.may_sleep = true;
    let av = rig.eps[0].av();
    let [mut sender, mut receiver] = [(); 2].map(|()| Ep::open(av, &attr).unwrap());
    let msg = Msg::to(av.insert(receiver.addr()).unwrap()).delivery_complete();
    let messages = || (0..60).zip([EAGER, MEDIUM, LONG].into_iter().cycle());
    // Long enough for the other side to fall asleep.
    let dawdle = |context: u64, turn| {
        thread::sleep(Duration::from_millis(5) * u32::from(context % 4 == turn))
    };
    thread::scope(|scope| {
        scope.spawn(move || {
            for (context, len) in messages() {
                let buf = Buf::copy_of(av.domain(), &pattern(context, len)).unwrap();
                sender.send(buf, msg, context).unwrap();
                dawdle(context, 0);
                wait(&mut sender);
            }
        });
        for (context, len) in messages() {
            receiver.recv(Buf::new(av.domain(), len).unwrap(), Match::untagged(), context).unwrap();
            dawdle(context, 2);
            assert!(wait(&mut receiver)[..] == pattern(context, len));
        }
        receiver.close().unwrap();
    });
}

#[test]
fn receipts_outlive_a_receiver_that_closed_before_they_were_polled() {
    let mut rig = rig();
    for context in 0..200 {
        rig.recv(1, 8, Match::untagged(), context);
        rig.send(0, 8, to(1).delivery_complete(), context);
    }
    let mut receiver = rig.eps.pop().unwrap();
    (0..200).for_each(|_| _ = wait(&mut receiver));
    receiver.close().unwrap();
    (0..200).for_each(|context| _ = rig.expect(0, 8, context));
    rig.finish();
}

/// The peer's packets do not carry all of its address.
#[test]
fn a_peer_that_writes_before_it_is_inserted_is_answered_through_shared_memory() {
    let settings = Settings::default().backend(Backend::Udp);
    let mut rig = Rig::open_with(2, 1, sim_attr(), &settings);
    rig.transfer(1, 0, EAGER, to(0).delivery_complete());
    let peer = rig.eps[0].av().insert(rig.eps[1].addr()).unwrap();
    let info = efa_rdm::Endpoint::as_raw(&rig.eps[0]).peer_info(peer).unwrap();
    assert_eq!(info.route, Some(Backend::Shm));
}
