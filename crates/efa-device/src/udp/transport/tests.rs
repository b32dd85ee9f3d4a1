//! The protocol in virtual time.

use std::iter::repeat_n;

use super::lab::{Lab, TIMEOUT, socket};
use super::{MAX_GUESSES, MAX_STRANGERS};
use crate::udp::header::Header;
use crate::udp::peer::Haste;
use crate::udp::{CAPS, MICROSECOND, MILLISECOND, Nanos, SECOND};
use crate::{Fault, QpAttr};

fn pair() -> Lab {
    Lab::new(2, &QpAttr::default(), 1)
}

/// Sends `count` full packets from host 0 to host 1, and returns the share of the link that they got.
fn stream(lab: &mut Lab, count: usize) -> f64 {
    lab.send(0, 1, repeat_n(CAPS.packet_size, count));
    let time = lab.finish();
    (count * CAPS.packet_size) as f64 / (lab.net.rate * time / MICROSECOND) as f64
}

/// Three hosts with small queues send each other packets of all lengths.
fn crowd(seed: u64) -> Lab {
    let mut random = fastrand::Rng::with_seed(seed);
    let (tx_depth, rx_depth, rnr_retry) =
        (random.usize(1..99), random.usize(1..9), random.u8(0..8));
    let mut lab = Lab::new(3, &QpAttr { tx_depth, rx_depth, rnr_retry, ..QpAttr::default() }, seed);
    let net = &mut lab.net;
    (net.loss, net.duplication) = (random.f64() * 0.3, random.f64() * 0.3);
    net.jitter = random.u64(0..200) * MICROSECOND;
    net.local_mtu = [1200, 1472, 8972, 65_507][random.usize(0..4)];
    net.path_mtu = if random.bool() { net.local_mtu } else { 1400 };
    for _ in 0..150 {
        let len =
            if random.bool() { random.usize(8..99) } else { random.usize(8..=CAPS.packet_size) };
        lab.send(random.usize(0..3), random.usize(0..3), [len]);
    }
    for _ in 0..20 {
        lab.hosts.iter_mut().for_each(|host| host.is_polling = random.bool());
        lab.run_for(random.u64(0..MILLISECOND));
    }
    lab.hosts.iter_mut().for_each(|host| host.is_polling = true);
    lab
}

#[test]
fn each_packet_arrives_once_through_loss_duplicates_reordering_and_refusals() {
    let refusals = (0..40).map(|seed| {
        println!("seed {seed}");
        let mut lab = crowd(seed);
        lab.finish();
        lab.hosts[0].log.refusals
    });
    assert!(refusals.sum::<usize>() > 0);
}

#[test]
fn changed_bytes_cause_no_panic_and_no_second_completion() {
    for seed in 0..40 {
        println!("seed {seed}");
        let mut lab = crowd(seed);
        lab.hosts.iter_mut().for_each(|host| host.log.is_lenient = true);
        lab.net.tamper = |datagram, random| match random.u8(0..16) {
            0 => datagram.truncate(random.usize(..datagram.len())),
            1..4 => {
                let at = random.usize(..datagram.len().min(Header::MAX_LEN + 2));
                datagram[at] = random.u8(..);
            }
            _ => {}
        };
        lab.run_for(20 * MILLISECOND);
    }
}

#[test]
fn a_stream_fills_its_link_and_keeps_most_of_it_under_loss() {
    for (loss, least) in [(0.0, 0.85), (0.01, 0.8), (0.1, 0.5)] {
        let mut lab = pair();
        lab.net.loss = loss;
        let share = stream(&mut lab, 600);
        assert!(share > least, "{share} at a loss of {loss}");
    }
}

#[test]
fn only_what_was_lost_is_sent_again() {
    let mut lab = pair();
    (lab.net.loss, lab.net.queue) = (0.05, 1 << 30);
    stream(&mut lab, 300);
    assert!(lab.net.sent.1 < 300 * CAPS.packet_size * 115 / 100, "{:?}", lab.net.sent);
}

