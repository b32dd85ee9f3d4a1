use std::time::Duration;

use efa_ext::device::sim::{SimAttr, SimNet};
use efa_ext::*;

use crate::rig::*;

/// Group 0 knows group `i` as `FiAddr(i - 1)`.
fn groups(net: &SimNet, sizes: &[usize], attr: &EpAttr) -> Vec<Rails> {
    groups_on(|| sim_domain(net), sizes, attr)
}

pub fn groups_on(domain: impl Fn() -> Domain, sizes: &[usize], attr: &EpAttr) -> Vec<Rails> {
    let open = |&size| Rails::open(&Vec::from_iter((0..size).map(|_| domain())), attr);
    let mut all: Vec<_> = sizes.iter().map(open).map(Result::unwrap).collect();
    for other in 1..all.len() {
        let addr = all[other].addr();
        all[0].insert(&addr).unwrap();
    }
    all
}

pub fn filled(group: &Rails, bytes: &[u8]) -> Buf {
    let mut buf = group.buf(bytes.len()).unwrap();
    buf.copy_from_slice(bytes);
    buf
}

pub fn open_window(group: &Rails, len: usize) -> (Window, RailDesc) {
    let window = group.window(group.buf(len).unwrap(), BOTH).unwrap();
    let desc = RailDesc::from_bytes(&RailDesc::from(&window).to_bytes()).unwrap();
    (window, desc)
}

fn carried(group: &Rails) -> Vec<u64> {
    group.rails().iter().map(|rail| rail.stats().traffic.sent.total().bytes).collect()
}

#[test]
fn all_pages_are_there_when_the_immediate_is_counted() {
    const PAGE: usize = 96;
    for seed in 0..12 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let net = SimNet::open(reordering(seed, seed % 2 == 0));
        let attr = EpAttr::default().tx_size(rng.bool().then_some(3));
        let mut all = groups(&net, &[rng.usize(1..5), rng.usize(1..5)], &attr);
        // More than the rails take at once, on some seeds.
        let mut slots: Vec<_> = (0..[1, 2, 70, 1500][seed as usize / 2 % 4]).collect();
        rng.shuffle(&mut slots);
        let (bytes, len) = (pattern(seed, slots.len() * PAGE), slots.len() * PAGE);
        let (window, desc) = open_window(&all[1], len);
        let pages = Layout::pages(PAGE, slots.iter().copied().enumerate());
        let source = filled(&all[0], &bytes);
        all[0].write(source, (&desc, pages.clone()), Msg::to(PEER).data(7), 1).unwrap();
        all[1].expect(7, 1, 2).unwrap();
        assert_eq!(next(&mut all, 1).context, 2);
        for (page, slot) in bytes.chunks(PAGE).zip(&slots) {
            let mut found = [0; PAGE];
            window.read(slot * PAGE, &mut found).unwrap();
            assert_eq!(found, page, "seed {seed}");
        }
        let mut source = next(&mut all, 0).into_buf().unwrap();
        source.fill(0);
        all[0].read(source, (&desc, pages), Msg::to(PEER), 3).unwrap();
        assert!(next(&mut all, 0).into_buf().unwrap()[..] == bytes, "seed {seed}");
        stays_quiet(&mut all, 0);
        assert_eq!((all[1].landed(7), net.violations()), (0, vec![]));
        assert_eq!(carried(&all[0]).iter().sum::<u64>(), 2 * len as u64);
    }
}

#[test]
fn a_long_transfer_is_striped_evenly() {
    const LEN: usize = (1 << 20) + 5;
    let net = SimNet::open(reordering(1, true));
    let mut all = groups(&net, &[4, 4], &EpAttr::default());
    let (_window, desc) = open_window(&all[1], LEN);
    // Not registered with the other rails yet.
    let source = Buf::copy_of(all[0].rails()[0].av().domain(), &pattern(1, LEN)).unwrap();
    all[0].write(source.share(), (&desc, Layout::whole(LEN)), Msg::to(PEER), 0).unwrap();
    next(&mut all, 0).result.unwrap();
    assert!(carried(&all[0]).iter().all(|bytes| bytes.abs_diff(1 << 18) < 1 << 14));
    let into = all[0].buf(LEN).unwrap();
    all[0].read(into, (&desc, Layout::whole(LEN)), Msg::to(PEER), 0).unwrap();
    assert!(next(&mut all, 0).into_buf().unwrap()[..] == pattern(1, LEN));
    assert!(
        all[0].rails().iter().all(|rail| rail
            .stats()
            .traffic
            .sent
            .of(Subprotocol::RdmaRead)
            .operations
            == 1)
    );
}

