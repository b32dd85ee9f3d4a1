//! A bare queue pair that plays the peer of one endpoint with hand-made packets.

use efa_device::{AnyQp, Origin, Outgoing, Qp, QpAttr, Reader, Route, Sink};
use efa_rdm::wire::{Body, Header, Rtm, Sender, Transfer};
use efa_rdm::{Addr, Fault, Msg};

use crate::rig::{Rig, decode, encode, to};

/// A packet's header and payload.
pub type Packet = (Header, Vec<u8>);

pub struct MockPeer {
    /// The rig, whose only endpoint is the one under test.
    pub rig: Rig,
    qp: AnyQp,
    route: Route,
}

impl MockPeer {
    pub fn open() -> Self {
        Self::open_on(Rig::open(1))
    }

    pub fn open_on(rig: Rig) -> Self {
        let mut qp = rig.net.device().qp_open(&QpAttr::default()).unwrap();
        let route = qp.route_alloc(&rig.eps[0].addr()).unwrap();
        rig.eps[0].av().insert(qp.addr()).unwrap();
        Self { rig, qp, route }
    }

    /// A message from the endpoint to the mock peer.
    pub fn msg() -> Msg {
        to(1)
    }

    pub fn addr(&self) -> Addr {
        self.qp.addr()
    }

    pub fn packet(&self, body: Body, payload: &[u8]) -> Vec<u8> {
        let sender = Sender { raw_addr: None, connid: Some(self.addr().connid) };
        [&encode(&Header { body, sender }), payload].concat()
    }

    /// Sends a packet, and returns what the endpoint sends until it falls silent.
    pub fn exchange(&mut self, body: Body, payload: &[u8]) -> Vec<Packet> {
        self.exchange_bytes(&self.packet(body, payload))
    }

    pub fn exchange_bytes(&mut self, bytes: &[u8]) -> Vec<Packet> {
        let packet = Outgoing::new(bytes.len());
        self.qp.send(&self.route, packet, |mut packet| packet.put_all(bytes)).unwrap();
        self.qp.flush();
        self.listen()
    }

    /// Exchanges handshakes, so that later answers are only those that a test is about.
    pub fn after_handshake() -> Self {
        let mut mock = Self::open();
        assert_eq!(mock.exchange(Body::Handshake(Default::default()), &[]).len(), 1);
        mock
    }

    pub fn listen(&mut self) -> Vec<Packet> {
        let mut inbox = Inbox(Vec::new());
        self.rig.steps(1);
        self.rig.run_until(|rig| {
            self.qp.poll(&mut inbox);
            rig.net.is_quiet()
        });
        inbox.0
    }

    pub fn bad_packets(&self) -> u64 {
        self.rig.eps[0].usage().bad_packets
    }
}

pub fn rtm(msg_id: u32, transfer: Transfer) -> Body {
    Body::Rtm(Rtm { msg_id, tag: None, cq_data: None, transfer })
}

pub fn eager(msg_id: u32) -> Body {
    rtm(msg_id, Transfer::Eager { receipt: None })
}

pub fn medium(msg_id: u32, msg_length: u64, seg_offset: u64) -> Body {
    rtm(msg_id, Transfer::Medium { msg_length, seg_offset, receipt: None })
}

pub fn long(msg_id: u32, msg_length: u64, send_id: u32) -> Body {
    let (credit_request, receipt, after_read_nack) = (1, false, false);
    rtm(
        msg_id,
        Transfer::LongCts {
            msg_length,
            send_id,
            credit_request,
            receipt,
            after_read_nack,
            source: None,
        },
    )
}

pub fn cts(send_id: u32, recv_id: u32, recv_length: u64) -> Body {
    Body::Cts(efa_rdm::wire::Cts { send_id, recv_id, recv_length, for_read: false })
}

pub fn data(recv_id: u32, seg_offset: u64, seg_length: u64) -> Body {
    Body::CtsData(efa_rdm::wire::CtsData { recv_id, seg_length, seg_offset })
}

/// The body of the only packet.
#[track_caller]
pub fn only(packets: &[Packet]) -> Body {
    assert_eq!(packets.len(), 1, "{packets:?}");
    packets[0].0.body
}

/// The `send_id` in a request that has one.
pub fn send_id(body: Body) -> Option<u32> {
    match body {
        Body::Rtm(Rtm { transfer: Transfer::LongCts { send_id, .. }, .. }) => Some(send_id),
        Body::Rtm(Rtm {
            transfer: Transfer::Eager { receipt } | Transfer::Medium { receipt, .. },
            ..
        }) => receipt,
        _ => None,
    }
}

struct Inbox(Vec<Packet>);

impl Sink for Inbox {
    fn received(&mut self, _: Origin<'_>, packet: Reader<'_>) {
        self.0.push(decode(&packet.to_vec()));
    }

    fn completed(&mut self, _: u64, result: Result<(), Fault>, _: Reader<'_>) {
        assert_eq!(result, Ok(()));
    }

    fn written(&mut self, _: Origin<'_>, _: usize, _: u32) {
        panic!("the endpoint used RDMA");
    }

    fn gone(&mut self, _: &Addr) {}
}