#[test]
fn eight_senders_share_one_link() {
    let mut lab = Lab::new(9, &QpAttr::default(), 1);
    (1..9).for_each(|from| lab.send(from, 0, repeat_n(CAPS.packet_size, 400)));
    let first = lab.run_until(|lab| lab.hosts[1..].iter().any(|host| host.is_idle()));
    let all = first + lab.finish();
    assert!(all < 2 * first, "the first took {first} ns, and the last {all}");
    let least = 8 * 400 * CAPS.packet_size as Nanos * MICROSECOND / lab.net.rate;
    assert!(all < least * 5 / 4, "{all} ns where {least} would do");
    assert!(lab.net.overflow < lab.net.sent.1 / 10, "{} of {:?}", lab.net.overflow, lab.net.sent);
}

#[test]
fn datagrams_grow_to_the_path_and_shrink_with_it() {
    let mut lab = pair();
    (lab.net.local_mtu, lab.net.path_mtu) = (8972, 8972);
    let longest = |lab: &mut Lab| {
        stream(lab, 100);
        lab.send(0, 1, [CAPS.packet_size]);
        lab.step(lab.net.now);
        lab.net.flying.iter().map(|datagram| datagram.0.3.len()).max()
    };
    assert_eq!(longest(&mut lab), Some(8952));
    lab.net.path_mtu = 1472;
    assert_eq!(longest(&mut lab), Some(1452));
    (lab.net.local_mtu, lab.net.path_mtu) = (1372, 1372);
    assert_eq!(longest(&mut lab), Some(1352));
}

#[test]
fn a_path_that_takes_pings_and_no_data_fails_in_time() {
    for (local_mtu, jitter) in [(1000, 0), (1472, 0), (1472, 200 * MICROSECOND)] {
        let mut lab = pair();
        (lab.net.local_mtu, lab.net.path_mtu, lab.net.jitter) = (local_mtu, 1000, jitter);
        lab.send(0, 1, [8]);
        lab.finish();
        lab.send(0, 1, [5000]);
        let time = lab.run_until(|lab| lab.hosts[0].is_idle());
        assert!((TIMEOUT - SECOND..TIMEOUT + SECOND).contains(&time), "{time}");
        assert_eq!(lab.hosts[0].log.failed, [Fault::UNRESPONSIVE]);
        assert!(lab.net.sent.0 < 2000, "it does not back off: {:?}", lab.net.sent);
    }
}

#[test]
fn a_reply_takes_the_acknowledgement_along() {
    let mut lab = pair();
    for round in 0..200 {
        let (from, to) = (round % 2, 1 - round % 2);
        lab.send(from, to, [8]);
        lab.run_until(|lab| lab.hosts[to].log.received.len() > round / 2);
    }
    assert!(lab.net.sent.0 <= 203, "{:?}", lab.net.sent);
}

#[test]
fn a_run_of_short_sends_shares_datagrams() {
    let mut lab = pair();
    let Lab { net, hosts, .. } = &mut lab;
    let transport = &mut hosts[0].transport;
    let route = transport.route(socket(1), 1);
    for token in 0..64 {
        transport.post((route, token), Default::default(), |_| {}).unwrap();
        transport.transmit(net.now, Haste::MayWait, net);
    }
    assert_eq!(net.sent.0, 4);
    assert!(transport.due() < net.now + 30 * MICROSECOND);
    (0..2).for_each(|_| transport.note_poll());
    transport.transmit(net.now, Haste::MayWait, net);
    assert_eq!(net.sent.0, 5);
}

#[test]
fn a_run_that_outlasts_one_wait_goes_on_sharing_datagrams() {
    let mut lab = pair();
    let Lab { net, hosts, .. } = &mut lab;
    let transport = &mut hosts[0].transport;
    let route = transport.route(socket(1), 1);
    let mut send_after = |gap: Nanos, token| {
        net.now += gap * MICROSECOND;
        transport.post((route, token), Default::default(), |_| {}).unwrap();
        transport.transmit(net.now, Haste::MayWait, net);
        net.sent.0
    };
    assert_eq!((0..64).map(|token| send_after(1, token)).max(), Some(4 + 2));
    assert_eq!([send_after(60, 64), send_after(1, 65)], [7, 8], "a pause ends it");
}

