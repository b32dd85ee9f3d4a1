//! Requests that are abandoned, and groups that are removed.

use std::time::Instant;

use efa_ext::device::sim::SimNet;
use efa_ext::*;

use crate::rails::{filled, groups_on, open_window};
use crate::rig::*;

const PAGE: usize = 16;
/// More than the rails take at once.
const PAGES: usize = 2500;
const LEN: usize = PAGE * PAGES;

/// Group 0 knows group 1. Both have gone quiet.
fn on_each_device(test: impl Fn(&mut Vec<Rails>, &dyn Fn() -> Domain)) {
    let run = |domain: &dyn Fn() -> Domain, sizes: [usize; 2], attr: EpAttr| {
        let mut all = groups_on(domain, &sizes, &attr);
        let is_ready =
            |rail: &RawEp| matches!(rail.peer_info(PEER).unwrap().state, PeerState::Ready);
        until(&mut all, |all| all[0].rails().iter().all(is_ready));
        test(&mut all, domain);
    };
    for (seed, sizes) in (0..).zip([[4, 4], [3, 2], [2, 3], [1, 1]]) {
        let net = SimNet::open(reordering(seed, seed % 2 == 0));
        run(&|| sim_domain(&net), sizes, EpAttr::default().tx_size((seed == 2).then_some(3)));
        assert_eq!(net.violations(), [""; 0]);
    }
    for backend in [Backend::Shm, Backend::Udp] {
        run(&|| real_domain(backend), [3, 2], EpAttr::default());
    }
}

/// Progresses every endpoint, and reads no completion.
#[track_caller]
fn until(all: &mut [Rails], is_done: impl Fn(&[Rails]) -> bool) {
    let start = Instant::now();
    while !is_done(all) {
        assert!(start.elapsed() < DEADLINE, "it hangs: {}", all[0].dump());
        _ = step(all, usize::MAX);
    }
}

fn write(from: &mut Rails, to: (FiAddr, &RailDesc), pages: usize, byte: u8, immediate: u64) {
    let layout = Layout::pages(PAGE, (0..pages).rev().enumerate());
    let (source, msg) = (filled(from, &vec![byte; LEN]), Msg::to(to.0).data(immediate));
    from.write(source, (to.1, layout), msg, byte.into()).unwrap();
}

fn count(window: &Window, byte: u8) -> usize {
    let mut bytes = vec![0; LEN];
    window.read(0, &mut bytes).unwrap();
    bytes.chunks(PAGE).filter(|page| *page == [byte; PAGE]).count()
}

/// Group 1's name for group 0.
fn insert_sender(all: &mut [Rails]) -> FiAddr {
    let addr = all[0].addr();
    all[1].insert(&addr).unwrap()
}

fn send(all: &mut [Rails], len: usize, msg: Msg) {
    let bytes = filled(&all[0], &vec![1; len]);
    all[0].send(bytes, msg, 0).unwrap();
}

fn usage(group: &Rails) -> Usage {
    group.rails()[0].usage()
}

#[test]
fn the_writes_of_a_request_that_was_abandoned_do_not_count() {
    on_each_device(|all, _| {
        let (window, desc) = open_window(&all[1], LEN);

        for (pages, byte, immediate) in [(PAGES, 1, 7), (PAGES, 2, 7), (3, 3, 8)] {
            write(&mut all[0], (PEER, &desc), pages, byte, immediate);
        }
        all[1].set_landed(7, 0).unwrap();
        for _ in 0..3 {
            let Completion { context, result, .. } = next(all, 0);
            let is_told = result.as_ref().is_err_and(|why| why.to_string().contains("given up"));
            assert!(if context == 3 { result.is_ok() } else { is_told }, "{context}: {result:?}");
        }
        until(all, |all| all[1].landed(8) == 1);
        stays_quiet(all, 1);
        assert!(all[1].landed(7) == 0 && count(&window, 2) < PAGES);

        for _ in 0..20 {
            write(&mut all[0], (PEER, &desc), 1, 4, 7);
            all[1].set_landed(7, 0).unwrap();
            // The write may have been posted whole by then.
            _ = next(all, 0);
            stays_quiet(all, 1);
            assert_eq!(all[1].landed(7), 0);
        }
    });
}

#[test]
fn the_next_request_counts_once_and_has_its_own_bytes() {
    on_each_device(|all, _| {
        let (window, desc) = open_window(&all[1], LEN);
        for (old, new) in [(20, PAGES), (1, 1), (0, 1)] {
            if old > 0 {
                write(&mut all[0], (PEER, &desc), old, 1, 7);
            }
            all[1].set_landed(7, 0).unwrap();
            all[1].expect(7, 1, 9).unwrap();
            // The sender has not been polled, so it has not read the notice.
            write(&mut all[0], (PEER, &desc), new, 2, 7);
            assert_eq!(next(all, 1).context, 9);
            assert_eq!((count(&window, 1), count(&window, 2)), (0, PAGES));
            while !all[0].is_idle() {
                let done = next(all, 0);
                assert!(done.context == 1 || done.result.is_ok(), "{done:?}");
            }
            stays_quiet(all, 1);
            assert_eq!(all[1].landed(7), 0);
        }
    });
}

