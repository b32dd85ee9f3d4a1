//! Counters, and threads that sleep on queues.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use efa_core::internal::Notifier;
use efa_rdm::*;

use crate::rig::*;

const DEADLINE: Duration = Duration::from_secs(60);

#[test]
#[allow(unsafe_code)]
fn a_receive_is_counted_only_once_its_bytes_are_stored() {
    const ROUNDS: u64 = 5000;
    let settings = Settings::default().backend(Backend::Shm);
    let domain = Domain::open(&Fabric::open(settings).unwrap(), None).unwrap();
    let mut ep = RawEp::open(&Av::open(&domain), &EpAttr::default()).unwrap();
    let (cntr, myself) = (Cntr::open(), ep.av().insert(ep.addr()).unwrap());
    ep.bind_cntr(&cntr, Flags::RECV).unwrap();
    let buffers = Vec::from_iter((0..ROUNDS).map(|_| [const { AtomicUsize::new(0) }; 256]));
    let (source, start) = ([1_usize; 256], std::time::Instant::now());
    // SAFETY: both outlive their operations, and a buffer is read only once it is counted.
    let iov = |at: *const u8| unsafe { Iov::new(at, size_of_val(&source), Desc::NONE) };
    thread::scope(|scope| {
        scope.spawn(|| {
            while start.elapsed() < DEADLINE {
                let count = cntr.value();
                if let Some(last) = count.checked_sub(1) {
                    assert_eq!(buffers[last as usize][255].load(Ordering::Relaxed), 1);
                }
                if count == ROUNDS {
                    break;
                }
            }
        });
        for buffer in &buffers {
            let (to, from) = (iov(buffer.as_ptr().cast()), iov(source.as_ptr().cast()));
            ep.recv(&[to], Match::untagged(), 0, Flags::COMPLETION).unwrap();
            while let Err(Error::Again) = ep.send(&[from], Msg::to(myself), 0, Flags::empty()) {
                assert!(start.elapsed() < DEADLINE && ep.poll().is_none());
            }
            ep.wait(DEADLINE).unwrap();
        }
    });
    assert_eq!(cntr.value(), ROUNDS);
}

#[test]
fn each_kind_of_operation_has_its_own_count() {
    let mut rig = Rig::open(2);
    let cntrs: Vec<_> = Cntr::KINDS.iter().map(|kind| (kind, Cntr::open())).collect();
    for (kind, cntr) in &cntrs {
        rig.eps.iter_mut().for_each(|ep| ep.bind_cntr(cntr, *kind).unwrap());
    }
    for kinds in [Flags::SEND, Flags::MSG, Flags::empty()] {
        assert!(rig.eps[0].bind_cntr(&Cntr::open(), kinds).is_err());
    }
    let window = rig.window(1, &[0; LONG], BOTH);
    let (word, [a, b, c, d]) = (
        window.iov().slice(0..8).unwrap(),
        [LONG, LONG, 8, 8].map(|len| rig.buf(0, &vec![0; len])),
    );
    rig.transfer(0, 1, EAGER, to(1));
    rig.recv(1, 1, Match::untagged(), 1);
    let ep = &mut rig.eps[0];
    ep.inject(b"too long", to(1)).unwrap();
    ep.inject_write(&[0; 8], word, to(1)).unwrap();
    ep.write(a, window.iov(), to(1), 1).unwrap();
    ep.atomic(AtomicOp::Sum, &[1_u64], word, to(1), 2).unwrap();
    ep.read(b, window.iov(), to(1), 3).unwrap();
    ep.fetch_atomic(AtomicOp::Sum, &[1_u64], c, word, to(1), 4).unwrap();
    ep.read(d, RmaIov { key: 1, ..word }, to(1), 5).unwrap();
    (1..=5).for_each(|context| _ = rig.completion(0, context));
    rig.completion(1, 1);
    rig.finish();
    let counts: Vec<_> =
        cntrs.iter().map(|(kind, cntr)| (*kind, cntr.value(), cntr.errors())).collect();
    let expected = [
        (Flags::READ, 2, 1),
        (Flags::WRITE, 3, 0),
        (Flags::RECV, 1, 1),
        (Flags::SEND, 2, 0),
        (Flags::REMOTE_READ, 2, 1),
        (Flags::REMOTE_WRITE, 3, 0),
    ];
    assert_eq!(counts, expected);
}

#[test]
fn a_quiet_operation_is_counted_and_is_reported_only_if_it_fails() {
    let (mut rig, cntr) = (Rig::open(2), Cntr::open());
    rig.eps[0].bind_cntr(&cntr, Flags::WRITE).unwrap();
    let (window, source) = (rig.window(1, &[0; LONG], BOTH), rig.buf(0, &pattern(1, LONG)).share());
    for target in [window.iov(), RmaIov { key: 1, ..window.iov() }] {
        rig.eps[0].write(source.clone(), target, to(1).quiet(), 9).unwrap();
    }
    assert_eq!(rig.fault(0, 9), Fault::BAD_REMOTE_KEY);
    rig.finish();
    assert_eq!((cntr.value(), cntr.errors()), (1, 1));
    assert!(content(&window) == pattern(1, LONG) && source.unshare().is_ok());
}

/// Two endpoints on shared memory that may sleep. Each is `FiAddr(1)` to the other.
fn sleeping_eps() -> [Ep; 2] {
    let settings = Settings::default().backend(Backend::Shm);
    let domain = Domain::open(&Fabric::open(settings).unwrap(), None).unwrap();
    let attr = EpAttr::default().may_sleep(true);
    let eps = [(); 2].map(|()| Ep::open(&Av::open(&domain), &attr).unwrap());
    for (ep, other) in [(0, 1), (1, 0)] {
        [ep, other].into_iter().for_each(|at| _ = eps[ep].av().insert(eps[at].addr()).unwrap());
    }
    eps
}

