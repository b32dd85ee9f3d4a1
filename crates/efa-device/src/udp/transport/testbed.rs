//! Transports on a simulated IP network, in virtual time. Every packet that arrives is checked.

use std::cmp::Reverse;
use std::collections::binary_heap::PeekMut;
use std::collections::{BTreeSet, BinaryHeap, VecDeque};
use std::net::SocketAddr;

use super::Transport;
use crate::udp::burst::{Burst, MAX_BURST, TooLong, Wire};
use crate::udp::header::Header;
use crate::udp::peer::Flush;
use crate::udp::tail::Tail;
use crate::udp::{MICROSECOND, NEVER, Nanos, SECOND};
use crate::{Addr, Fault, Origin, PostError, QpAttr, Reader, Sink};

pub(super) const TIMEOUT: Nanos = 20 * SECOND;

/// The arrival time, the sending and receiving hosts, and the bytes.
type Datagram = (Nanos, usize, usize, Vec<u8>);
type Tamper = fn(&mut Vec<u8>, &mut fastrand::Rng);

#[derive(Default)]
pub(super) struct Net {
    pub(super) now: Nanos,
    pub(super) loss: f64,
    pub(super) duplication: f64,
    pub(super) delay: Nanos,
    /// Up to this much is added to the delay, which reorders.
    pub(super) jitter: Nanos,
    /// Receive offload: one read also returns what follows from the same sender within this time.
    pub(super) offload: Nanos,
    /// The longest datagram that a host sends, and that gets through.
    pub(super) local_mtu: usize,
    pub(super) path_mtu: usize,
    /// The link to each host: bytes per microsecond, and how many may wait for it.
    pub(super) rate: u64,
    pub(super) queue: u64,
    /// How many datagrams and bytes were sent, and how many bytes found a queue full.
    pub(super) sent: (usize, usize),
    pub(super) overflow: usize,
    /// How many datagrams had only an acknowledgement.
    pub(super) acks: usize,
    pub(super) random: fastrand::Rng,
    /// Changes each datagram.
    pub(super) tamper: Option<Tamper>,
    pub(super) in_flight: BinaryHeap<Reverse<Datagram>>,
    link_free_at: [Nanos; 16],
    sender: usize,
}

pub(super) struct Host {
    pub(super) transport: Transport,
    /// If not set, only the host's progress thread runs.
    pub(super) is_polling: bool,
    pub(super) is_dead: bool,
    pub(super) log: Log,
}

/// What a host has sent and received. A packet's bytes are generated from its token, whose lowest
/// bits are its length.
#[derive(Default)]
pub(super) struct Log {
    /// The destination and token of each packet that waits to be posted.
    pub(super) unposted: VecDeque<(usize, u64)>,
    pub(super) outstanding: BTreeSet<u64>,
    pub(super) received: BTreeSet<u64>,
    pub(super) delivered: Vec<u64>,
    pub(super) failed: Vec<Fault>,
    pub(super) rnr_count: usize,
    pub(super) gone: Vec<Addr>,
    /// With tampering, anything may arrive.
    pub(super) is_lenient: bool,
}

pub(super) struct Testbed {
    pub(super) net: Net,
    pub(super) hosts: Vec<Host>,
    count: u64,
}

pub(super) fn socket(host: usize) -> SocketAddr {
    ([192, 0, 2, 1], host as u16).into()
}

fn content(token: u64) -> Vec<u8> {
    let mut bytes = vec![0; token as u16 as usize];
    fastrand::Rng::with_seed(token).fill(&mut bytes);
    bytes[..8].copy_from_slice(&token.to_le_bytes());
    bytes
}

impl Wire for Net {
    fn send(&mut self, to: SocketAddr, burst: &Burst<'_>) -> Result<(), TooLong> {
        if burst.len().min(burst.stride()) > self.local_mtu {
            return Err(TooLong);
        }
        let bytes = burst.slices().iter().map(|slice| &**slice).collect::<Vec<_>>().concat();
        bytes.chunks(burst.stride()).for_each(|datagram| self.carry(to.port().into(), datagram));
        Ok(())
    }
}

impl Net {
    /// Takes the next datagram that has arrived, with those that offload joins to it.
    fn read(&mut self) -> Option<Datagram> {
        let mut pop_if = |is_wanted: &dyn Fn(&Datagram) -> bool| {
            self.in_flight.peek_mut().filter(|next| is_wanted(&next.0)).map(|it| PeekMut::pop(it).0)
        };
        let (at, from, to, mut bytes) = pop_if(&|next| next.0 <= self.now)?;
        while let Some(next) = pop_if(&|next| {
            next.0 < at + self.offload
                && (next.1, next.2) == (from, to)
                && bytes.len() + next.3.len() <= MAX_BURST
        }) {
            bytes.extend(next.3);
        }
        Some((at, from, to, bytes))
    }

    fn carry(&mut self, to: usize, datagram: &[u8]) {
        self.sent = (self.sent.0 + 1, self.sent.1 + datagram.len());
        self.acks += usize::from(Header::parse(&mut &*datagram).is_some_and(|it| it.0.serial == 0));
        let start = self.link_free_at[to].max(self.now);
        if datagram.len() > self.path_mtu || self.random.f64() < self.loss {
            return;
        } else if (start - self.now) * self.rate / MICROSECOND > self.queue {
            return self.overflow += datagram.len();
        }
        self.link_free_at[to] = start + datagram.len() as u64 * MICROSECOND / self.rate;
        for _ in 0..=usize::from(self.random.f64() < self.duplication) {
            let at = self.link_free_at[to] + self.delay + self.random.u64(0..=self.jitter);
            let mut datagram = datagram.to_vec();
            self.tamper.inspect(|tamper| tamper(&mut datagram, &mut self.random));
            self.in_flight.push(Reverse((at, self.sender, to, datagram)));
        }
    }
}

