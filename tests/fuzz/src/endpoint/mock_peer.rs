//! A bare queue pair that plays a peer.

use efa_device::internal::Choices;
use efa_device::sim::SimNet;
use efa_device::{AnyQp, Origin, Outgoing, Qp, QpAttr, Reader, Route, Sink};
use efa_rdm::wire::{Header, Sender};
use efa_rdm::{Access, Addr, Buf, Domain, Fault, RmaIov, Window};

use super::forger::Forger;
use super::owner::GUARD;
use super::{PACKET_SIZE, WINDOW_SIZE};
use crate::packet::{encode, parse};

pub(super) struct MockPeer {
    qp: AnyQp,
    route: Route,
    forger: Forger,
    /// What the endpoint may fetch from it, or read and write.
    window: Window,
    domain: Domain,
}

impl MockPeer {
    pub(super) fn new(domain: Domain, victim: &Addr) -> Self {
        let mut qp = domain.device().qp_open(&QpAttr::default()).unwrap();
        let route = qp.route_alloc(victim).unwrap();
        let (buf, access) =
            (Buf::new(&domain, WINDOW_SIZE), Access::REMOTE_READ | Access::REMOTE_WRITE);
        let window = Window::open(&domain, buf.unwrap(), access).unwrap();
        Self { qp, route, forger: Forger::new(window.iov()), window, domain }
    }

    pub(super) fn addr(&self) -> Addr {
        self.qp.addr()
    }

    pub(super) fn memory(&self, len: usize) -> RmaIov {
        self.window.iov().slice(0..len).unwrap()
    }

    /// Sends a packet that is right, or nearly.
    pub(super) fn speak(&mut self, windows: &[RmaIov], choices: &mut Choices<'_>) {
        let (body, payload_len) = self.forger.next(windows, choices);
        let addr = Addr { connid: choices.near_word(self.addr().connid), ..self.addr() };
        let sender = match choices.up_to(7) {
            6 => Sender { raw_addr: Some(addr), connid: None },
            7 => Sender::default(),
            _ => Sender { raw_addr: None, connid: Some(addr.connid) },
        };
        let mut packet = encode(&Header { body, sender });
        let len = packet.len() + (choices.near(payload_len) as usize).min(PACKET_SIZE);
        packet.resize(len.min(PACKET_SIZE), choices.any());
        if choices.any::<u8>() >= 248 {
            let at = choices.up_to(packet.len() - 1);
            packet[at] = choices.any();
        }
        self.send(&packet);
    }

    /// Does what no packet of the protocol does.
    pub(super) fn misbehave(&mut self, net: &SimNet, victim: &Addr, choices: &mut Choices<'_>) {
        match choices.up_to(7) {
            0..4 => self.send(choices.bytes(100)),
            4 => net.refuse_registrations(choices.any()),
            5 => self.qp.pause_receiving(choices.any()),
            how => {
                if how == 6 {
                    net.kill(&self.addr());
                }
                net.refuse_registrations(false);
                *self = Self::new(self.domain.clone(), victim);
            }
        }
    }

    fn send(&mut self, bytes: &[u8]) {
        let shape = Outgoing::new(bytes.len());
        _ = self.qp.send(&self.route, shape, |mut packet| packet.put_all(bytes));
        self.qp.flush();
    }

    pub(super) fn listen(&mut self) {
        self.qp.poll(&mut self.forger);
    }
}

impl Sink for Forger {
    fn received(&mut self, _: Origin<'_>, packet: Reader<'_>) {
        let packet = packet.to_vec();
        let (header, len) = parse(&packet).expect("the endpoint sent a malformed packet");
        let is_guard = |end: &[u8]| GUARD.starts_with(end) || GUARD.ends_with(end);
        let ends = [packet[len..].first_chunk::<6>(), packet[len..].last_chunk()];
        assert!(!ends.into_iter().flatten().any(|end| is_guard(end)), "a guard was sent");
        self.hear(header.body, (packet.len() - len) as u64);
    }

    fn completed(&mut self, _: u64, _: Result<(), Fault>, _: Reader<'_>) {}

    fn written(&mut self, _: Origin<'_>, _: usize, _: u32) {}

    fn gone(&mut self, _: &Addr) {}
}