#[test]
fn a_group_that_did_not_know_the_target_can_use_what_that_has_abandoned() {
    on_each_device(|all, _| {
        let (_window, desc) = open_window(&all[0], LEN);
        all[0].set_landed(7, 0).unwrap();
        stays_quiet(all, 0);
        let peer = insert_sender(all);
        write(&mut all[1], (peer, &desc), 1, 1, 7);
        until(all, |all| all[0].landed(7) == 1);
    });
}

#[test]
fn a_write_that_waits_for_a_reset_fails_if_the_target_dies() {
    let net = SimNet::open(reordering(0, true));
    let mut all = groups_on(|| sim_domain(&net), &[2, 2], &EpAttr::default());
    let (_window, desc) = open_window(&all[1], LEN);
    stays_quiet(&mut all, 0);
    all[1].set_landed(7, 0).unwrap();
    all[1].addr().rails().iter().for_each(|rail| net.kill(rail));
    for _ in 0..2 {
        write(&mut all[0], (PEER, &desc), 1, 1, 7);
        assert!(all[0].dump().contains("has given up immediate 0x7"));
        assert!(matches!(next(&mut all[..1], 0).result, Err(Error::Peer(_))));
    }
    all[0].remove(PEER).unwrap();
    stays_quiet(&mut all[..1], 0);
    assert!(!all[0].dump().contains("given up"));
}

#[test]
fn a_removed_sender_is_stopped_until_it_is_inserted_again() {
    on_each_device(|all, _| {
        let ((window, desc), sender) = (open_window(&all[1], LEN), insert_sender(all));
        write(&mut all[0], (PEER, &desc), 1, 1, 7);
        write(&mut all[0], (PEER, &desc), PAGES, 2, 7);
        all[1].remove(sender).unwrap();
        // The first may have landed already.
        all[1].set_landed(7, 0).unwrap();
        for _ in 0..2 {
            let done = next(all, 0);
            assert!(done.context == 1 || done.result.unwrap_err().to_string().contains("removed"));
        }
        stays_quiet(all, 1);
        assert!(all[1].landed(7) == 0 && count(&window, 2) < PAGES);
        let write_nothing = all[0].write((), (&desc, Layout::default()), Msg::to(PEER).data(7), 0);
        for refused in [write_nothing, all[0].send((), Msg::to(PEER), 0)] {
            assert!(refused.unwrap_err().to_string().contains("has removed this group"));
        }

        insert_sender(all);
        write(&mut all[0], (PEER, &desc), PAGES, 3, 7);
        next(all, 0).result.unwrap();
        until(all, |all| all[1].landed(7) == 1);
        assert_eq!(count(&window, 3), PAGES);
    });
}

#[test]
fn an_old_number_never_reaches_the_group_that_replaces_it() {
    on_each_device(|all, domain| {
        let mut old = PEER;
        for _ in 0..3 {
            all[0].remove(old).unwrap();
            all[1] = Rails::open(&[domain()], &EpAttr::default()).unwrap();
            let (addr, (_window, desc)) = (all[1].addr(), open_window(&all[1], 1));
            let new = all[0].insert(&addr).unwrap();
            let room = all[0].buf(1).unwrap();
            assert!(all[0].recv(room, Match::untagged().from(old), 0).is_err());
            assert!(all[0].write((), (&desc, Layout::default()), Msg::to(old).data(1), 0).is_err());
            assert!(all[0].send((), Msg::to(old), 0).is_err() && all[0].remove(old).is_err());

            let (room, back) = (all[0].buf(1).unwrap(), insert_sender(all));
            all[0].recv(room, Match::untagged().from(new), 0).unwrap();
            all[1].send((), Msg::to(back), 0).unwrap();
            assert_eq!(next(all, 0).source, Some(new));
            old = new;
        }
    });
}

#[test]
fn nothing_of_a_removed_peer_is_kept() {
    on_each_device(|all, domain| {
        for is_closed in [false, true] {
            all[1] = Rails::open(&[domain()], &EpAttr::default()).unwrap();
            let addr = all[1].addr();
            let (target, sender) = (all[0].insert(&addr).unwrap(), insert_sender(all));
            for (context, wanted) in [(1, Match::tag(9).from(sender)), (2, Match::tag(9))] {
                let room = all[1].buf(1).unwrap();
                all[1].recv(room, wanted, context).unwrap();
            }
            send(all, 8, Msg::to(target));
            send(all, 300_000, Msg::to(target).tag(1));
            until(all, |all| usage(&all[1]).unexpected == 2);
            // This message is in flight meanwhile.
            send(all, 8, Msg::to(target).tag(2));
            if is_closed {
                all[0] = Rails::open(&[domain()], &EpAttr::default()).unwrap();
            }
            all[1].remove(sender).unwrap();
            assert_eq!(usage(&all[1]).unexpected, 0);
            let done = next(all, 1);
            assert!(done.context == 1 && matches!(done.result, Err(Error::Canceled)), "{done:?}");
            while !all[0].is_idle() {
                next(all, 0).result.unwrap();
            }
            stays_quiet(all, 1);
            until(all, |all| usage(&all[1]).backlog == 0);
            assert_eq!((usage(&all[1]).unexpected, usage(&all[1]).posted), (0, 1));
        }
    });
}