impl Sink for Log {
    fn received(&mut self, _: Origin<'_>, packet: Reader<'_>) {
        let token = { packet }.u64().unwrap_or_default();
        let is_new = self.received.insert(token);
        assert!(self.is_lenient || (is_new && packet.to_vec() == content(token)), "{token:x}");
    }

    fn completed(&mut self, token: u64, result: Result<(), Fault>, unsent: Reader<'_>) {
        assert!(self.outstanding.remove(&token), "{token:x} completed twice");
        match result {
            Ok(()) => self.delivered.push(token),
            Err(Fault::RNR) => {
                assert!(unsent.to_vec() == content(token));
                self.rnr_count += 1;
                self.unposted.push_back(((token >> 16) as u8 as usize, token));
            }
            Err(fault) => self.failed.push(fault),
        }
    }

    fn written(&mut self, _: Origin<'_>, _: usize, _: u32) {
        panic!("there is no RDMA");
    }

    fn gone(&mut self, peer: &Addr) {
        self.gone.push(*peer);
    }
}

impl Host {
    fn step(&mut self, net: &mut Net) {
        self.transport.on_poll();
        self.transport.expire(net.now, Flush::Deferrable);
        self.transport.transmit(net.now, Flush::Deferrable, net);
        if self.is_polling {
            self.transport.report(&mut self.log, &mut { usize::MAX });
            self.post_all();
            self.transport.transmit(net.now, Flush::Deferrable, net);
        }
    }

    fn post_all(&mut self) {
        while let Some(&(to, token)) = self.log.unposted.front() {
            let route = self.transport.route(socket(to), to as u32);
            let shape = (token as u16 as usize, Tail::default());
            let result =
                self.transport.post((route, token), shape, |mut it| it.put_all(&*content(token)));
            self.transport.unroute(route);
            match result {
                Ok(()) => _ = self.log.outstanding.insert(token),
                Err(PostError::Failed(fault)) => self.log.failed.push(fault),
                Err(_) => return,
            }
            self.log.unposted.pop_front();
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.log.unposted.is_empty() && self.log.outstanding.is_empty()
    }
}

impl Testbed {
    /// Host `n` has the port and the connid `n`. The links carry 10 Gb/s with an MTU of 1500.
    pub(super) fn new(hosts: u32, attr: &QpAttr, seed: u64) -> Self {
        let host = |connid| Host {
            transport: Transport::construct(connid, attr, TIMEOUT),
            is_polling: true,
            is_dead: false,
            log: Log::default(),
        };
        let net = Net {
            now: SECOND,
            delay: 10 * MICROSECOND,
            local_mtu: 1472,
            path_mtu: 1472,
            rate: 1250,
            queue: 500_000,
            random: fastrand::Rng::with_seed(seed),
            ..Net::default()
        };
        Self { net, hosts: (0..hosts).map(host).collect(), count: 0 }
    }

    /// Queues a packet of each length, which is at least 8.
    pub(super) fn send(&mut self, from: usize, to: usize, lens: impl IntoIterator<Item = usize>) {
        for len in lens {
            self.count += 1;
            let token = self.count << 24 | (to as u64) << 16 | len as u64;
            self.hosts[from].log.unposted.push_back((to, token));
        }
    }

    /// Lets each host act, and then goes to the next moment at which something happens.
    pub(super) fn step(&mut self, limit: Nanos) {
        let Self { net, hosts, .. } = self;
        while let Some((_, from, to, datagrams)) = net.read() {
            let Host { transport, is_polling, is_dead, log } = &mut hosts[to];
            let mut take = |from: Origin<'_>, packet: &[u8]| {
                is_polling.then(|| log.received(from, packet.into())).is_some()
            };
            if !*is_dead {
                transport.receive(net.now, (socket(from), &datagrams), &mut take);
            }
        }
        let mut next = limit;
        for (index, host) in hosts.iter_mut().enumerate().filter(|(_, host)| !host.is_dead) {
            net.sender = index;
            host.step(net);
            next = next.min(host.transport.due());
        }
        next = next.min(net.in_flight.peek().map_or(NEVER, |next| next.0.0));
        net.now = next.max(net.now + MICROSECOND);
    }

    pub(super) fn run_for(&mut self, time: Nanos) {
        let end = self.net.now + time;
        while self.net.now < end {
            self.step(end);
        }
    }

    /// Runs until `is_done`, and returns the virtual time that this took.
    #[track_caller]
    pub(super) fn run_until(&mut self, is_done: impl Fn(&Self) -> bool) -> Nanos {
        let (start, mut last) = (self.net.now, self.net.now);
        while !is_done(self) {
            last = self.net.now;
            assert!(last < start + 3 * TIMEOUT, "it hangs");
            self.step(last + SECOND);
        }
        self.net.now = last + 1;
        last - start
    }

    /// Runs until all that was sent has arrived and completed.
    #[track_caller]
    pub(super) fn finish(&mut self) -> Nanos {
        let time = self.run_until(|testbed| testbed.hosts.iter().all(Host::is_idle));
        self.step(self.net.now);
        let sum = |count: fn(&Log) -> usize| self.hosts.iter().map(|it| count(&it.log)).sum();
        let counts: [usize; 2] = [sum(|log| log.received.len()), sum(|log| log.delivered.len())];
        assert_eq!(counts, [self.count as usize; 2]);
        assert!(self.hosts.iter().all(|host| host.transport.common.held == 0));
        time
    }
}
