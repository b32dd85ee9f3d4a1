//! The protocol in virtual time.

use std::iter::repeat_n;

use super::testbed::{TIMEOUT, Testbed, socket};
use super::{MAX_BAD_CONNIDS, MAX_UNKNOWN_PEERS};
use crate::udp::header::Header;
use crate::udp::peer::Flush;
use crate::udp::{CAPS, MICROSECOND, MILLISECOND, Nanos, SECOND};
use crate::{Fault, QpAttr};

fn pair() -> Testbed {
    Testbed::new(2, &QpAttr::default(), 1)
}

/// Sends `count` full packets from host 0 to host 1, and returns their share of the link.
fn stream(testbed: &mut Testbed, count: usize) -> f64 {
    testbed.send(0, 1, repeat_n(CAPS.packet_size, count));
    let time = testbed.finish();
    (count * CAPS.packet_size) as f64 / (testbed.net.rate * time / MICROSECOND) as f64
}

/// Three hosts with small queues send each other packets of all lengths.
fn all_to_all(seed: u64) -> Testbed {
    let mut random = fastrand::Rng::with_seed(seed);
    let (tx_depth, rx_depth, rnr_retry) =
        (random.usize(1..99), random.usize(1..9), random.u8(0..8));
    let mut testbed =
        Testbed::new(3, &QpAttr { tx_depth, rx_depth, rnr_retry, ..QpAttr::default() }, seed);
    let net = &mut testbed.net;
    (net.loss, net.duplication) = (random.f64() * 0.3, random.f64() * 0.3);
    net.jitter = random.u64(0..200) * MICROSECOND;
    net.local_mtu = [1200, 1472, 8972, 65_507][random.usize(0..4)];
    net.path_mtu = if random.bool() { net.local_mtu } else { 1400 };
    net.offload = seed % 2 * 50 * MICROSECOND;
    net.jitter *= u64::from(seed % 4 != 3);
    for _ in 0..150 {
        let len =
            if random.bool() { random.usize(8..99) } else { random.usize(8..=CAPS.packet_size) };
        testbed.send(random.usize(0..3), random.usize(0..3), [len]);
    }
    for _ in 0..20 {
        testbed.hosts.iter_mut().for_each(|host| host.is_polling = random.bool());
        testbed.run_for(random.u64(0..MILLISECOND));
    }
    testbed.hosts.iter_mut().for_each(|host| host.is_polling = true);
    testbed
}

#[test]
fn each_packet_arrives_once_through_loss_duplicates_reordering_and_rnr() {
    let rnr_count = (0..40).map(|seed| {
        println!("seed {seed}");
        let mut testbed = all_to_all(seed);
        testbed.finish();
        testbed.hosts[0].log.rnr_count
    });
    assert!(rnr_count.sum::<usize>() > 0);
}

#[test]
fn changed_bytes_cause_no_panic_and_no_second_completion() {
    for seed in 0..40 {
        println!("seed {seed}");
        let mut testbed = all_to_all(seed);
        testbed.hosts.iter_mut().for_each(|host| host.log.is_lenient = true);
        testbed.net.tamper = Some(|datagram, random| match random.u8(0..16) {
            0 => datagram.truncate(random.usize(..datagram.len())),
            1..4 => {
                let at = random.usize(..datagram.len().min(Header::MAX_LEN + 2));
                datagram[at] = random.u8(..);
            }
            _ => {}
        });
        testbed.run_for(20 * MILLISECOND);
    }
}

#[test]
fn a_stream_fills_its_link_and_keeps_most_of_it_under_loss() {
    for (loss, least) in [(0.0, 0.85), (0.01, 0.8), (0.1, 0.5)] {
        for offload in [0, 10 * MICROSECOND] {
            let mut testbed = pair();
            (testbed.net.loss, testbed.net.offload) = (loss, offload);
            let share = stream(&mut testbed, 600);
            assert!(share > least, "{share} at a loss of {loss}");
        }
    }
}

#[test]
fn only_what_was_lost_is_sent_again() {
    let mut testbed = pair();
    (testbed.net.loss, testbed.net.queue) = (0.05, 1 << 30);
    stream(&mut testbed, 300);
    assert!(testbed.net.sent.1 < 300 * CAPS.packet_size * 115 / 100, "{:?}", testbed.net.sent);
}