#[test]
fn a_wait_for_a_counter_ends_at_its_threshold_or_at_a_failure() {
    let ([mut ep, _other], cntr) = (sleeping_eps(), Cntr::open());
    ep.bind_cntr(&cntr, Flags::RECV).unwrap();
    for (len, expected) in [(4, true), (1, false)] {
        ep.recv(Buf::new(ep.av().domain(), len).unwrap(), Match::untagged(), 0).unwrap();
        let threshold = cntr.value() + 1;
        assert!(matches!(ep.wait_cntr(&cntr, threshold, Duration::ZERO), Err(Error::TimedOut)));
        ep.inject(b"ping", to(0)).unwrap();
        assert_eq!(ep.wait_cntr(&cntr, threshold, DEADLINE).unwrap(), expected);
    }
}

#[test]
fn an_idle_wait_polls_only_for_a_moment() {
    let ([mut ep, mut other], waiter) = (sleeping_eps(), Waiter::construct().unwrap());
    other.inject(b"ping", to(1)).unwrap();
    ep.recv(Buf::new(ep.av().domain(), 4).unwrap(), Match::untagged(), 0).unwrap();
    let mut cq = Cq::open_with(&waiter);
    cq.bind(ep, Side::Both);
    cq.wait(DEADLINE).unwrap();
    let mut sleeps = 0;
    let arm = |cq: &mut Cq<Ep>, notifier: &Notifier| {
        sleeps += 1;
        cq.arm(notifier)
    };
    assert!(waiter.wait(Duration::from_millis(300), &mut cq, Cq::poll, arm).is_none());
    assert!(sleeps < 10, "{sleeps}");
    assert!(Cq::<Ep>::open().wait(DEADLINE).unwrap_err().to_string().contains("Waiter"));
}

/// A blocked thread's wake-up is used up by one that polls the other side of its endpoint.
#[test]
fn a_blocked_thread_is_woken_although_another_thread_drives_its_endpoint() {
    const COUNT: usize = 300;
    let ([ep, mut other], received) = (sleeping_eps(), AtomicUsize::new(0));
    let (domain, ep) = (ep.av().domain().clone(), Arc::new(Mutex::new(ep)));
    thread::scope(|scope| {
        let blocked = scope.spawn(|| {
            let mut cq = Cq::open_with(&Waiter::construct().unwrap());
            cq.bind(ep.clone(), Side::Rx);
            for _ in 0..COUNT {
                ep.lock()
                    .unwrap()
                    .recv(Buf::new(&domain, 4).unwrap(), Match::untagged(), 0)
                    .unwrap();
                let start = std::time::Instant::now();
                cq.wait(DEADLINE).unwrap().result.unwrap();
                assert!(start.elapsed() < DEADLINE, "it slept through its message");
                received.fetch_add(1, Ordering::SeqCst);
            }
        });
        for sent in 0..COUNT {
            thread::sleep(Duration::from_micros(sent as u64));
            let mut held = ep.lock().unwrap();
            held.progress();
            other.inject(b"ping", to(1)).unwrap();
            other.progress();
            (0..sent % 3 * 100).for_each(|_| held.progress());
            drop(held);
            while received.load(Ordering::SeqCst) <= sent && !blocked.is_finished() {
                thread::yield_now();
            }
        }
    });
}

#[test]
fn threads_wait_for_different_values_of_one_counter() {
    let waiter = Waiter::construct().unwrap();
    let (cntr, eq) =
        (Cntr::open_with(&waiter), EventQueue::open_with(&Waiter::construct().unwrap()));
    thread::scope(|scope| {
        for first in 1..=4 {
            let (cntr, waiter, eq) = (&cntr, &waiter, &eq);
            scope.spawn(move || {
                for value in (first..=400).step_by(4) {
                    let is_reached = || cntr.value() >= value;
                    let arm = |(): &mut (), _: &Notifier| {
                        if is_reached() { Duration::ZERO } else { Duration::MAX }
                    };
                    waiter
                        .wait(2 * DEADLINE, &mut (), |()| is_reached().then_some(()), arm)
                        .unwrap();
                    eq.write(Event::User { kind: value as u32, bytes: Vec::new() });
                }
            });
        }
        for value in 1..=400 {
            thread::sleep(Duration::from_micros(value % 100));
            cntr.add(1);
            assert!(
                matches!(eq.wait(DEADLINE), Ok(Event::User { kind, .. }) if u64::from(kind) == value)
            );
        }
    });
}

/// Arming the notifier resets it, so neither of the two may do that while the other sleeps.
#[test]
fn an_event_loop_and_a_blocked_thread_both_hear_of_a_change() {
    let waiter = Waiter::construct().unwrap();
    let cntr = Cntr::open_with(&waiter);
    let wait_for = |value| {
        let is_reached = || cntr.value() >= value;
        let arm =
            |(): &mut (), _: &Notifier| if is_reached() { Duration::ZERO } else { Duration::MAX };
        waiter.wait(2 * DEADLINE, &mut (), |()| is_reached().then_some(()), arm).unwrap();
    };
    let (start, pause) = (std::time::Instant::now(), || thread::sleep(Duration::from_millis(10)));
    for value in [2, 4, 6, 8] {
        thread::scope(|scope| {
            scope.spawn(|| wait_for(value));
            pause();
            assert!(waiter.prepare(|_| Duration::MAX));
            cntr.add(1);
            pause();
            efa_os::wait::wait_any([waiter.wait_handle()], DEADLINE);
            cntr.add(1);
            assert!(waiter.prepare(|_| Duration::MAX));
        });
        assert!(start.elapsed() < DEADLINE, "one of them slept through a change");
    }
}
