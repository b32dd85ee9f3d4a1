//! Three transports on a network that a fuzzer runs.

use std::cmp::Reverse;
use std::iter::repeat_n;

use super::testbed::{Testbed, socket};
use crate::QpAttr;
use crate::fuzz::Choices;
use crate::udp::header::{Ack, Flags, Header};
use crate::udp::{CAPS, MICROSECOND, SECOND};

const HOSTS: usize = 3;
const MTUS: [usize; 4] = [1472, 1200, 8972, 65_507];
/// Too few to make a live peer look dead.
const MAX_LOSSES: usize = 48;

/// Fuzzes the `udp` protocol. If the network only loses, repeats and delays, each packet must
/// arrive once and whole. If it also forges, each must still complete once, at the latest when its
/// peer dies.
pub fn fuzz(bytes: &[u8]) {
    let choices = &mut Choices::new(bytes);
    let (tx_depth, rx_depth) = (choices.one_of(&[64, 2, 4096]), choices.one_of(&[64, 1, 3]));
    let attr =
        QpAttr { tx_depth, rx_depth, rnr_retry: choices.up_to(7) as u8, ..QpAttr::default() };
    let (mut testbed, forges) = (Testbed::new(HOSTS as u32, &attr, 0), choices.any::<bool>());
    testbed.hosts.iter_mut().for_each(|host| host.log.is_lenient = forges);
    let mut losses = 0;
    while choices.has_more() {
        match choices.up_to(if forges { 15 } else { 9 }) {
            0..2 => post(&mut testbed, choices),
            2..6 => (0..=choices.up_to(7)).for_each(|_| testbed.step(testbed.net.now + SECOND)),
            6 => change_conditions(&mut testbed, choices),
            7..10 if forges || losses < MAX_LOSSES => {
                losses += 1;
                misdeliver(&mut testbed, choices);
            }
            7..10 => {}
            10..15 => forge(&mut testbed, choices),
            _ => disrupt(&mut testbed, choices),
        }
    }
    for host in &mut testbed.hosts {
        host.is_polling = true;
        host.transport.common.is_paused = false;
    }
    if forges { outlive_peers(&mut testbed) } else { _ = testbed.finish() }
}

fn post(testbed: &mut Testbed, choices: &mut Choices<'_>) {
    let (from, to) = (choices.up_to(HOSTS - 1), choices.up_to(HOSTS - 1));
    let most = choices.one_of(&[200, 3000, 200, CAPS.packet_size - 8]);
    testbed.send(from, to, repeat_n(8 + choices.up_to(most), choices.one_of(&[1, 2, 1, 6])));
}

fn change_conditions(testbed: &mut Testbed, choices: &mut Choices<'_>) {
    let host = &mut testbed.hosts[choices.up_to(HOSTS - 1)];
    match choices.up_to(5) {
        0 => host.is_polling ^= true,
        1 => host.transport.common.is_paused = choices.any(),
        2 => testbed.net.local_mtu = choices.one_of(&MTUS),
        3 => testbed.net.path_mtu = choices.one_of(&MTUS),
        4 => testbed.net.offload = choices.one_of(&[50, 5, 0]) * MICROSECOND,
        _ => testbed.net.now += choices.one_of(&[30 * MICROSECOND, SECOND / 100, 3 * SECOND]),
    }
}

/// Loses, delays or repeats the next datagram to arrive.
fn misdeliver(testbed: &mut Testbed, choices: &mut Choices<'_>) {
    let Some(Reverse((at, from, to, datagram))) = testbed.net.in_flight.pop() else { return };
    for _ in 0..choices.up_to(2) {
        let delay = choices.one_of(&[0, 5, 50, 1000, 100_000]) * MICROSECOND;
        testbed.net.in_flight.push(Reverse((at + delay, from, to, datagram.clone())));
    }
}

/// Changes the next datagram to arrive, or makes one up.
fn forge(testbed: &mut Testbed, choices: &mut Choices<'_>) {
    let (at, from, to, real) =
        testbed.net.in_flight.pop().map_or((0, 1, 0, Vec::new()), |next| next.0);
    let made_up = Header { from: 1, serial: 1, ..Header::default() };
    let (header, bytes) = Header::parse(&mut &*real).unwrap_or((made_up, &[]));
    let bytes = [choices.bytes(4), bytes].concat();
    let mut datagram = Vec::new();
    distort(Header { len: bytes.len() as u16, ..header }, choices).emit(&mut datagram);
    datagram.extend(bytes);
    match choices.up_to(7) {
        5 => datagram.truncate(choices.up_to(datagram.len())),
        6 => datagram = choices.bytes(100).into(),
        7 => testbed.net.in_flight.push(Reverse((at + 1, from, to, real))),
        _ => {}
    }
    testbed.net.in_flight.push(Reverse((at, from, to, datagram)));
}

fn distort(header: Header, choices: &mut Choices<'_>) -> Header {
    let ack = header.ack.or_else(|| choices.any::<bool>().then(Ack::default)).map(|ack| Ack {
        epoch: choices.near_word(ack.epoch),
        delay: choices.near_word(ack.delay),
        offset: choices.near(ack.offset),
        serial: choices.near(ack.serial),
        seen: ack.seen ^ u128::from(choices.near(0)),
    });
    Header {
        flags: Flags::from_bits_truncate(choices.near(header.flags.bits().into()) as u8),
        len: choices.near(header.len.into()) as u16,
        to: choices.near_word(header.to),
        from: choices.near_word(header.from),
        epoch: choices.near_word(header.epoch),
        serial: choices.near(header.serial),
        offset: choices.near(header.offset),
        ack,
    }
}

fn disrupt(testbed: &mut Testbed, choices: &mut Choices<'_>) {
    let other = 1 + choices.up_to(HOSTS - 2);
    match choices.up_to(3) {
        0 => testbed.hosts[other].is_dead ^= true,
        1 => {
            testbed.hosts[other].log.unposted.clear();
            testbed.hosts[other].transport.begin_close(testbed.net.now);
        }
        _ => testbed.hosts[0].transport.on_port_unreachable(socket(other)),
    }
}

/// A forgery can stall a stream for as long as its peer answers. So host 0 is cut off.
fn outlive_peers(testbed: &mut Testbed) {
    testbed.hosts[1..].iter_mut().for_each(|host| host.is_dead = true);
    testbed.net.loss = 1.0;
    testbed.net.in_flight.clear();
    testbed.hosts[0].log.unposted.clear();
    testbed.run_until(|testbed| {
        let host = &testbed.hosts[0];
        host.log.outstanding.is_empty() && host.transport.common.held == 0
    });
    assert_eq!(testbed.hosts[0].transport.common.outstanding, 0);
}