#[test]
fn a_partition_shorter_than_the_timeout_loses_nothing() {
    let mut lab = pair();
    lab.send(0, 1, repeat_n(CAPS.packet_size, 100));
    lab.run_for(300 * MICROSECOND);
    lab.net.loss = 1.0;
    lab.run_for(TIMEOUT - SECOND);
    lab.net.loss = 0.0;
    assert!(lab.finish() < 300 * MILLISECOND);
}

#[test]
fn a_peer_that_does_not_poll_for_minutes_is_not_dead() {
    let mut lab = Lab::new(2, &QpAttr { rx_depth: 4, rnr_retry: 7, ..QpAttr::default() }, 1);
    lab.hosts[1].is_polling = false;
    lab.send(0, 1, repeat_n(100, 50));
    lab.run_for(5 * TIMEOUT);
    assert_eq!(lab.hosts[0].log.delivered.len(), 4);
    lab.hosts[1].is_polling = true;
    lab.finish();
    assert!(lab.hosts.iter().all(|host| host.log.gone.is_empty()));
}

#[test]
fn packets_to_a_silent_peer_fail_in_time_and_later_ones_arrive_both_ways() {
    for (outstanding, loss) in [(0, 0.0), (1, 0.0), (40, 0.0), (40, 0.3)] {
        let mut lab = pair();
        stream(&mut lab, 1);
        lab.hosts.iter_mut().for_each(|host| host.log.is_lenient = true);
        // Both streams stop in the middle of packets, and with gaps.
        lab.net.loss = loss;
        [(0, 1), (1, 0)].into_iter().for_each(|(a, b)| lab.send(a, b, repeat_n(5000, outstanding)));
        lab.step(0);
        lab.net.loss = 1.0;
        if outstanding == 0 {
            lab.run_for(2 * TIMEOUT);
        } else {
            let time =
                lab.run_until(|lab| lab.hosts.iter().all(|it| it.log.outstanding.is_empty()));
            assert!((TIMEOUT - SECOND..TIMEOUT + SECOND).contains(&time), "{time}");
        }
        for host in &mut lab.hosts {
            assert_eq!(host.log.failed, vec![Fault::UNRESPONSIVE; outstanding]);
            assert_eq!((host.transport.common.held, host.log.gone.len()), (0, 0));
            (host.log.failed, host.log.delivered, host.log.received) = Default::default();
        }

        lab.net.loss = 0.0;
        [(0, 1), (1, 0)].into_iter().for_each(|(a, b)| lab.send(a, b, repeat_n(3000, 20)));
        assert!(lab.run_until(|lab| lab.hosts.iter().all(|it| it.is_idle())) < SECOND);
        for host in &lab.hosts {
            assert_eq!((host.log.delivered.len(), host.log.received.len()), (20, 20));
        }
    }
}

#[test]
fn a_peer_that_never_answers_holds_up_no_other() {
    let mut lab = Lab::new(3, &QpAttr { tx_depth: 8, ..QpAttr::default() }, 1);
    lab.hosts[1].is_dead = true;
    lab.send(0, 1, repeat_n(8, 4));
    lab.send(0, 2, repeat_n(8, 100));
    assert!(lab.run_until(|lab| lab.hosts[2].log.received.len() == 100) < 10 * MILLISECOND);
    lab.run_until(|lab| lab.hosts[0].is_idle());
    assert_eq!(lab.hosts[0].log.failed, [Fault::UNREACHABLE; 4]);
}

#[test]
fn a_job_that_was_suspended_goes_on() {
    let mut lab = pair();
    lab.send(0, 1, repeat_n(CAPS.packet_size, 50));
    lab.run_for(100 * MICROSECOND);
    lab.net.flying.clear();
    lab.net.now += 100 * TIMEOUT;
    lab.finish();
}