#[test]
fn unmatched_messages_can_be_discarded() {
    on_each_device(|all, _| {
        for (len, tag) in [(8, 0x10), (300_000, 0x11), (8, 0x20)] {
            send(all, len, Msg::to(PEER).tag(tag));
        }
        until(all, |all| usage(&all[1]).unexpected == 3);
        assert_eq!(all[1].discard_all(Match::untagged()).unwrap(), 0);
        assert_eq!(all[1].discard_all(Match::tag(0x10).ignore(0xf)).unwrap(), 2);
        (0..3).for_each(|_| next(all, 0).result.unwrap());
        let room = all[1].buf(8).unwrap();
        all[1].recv(room, Match::any_tag(), 0).unwrap();
        assert_eq!(next(all, 1).tag, 0x20);
        until(all, |all| usage(&all[1]).backlog == 0);
    });
}

#[test]
fn a_first_request_can_be_abandoned_before_either_side_has_polled() {
    for (backend, is_inserted) in [Backend::Shm, Backend::Udp].into_iter().flat_map(both) {
        let mut all = groups_on(|| real_domain(backend), &[2, 2], &EpAttr::default());
        let (_window, desc) = open_window(&all[1], LEN);
        is_inserted.then(|| insert_sender(&mut all));
        write(&mut all[0], (PEER, &desc), PAGES, 1, 7);
        write(&mut all[0], (PEER, &desc), 1, 2, 7);
        all[1].set_landed(7, 0).unwrap();
        (0..2).for_each(|_| _ = next(&mut all, 0));
        stays_quiet(&mut all, 1);
        assert_eq!(all[1].landed(7), 0, "{backend:?} {is_inserted}");
    }
}

#[test]
fn a_target_that_polls_all_the_time_abandons_the_request_of_a_new_sender() {
    let mut all = groups_on(|| real_domain(Backend::Shm), &[1, 1], &EpAttr::default());
    let (addr, (_window, desc)) = (all[1].addr(), open_window(&all[1], LEN));
    for _ in 0..5 {
        all[0] = Rails::open(&[real_domain(Backend::Shm)], &EpAttr::default()).unwrap();
        (0..20_000).for_each(|_| _ = step(&mut all[1..], usize::MAX));
        let target = all[0].insert(&addr).unwrap();
        write(&mut all[0], (target, &desc), 1, 2, 7);
        all[1].set_landed(7, 0).unwrap();
        _ = next(&mut all, 0);
        stays_quiet(&mut all, 1);
        assert_eq!(all[1].landed(7), 0);
    }
}

#[test]
fn clearing_an_immediate_before_its_first_use_loses_nothing() {
    for (backend, is_inserted) in [Backend::Shm, Backend::Udp].into_iter().flat_map(both) {
        let mut all = groups_on(|| real_domain(backend), &[2, 2], &EpAttr::default());
        let (_window, desc) = open_window(&all[1], LEN);
        is_inserted.then(|| insert_sender(&mut all));
        for pages in [1, PAGES, 1] {
            all[1].set_landed(7, 0).unwrap();
            write(&mut all[0], (PEER, &desc), pages, 1, 7);
            next(&mut all, 0).result.unwrap();
            until(&mut all, |all| all[1].landed(7) == 1);
        }
    }
}

fn both(backend: Backend) -> [(Backend, bool); 2] {
    [(backend, false), (backend, true)]
}

#[test]
fn a_sender_that_does_not_poll_holds_up_no_other() {
    on_each_device(|all, domain| {
        all.push(Rails::open(&[domain()], &EpAttr::default()).unwrap());
        let (addr, (_window, desc)) = (all[1].addr(), open_window(&all[1], LEN));
        let target = all[2].insert(&addr).unwrap();
        write(&mut all[0], (PEER, &desc), PAGES, 1, 7);
        for _ in 0..3 {
            all[1].set_landed(7, 0).unwrap();
            write(&mut all[2], (target, &desc), 1, 2, 7);
            next(&mut all[1..], 1).result.unwrap();
            until(&mut all[1..], |all| all[0].landed(7) == 1);
        }
        assert!(next(all, 0).result.is_err());
        stays_quiet(all, 1);
        assert_eq!(all[1].landed(7), 1);
    });
}