#[test]
fn eight_senders_share_one_link() {
    let mut testbed = Testbed::new(9, &QpAttr::default(), 1);
    (1..9).for_each(|from| testbed.send(from, 0, repeat_n(CAPS.packet_size, 400)));
    let first = testbed.run_until(|testbed| testbed.hosts[1..].iter().any(|host| host.is_idle()));
    let all = first + testbed.finish();
    assert!(all < 2 * first, "the first took {first} ns, and the last {all}");
    let least = 8 * 400 * CAPS.packet_size as Nanos * MICROSECOND / testbed.net.rate;
    assert!(all < least * 5 / 4, "{all} ns where {least} would do");
    assert!(
        testbed.net.overflow < testbed.net.sent.1 / 10,
        "{} of {:?}",
        testbed.net.overflow,
        testbed.net.sent
    );
}

#[test]
fn datagrams_grow_to_the_path_and_shrink_with_it() {
    let mut testbed = pair();
    (testbed.net.local_mtu, testbed.net.path_mtu) = (8972, 8972);
    let longest = |testbed: &mut Testbed| {
        stream(testbed, 100);
        testbed.send(0, 1, [CAPS.packet_size]);
        testbed.step(testbed.net.now);
        testbed.net.in_flight.iter().map(|datagram| datagram.0.3.len()).max()
    };
    assert_eq!(longest(&mut testbed), Some(8952));
    testbed.net.path_mtu = 1472;
    assert_eq!(longest(&mut testbed), Some(1452));
    (testbed.net.local_mtu, testbed.net.path_mtu) = (1372, 1372);
    assert_eq!(longest(&mut testbed), Some(1352));
}

#[test]
fn a_path_that_takes_pings_and_no_data_fails_in_time() {
    for (local_mtu, jitter) in [(1000, 0), (1472, 0), (1472, 200 * MICROSECOND)] {
        let mut testbed = pair();
        (testbed.net.local_mtu, testbed.net.path_mtu, testbed.net.jitter) =
            (local_mtu, 1000, jitter);
        testbed.send(0, 1, [8]);
        testbed.finish();
        testbed.send(0, 1, [5000]);
        let time = testbed.run_until(|testbed| testbed.hosts[0].is_idle());
        assert!((TIMEOUT - SECOND..TIMEOUT + SECOND).contains(&time), "{time}");
        assert_eq!(testbed.hosts[0].log.failed, [Fault::UNRESPONSIVE]);
        assert!(testbed.net.sent.0 < 2000, "it does not back off: {:?}", testbed.net.sent);
    }
}

#[test]
fn a_reply_piggybacks_the_acknowledgement() {
    let mut testbed = pair();
    for round in 0..200 {
        let (from, to) = (round % 2, 1 - round % 2);
        testbed.send(from, to, [8]);
        testbed.run_until(|testbed| testbed.hosts[to].log.received.len() > round / 2);
    }
    assert!(testbed.net.sent.0 <= 203, "{:?}", testbed.net.sent);
}

#[test]
fn a_long_reply_piggybacks_the_acknowledgement_too() {
    let mut testbed = pair();
    testbed.net.offload = 10 * MICROSECOND;
    let mut acks_after = |rounds| {
        for (from, to) in [(0, 1), (1, 0)].repeat(rounds) {
            let count = testbed.hosts[to].log.received.len() + 4;
            testbed.send(from, to, [CAPS.packet_size; 4]);
            testbed.run_until(|testbed| testbed.hosts[to].log.received.len() == count);
        }
        testbed.net.acks
    };
    assert_eq!(acks_after(10), acks_after(50));
}

#[test]
fn a_stream_needs_fewer_acknowledgements_than_bursts() {
    let mut testbed = pair();
    testbed.net.queue = 1 << 30;
    stream(&mut testbed, 2000);
    assert!(
        testbed.net.acks < testbed.net.sent.0 / 44,
        "{} of {:?}",
        testbed.net.acks,
        testbed.net.sent
    );
}

#[test]
fn a_run_of_short_sends_shares_datagrams() {
    let mut testbed = pair();
    let Testbed { net, hosts, .. } = &mut testbed;
    let transport = &mut hosts[0].transport;
    let route = transport.route(socket(1), 1);
    for token in 0..64 {
        transport.post((route, token), Default::default(), |_| {}).unwrap();
        transport.transmit(net.now, Flush::Deferrable, net);
    }
    assert_eq!(net.sent.0, 4);
    assert!(transport.due() < net.now + 30 * MICROSECOND);
    (0..2).for_each(|_| transport.on_poll());
    transport.transmit(net.now, Flush::Deferrable, net);
    assert_eq!(net.sent.0, 5);
}