#[test]
fn a_transfer_that_fails_completes_once_and_sends_no_immediate() {
    for (seed, has_rdma, is_killed) in (0..8).map(|seed| (seed, seed & 1 == 0, seed & 2 == 0)) {
        let net = SimNet::open(reordering(seed, has_rdma));
        let mut all = groups(&net, &[3, 3], &EpAttr::default());
        let (window, desc) = open_window(&all[1], 1 << 16);
        let pages = Layout::pages(16, (0..2048).map(|page| (page, 2 * page)));
        let source = all[0].buf(1 << 15).unwrap();
        all[0].write(source, (&desc, pages), Msg::to(PEER).data(7), 1).unwrap();
        assert!(all[0].remove(PEER).is_err() && all[0].dump().contains("write, context 0x1,"));
        (0..seed * 3).for_each(|_| assert!(step(&mut all, 0).is_none()));
        if is_killed {
            net.kill(&all[1].addr().rails()[2])
        } else {
            drop(window)
        }
        let mut done = next(&mut all, 0);
        assert!(matches!(done.result, Err(Error::Peer(_))), "{done:?}");
        let Payload::Buf(source) = &mut done.payload else { panic!("{done:?}") };
        source.fill(1);
        stays_quiet(&mut all, 0);
        assert_eq!((all[1].landed(7), net.violations()), (0, vec![]));
        all[0].remove(PEER).unwrap();
    }
}

#[test]
fn peers_that_do_not_poll_hold_up_no_other() {
    let net = SimNet::open(SimAttr::default());
    pass_stalled_peers(|| sim_domain(&net));
    pass_stalled_peers(|| real_domain(Backend::Shm));
    pass_stalled_peers(|| real_domain(Backend::Udp));
}

fn pass_stalled_peers(domain: impl Fn() -> Domain) {
    // Their pieces are more than an endpoint queues by default.
    let mut all = groups_on(domain, &[2; 12], &EpAttr::default());
    let windows = Vec::from_iter(all[1..].iter().map(|group| open_window(group, 16)));
    let source = all[0].buf(8).unwrap().share();
    for (peer, (_, desc)) in windows.iter().enumerate().rev() {
        let to = (desc, Layout::pages(8, (0..2000).map(|page| (0, page % 2))));
        all[0].write(source.clone(), to, Msg::to(FiAddr(peer as u64)), peer as u64).unwrap();
    }
    all[0].send(source, Msg::to(PEER), 0).unwrap();
    // Where writes need nothing of their target, those to the others complete too.
    let done = std::iter::repeat_with(|| next(&mut all[..2], 0));
    let done = done.inspect(|done| assert!(done.result.is_ok(), "{done:?}"));
    assert_eq!(done.filter(|done| done.context == 0).take(2).count(), 2);
    // The sender closes last, or it would wait for them.
    all.reverse();
}

#[test]
fn a_group_that_is_dropped_at_any_moment_releases_its_buffers() {
    const LEN: usize = 1 << 16;
    for seed in 0..16 {
        let net = SimNet::open(reordering(seed, seed % 2 == 0));
        let mut all = groups(&net, &[3, 3], &EpAttr::default());
        let (window, desc) = open_window(&all[1], LEN);
        let pages = || (&desc, Layout::pages(128, (0..LEN / 128).rev().enumerate()));
        let (source, into) = (filled(&all[0], &[1; LEN]), all[0].buf(LEN).unwrap());
        all[0].write(source, pages(), Msg::to(PEER).data(7), 1).unwrap();
        all[0].read(into, pages(), Msg::to(PEER), 2).unwrap();
        (0..seed * 4).for_each(|_| _ = step(&mut all, 0));
        drop(all.remove(0));
        stays_quiet(&mut all, 0);
        assert!(all[0].landed(7) == 0 || window.close()[..] == [1; LEN], "seed {seed}");
        assert_eq!(net.violations(), [""; 0], "seed {seed}");
    }
}

#[test]
fn bad_arguments_are_named_and_give_the_buffer_back() {
    let net = SimNet::open(SimAttr::default());
    let mut all = groups(&net, &[2, 3], &EpAttr::default());
    let ((_ours, own), (_theirs, desc)) = (open_window(&all[0], 64), open_window(&all[1], 32));
    let mut source = all[0].buf(48).unwrap();
    for (desc, len, peer, cause) in [
        (&desc, 33, PEER, "the 32 of the peer's region"),
        (&desc, 49, PEER, "the 48 of the local buffer"),
        (&own, 1, PEER, "for 2 rails, and the peer's group has 3"),
        (&desc, 1, FiAddr(1), "peer 1 has not been inserted"),
    ] {
        let refused =
            all[0].write(source, (desc, Layout::whole(len)), Msg::to(peer), 0).unwrap_err();
        assert!(refused.to_string().contains(cause), "{refused}");
        source = refused.buf;
    }
    assert!(Rails::open(&[], &EpAttr::default()).is_err());
    let theirs = all[1].addr();
    assert_eq!(all[0].insert(&theirs).unwrap(), PEER);

    all[0].write((), (&desc, Layout::default()), Msg::to(PEER).data(4), 1).unwrap();
    all[0].write(source, (&desc, Layout::default()), Msg::to(PEER), 2).unwrap();
    assert_eq!([0; 2].map(|at| next(&mut all, at).context), [2, 1]);
    stays_quiet(&mut all, 1);
    assert_eq!(all[1].landed(4), 1);
}