#[test]
fn closing_tells_a_sender_what_was_taken_despite_loss() {
    for seed in 0..50 {
        let mut lab = Lab::new(2, &QpAttr::default(), seed);
        lab.net.loss = 0.3;
        lab.send(0, 1, repeat_n(1000, 20));
        lab.run_until(|lab| lab.hosts[1].log.received.len() >= 10);
        lab.hosts[1].transport.leave(lab.net.now);
        lab.step(lab.net.now);
        lab.run_until(|lab| lab.hosts[1].transport.has_left());
        let [sender, closer] = [0, 1].map(|host| &lab.hosts[host].log);
        assert!(sender.delivered.iter().eq(&closer.received));
        assert_eq!(sender.failed, vec![Fault::NO_QP; 20 - closer.received.len()]);
        assert_eq!(sender.gone.len(), 1);
    }
}

/// Gives host 0 a datagram of 1000 bytes from `from` for the connid `to`, which lies beyond a gap.
fn intrude(lab: &mut Lab, to: u32, from: u32, serial: u64) {
    let mut datagram = Vec::new();
    Header { len: 968, to, from, serial, offset: serial * 1000, ..Header::default() }
        .emit(&mut datagram);
    datagram.resize(1000, 0);
    lab.hosts[0].transport.receive(lab.net.now, (socket(9), &datagram), &mut |_, _| true);
}

#[test]
fn another_connid_gets_no_reply_and_no_memory() {
    let mut lab = pair();
    intrude(&mut lab, 77, 9, 1);
    lab.run_for(SECOND);
    assert_eq!((lab.net.sent.0, lab.hosts[0].transport.peers.capacity()), (0, 0));
}

#[test]
fn a_right_guess_among_many_wrong_ones_is_not_taken() {
    let mut lab = pair();
    (1..=MAX_GUESSES).for_each(|to| intrude(&mut lab, to, 9, 1));
    intrude(&mut lab, 0, 9, 1);
    assert_eq!(lab.hosts[0].transport.peers.len(), 0);
    lab.run_for(SECOND);
    intrude(&mut lab, 0, 9, 1);
    assert_eq!(lab.hosts[0].transport.peers.len(), 1);
}

#[test]
fn strangers_get_bounded_memory() {
    let mut lab = pair();
    (1..20_000).for_each(|serial| intrude(&mut lab, 0, 9, serial));
    (10..20_000).for_each(|from| intrude(&mut lab, 0, from, 1));
    let transport = &lab.hosts[0].transport;
    assert_eq!(transport.peers.len(), MAX_STRANGERS);
    assert!(transport.common.held <= 16 << 20);
    assert!(size_of_val(&transport.peers[0]) <= 640);
}

#[test]
fn only_its_own_unread_events_keep_a_closed_peer() {
    let mut lab = Lab::new(4, &QpAttr::default(), 1);
    (1..4).for_each(|from| lab.send(from, 0, [8]));
    lab.finish();
    lab.hosts[1].transport.leave(lab.net.now);
    lab.run_for(TIMEOUT / 2);
    lab.hosts[0].is_polling = false;
    lab.hosts[2].transport.leave(lab.net.now);
    lab.run_for(3 * TIMEOUT);
    let is_known = |host| lab.hosts[0].transport.by_name.keys().any(|name| name.0 == socket(host));
    assert_eq!([1, 2, 3].map(is_known), [false, true, true]);
}

#[test]
fn a_peer_that_has_closed_is_forgotten_once_no_route_names_it() {
    let mut lab = Lab::new(4, &QpAttr::default(), 1);
    (1..4).for_each(|from| lab.send(from, 0, [8]));
    lab.finish();
    let route = lab.hosts[0].transport.route(socket(2), 2);
    (1..3).for_each(|host| lab.hosts[host].transport.leave(lab.net.now));
    let mut known_after = |time| {
        lab.run_for(time);
        let transport = &mut lab.hosts[0].transport;
        (lab.net.now > 2 * TIMEOUT).then(|| transport.unroute(route));
        (transport.by_name.len(), transport.strangers)
    };
    assert_eq!(known_after(TIMEOUT / 2), (3, 2), "a datagram may still be on its way");
    assert_eq!(known_after(2 * TIMEOUT), (2, 1));
    assert_eq!(known_after(TIMEOUT), (1, 1));
    assert!(lab.hosts[0].transport.route(socket(9), 9) < 3, "its place is used again");
}