#[test]
fn a_run_that_outlasts_one_wait_goes_on_sharing_datagrams() {
    let mut testbed = pair();
    let Testbed { net, hosts, .. } = &mut testbed;
    let transport = &mut hosts[0].transport;
    let route = transport.route(socket(1), 1);
    let mut send_after = |gap: Nanos, token| {
        net.now += gap * MICROSECOND;
        transport.post((route, token), Default::default(), |_| {}).unwrap();
        transport.transmit(net.now, Flush::Deferrable, net);
        net.sent.0
    };
    assert_eq!((0..64).map(|token| send_after(1, token)).max(), Some(4 + 2));
    assert_eq!([send_after(60, 64), send_after(1, 65)], [7, 8], "a pause ends it");
}

#[test]
fn a_partition_shorter_than_the_timeout_loses_nothing() {
    let mut testbed = pair();
    testbed.send(0, 1, repeat_n(CAPS.packet_size, 100));
    testbed.run_for(300 * MICROSECOND);
    testbed.net.loss = 1.0;
    testbed.run_for(TIMEOUT - SECOND);
    testbed.net.loss = 0.0;
    assert!(testbed.finish() < 300 * MILLISECOND);
}

#[test]
fn a_peer_that_does_not_poll_for_minutes_is_not_dead() {
    let mut testbed =
        Testbed::new(2, &QpAttr { rx_depth: 4, rnr_retry: 7, ..QpAttr::default() }, 1);
    testbed.hosts[1].is_polling = false;
    testbed.send(0, 1, repeat_n(100, 50));
    testbed.run_for(5 * TIMEOUT);
    assert_eq!(testbed.hosts[0].log.delivered.len(), 4);
    testbed.hosts[1].is_polling = true;
    testbed.finish();
    assert!(testbed.hosts.iter().all(|host| host.log.gone.is_empty()));
}

#[test]
fn packets_to_a_silent_peer_fail_in_time_and_later_ones_arrive_both_ways() {
    for (outstanding, loss) in [(0, 0.0), (1, 0.0), (40, 0.0), (40, 0.3)] {
        let mut testbed = pair();
        stream(&mut testbed, 1);
        testbed.hosts.iter_mut().for_each(|host| host.log.is_lenient = true);
        // Both streams stop in the middle of packets, and with gaps.
        testbed.net.loss = loss;
        [(0, 1), (1, 0)]
            .into_iter()
            .for_each(|(a, b)| testbed.send(a, b, repeat_n(5000, outstanding)));
        testbed.step(0);
        testbed.net.loss = 1.0;
        if outstanding == 0 {
            testbed.run_for(2 * TIMEOUT);
        } else {
            let time = testbed
                .run_until(|testbed| testbed.hosts.iter().all(|it| it.log.outstanding.is_empty()));
            assert!((TIMEOUT - SECOND..TIMEOUT + SECOND).contains(&time), "{time}");
        }
        for host in &mut testbed.hosts {
            assert_eq!(host.log.failed, vec![Fault::UNRESPONSIVE; outstanding]);
            assert_eq!((host.transport.common.held, host.log.gone.len()), (0, 0));
            (host.log.failed, host.log.delivered, host.log.received) = Default::default();
        }

        testbed.net.loss = 0.0;
        [(0, 1), (1, 0)].into_iter().for_each(|(a, b)| testbed.send(a, b, repeat_n(3000, 20)));
        assert!(testbed.run_until(|testbed| testbed.hosts.iter().all(|it| it.is_idle())) < SECOND);
        for host in &testbed.hosts {
            assert_eq!((host.log.delivered.len(), host.log.received.len()), (20, 20));
        }
    }
}

#[test]
fn a_peer_that_never_answers_holds_up_no_other() {
    let mut testbed = Testbed::new(3, &QpAttr { tx_depth: 8, ..QpAttr::default() }, 1);
    testbed.hosts[1].is_dead = true;
    testbed.send(0, 1, repeat_n(8, 4));
    testbed.send(0, 2, repeat_n(8, 100));
    assert!(
        testbed.run_until(|testbed| testbed.hosts[2].log.received.len() == 100) < 10 * MILLISECOND
    );
    testbed.run_until(|testbed| testbed.hosts[0].is_idle());
    assert_eq!(testbed.hosts[0].log.failed, [Fault::UNREACHABLE; 4]);
}

#[test]
fn a_job_that_was_suspended_goes_on() {
    let mut testbed = pair();
    testbed.send(0, 1, repeat_n(CAPS.packet_size, 50));
    testbed.run_for(100 * MICROSECOND);
    testbed.net.in_flight.clear();
    testbed.net.now += 100 * TIMEOUT;
    testbed.finish();
}