#[test]
fn groups_on_the_software_devices_wake_each_other() {
    for backend in [Backend::Shm, Backend::Udp] {
        let open = || Rails::open(&[(); 2].map(|()| real_domain(backend)), &EpAttr::sleeping());
        let (mut ours, mut theirs) = (open().unwrap(), open().unwrap());
        let (peer, (window, desc)) =
            (ours.insert(&theirs.addr()).unwrap(), open_window(&theirs, 3 << 20));
        let target = std::thread::spawn(move || {
            theirs.expect(1, 1, 1).unwrap();
            theirs.recv(theirs.buf(4).unwrap(), Match::tag(9), 2).unwrap();
            assert_eq!((0..2).map(|_| theirs.wait(DEADLINE).unwrap().context).sum::<u64>(), 1 + 2);
        });
        assert!(matches!(ours.wait(Duration::from_millis(20)), Err(Error::TimedOut)));
        let source = filled(&ours, &pattern(5, 3 << 20));
        ours.write(source, (&desc, Layout::whole(3 << 20)), Msg::to(peer).data(1), 0).unwrap();
        ours.wait(DEADLINE).unwrap().result.unwrap();
        ours.send(filled(&ours, b"done"), Msg::to(peer).tag(9), 0).unwrap();
        ours.wait(DEADLINE).unwrap().result.unwrap();
        target.join().unwrap();
        assert!(window.close()[..] == pattern(5, 3 << 20));
    }
}

#[test]
fn what_an_operation_cannot_honour_is_refused() {
    let mut all = groups_on(|| real_domain(Backend::Shm), &[2, 2], &EpAttr::default());
    let ((_window, desc), msg) = (open_window(&all[1], 1), Msg::to(PEER));
    let (one, group) = (|| (&desc, Layout::whole(1)), &mut all[0]);
    let room = |group: &Rails| group.buf(1).unwrap();
    let mut refusals = vec![
        (group.read(room(group), one(), msg.data(9), 0), "no data"),
        (group.read(room(group), one(), msg.tag(9), 0), "no tag"),
        (group.write(room(group), one(), msg.tag(9), 0), "only a message has a tag"),
        (group.write(room(group), one(), msg.with(Flags::INJECT), 0), "INJECT"),
        (group.read(room(group), one(), msg.with(Flags::INJECT), 0), "INJECT"),
        (group.recv(room(group), Match::untagged().ignore(1), 0), "ignore"),
    ];
    let fence = Flags::from_bits_retain(1 << 21);
    for flag in [Flags::REMOTE_CQ_DATA, Flags::TAGGED, Flags::MULTI_RECV, Flags::ATOMIC, fence] {
        refusals.push((group.send(room(group), msg.with(flag), 0), "cannot honour"));
        refusals.push((group.write(room(group), one(), msg.with(flag), 0), "cannot honour"));
        refusals.push((group.read(room(group), one(), msg.with(flag), 0), "cannot honour"));
    }
    for (refused, cause) in refusals {
        assert!(refused.as_ref().is_err_and(|why| why.to_string().contains(cause)), "{refused:?}");
    }
    assert!(group.is_idle());
    group.write(room(group), one(), msg.delivery_complete().more(), 0).unwrap();
    next(&mut all, 0).result.unwrap();
}

#[test]
#[allow(unsafe_code)]
fn a_region_is_sent_and_received_once() {
    let net = SimNet::open(SimAttr::default());
    let domains: [&dyn Fn() -> Domain; 2] = [&|| sim_domain(&net), &|| real_domain(Backend::Udp)];
    // Six are more ranges than a message may have.
    for (domain, rails) in domains.into_iter().zip([6, 4]) {
        let domains = Vec::from_iter((0..rails).map(|_| domain()));
        let (mut text, mut room) = (*b"hello", [0; 12]);
        let open = |bytes: &mut [u8]| {
            let (at, len) = (bytes.as_mut_ptr(), bytes.len());
            // SAFETY: the arrays outlast their regions, and are left alone until then.
            unsafe { RailMr::open(&domains, at, len, MemoryKind::Host, Access::LOCAL_WRITE) }
                .unwrap()
        };
        let (source, sink) = (open(&mut text), open(&mut room));
        // SAFETY: the arrays outlast the operations, and one operation at a time uses each.
        let (from, into) = unsafe { (source.iovs(), sink.iovs()) };
        let mut group = RawRails::open(&domains, &EpAttr::default()).unwrap();
        let msg = Msg::to(group.insert(&group.addr()).unwrap());
        assert!(group.recv(&into, Match::untagged(), 0, Flags::INJECT).is_err());
        let mut exchange = |iovs: &[Iov]| {
            group.recv(&into, Match::untagged(), 0, Flags::COMPLETION).unwrap();
            group.send(iovs, msg, 0, Flags::empty()).unwrap();
            let done = group.wait(DEADLINE).unwrap();
            (done.len, done.error.is_some())
        };
        assert_eq!(exchange(&from), (5, false));
        // A range that is repeated on purpose is repeated, and does not wrap round in the receive.
        assert_eq!(exchange(&[from[0]; 3]), (12, true));
        drop((group, source, sink));
        assert_eq!(&room, b"hellohellohe");
    }
}