#[test]
fn closing_tells_a_sender_what_was_taken_despite_loss() {
    for seed in 0..50 {
        let mut testbed = Testbed::new(2, &QpAttr::default(), seed);
        testbed.net.loss = 0.3;
        testbed.send(0, 1, repeat_n(1000, 20));
        testbed.run_until(|testbed| testbed.hosts[1].log.received.len() >= 10);
        testbed.hosts[1].transport.begin_close(testbed.net.now);
        testbed.step(testbed.net.now);
        testbed.run_until(|testbed| testbed.hosts[1].transport.is_closed());
        let [sender, closer] = [0, 1].map(|host| &testbed.hosts[host].log);
        assert!(sender.delivered.iter().eq(&closer.received));
        assert_eq!(sender.failed, vec![Fault::NO_QP; 20 - closer.received.len()]);
        assert_eq!(sender.gone.len(), 1);
    }
}

/// Gives host 0 a datagram of 1000 bytes from `from` for the connid `to`, which lies beyond a gap.
fn inject(testbed: &mut Testbed, to: u32, from: u32, serial: u64) {
    let mut datagram = Vec::new();
    Header { len: 968, to, from, serial, offset: serial * 1000, ..Header::default() }
        .emit(&mut datagram);
    datagram.resize(1000, 0);
    testbed.hosts[0].transport.receive(testbed.net.now, (socket(9), &datagram), &mut |_, _| true);
}

#[test]
fn another_connid_gets_no_reply_and_no_memory() {
    let mut testbed = pair();
    inject(&mut testbed, 77, 9, 1);
    testbed.run_for(SECOND);
    assert_eq!((testbed.net.sent.0, testbed.hosts[0].transport.peers.capacity()), (0, 0));
}

#[test]
fn a_right_guess_among_many_wrong_ones_is_not_taken() {
    let mut testbed = pair();
    (1..=MAX_BAD_CONNIDS).for_each(|to| inject(&mut testbed, to, 9, 1));
    inject(&mut testbed, 0, 9, 1);
    assert_eq!(testbed.hosts[0].transport.peers.len(), 0);
    testbed.run_for(SECOND);
    inject(&mut testbed, 0, 9, 1);
    assert_eq!(testbed.hosts[0].transport.peers.len(), 1);
}

#[test]
fn unknown_peers_get_bounded_memory() {
    let mut testbed = pair();
    (1..20_000).for_each(|serial| inject(&mut testbed, 0, 9, serial));
    (10..20_000).for_each(|from| inject(&mut testbed, 0, from, 1));
    let transport = &testbed.hosts[0].transport;
    assert_eq!(transport.peers.len(), MAX_UNKNOWN_PEERS);
    assert!(transport.common.held <= 16 << 20);
    assert!(size_of_val(&transport.peers[0]) <= 640);
}

#[test]
fn only_its_own_unread_events_keep_a_closed_peer() {
    let mut testbed = Testbed::new(4, &QpAttr::default(), 1);
    (1..4).for_each(|from| testbed.send(from, 0, [8]));
    testbed.finish();
    testbed.hosts[1].transport.begin_close(testbed.net.now);
    testbed.run_for(TIMEOUT / 2);
    testbed.hosts[0].is_polling = false;
    testbed.hosts[2].transport.begin_close(testbed.net.now);
    testbed.run_for(3 * TIMEOUT);
    let is_known =
        |host| testbed.hosts[0].transport.by_addr.keys().any(|name| name.0 == socket(host));
    assert_eq!([1, 2, 3].map(is_known), [false, true, true]);
}

#[test]
fn a_peer_that_has_closed_is_forgotten_once_no_route_names_it() {
    let mut testbed = Testbed::new(4, &QpAttr::default(), 1);
    (1..4).for_each(|from| testbed.send(from, 0, [8]));
    testbed.finish();
    let route = testbed.hosts[0].transport.route(socket(2), 2);
    (1..3).for_each(|host| testbed.hosts[host].transport.begin_close(testbed.net.now));
    let mut known_after = |time| {
        testbed.run_for(time);
        let transport = &mut testbed.hosts[0].transport;
        (testbed.net.now > 2 * TIMEOUT).then(|| transport.unroute(route));
        (transport.by_addr.len(), transport.unknown_peers)
    };
    assert_eq!(known_after(TIMEOUT / 2), (3, 2), "a datagram may still be on its way");
    assert_eq!(known_after(2 * TIMEOUT), (2, 1));
    assert_eq!(known_after(TIMEOUT), (1, 1));
    assert!(testbed.hosts[0].transport.route(socket(9), 9) < 3, "its place is used again");
}
