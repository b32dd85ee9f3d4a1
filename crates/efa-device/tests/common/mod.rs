//! What the tests of single backends share.

use efa_device::{Addr, AnyQp, Fault, Origin, Outgoing, PostError, Qp, Reader, Route, Sink};

/// One call of a [`Sink`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Event {
    Received(Vec<u8>),
    Completed(u64, Result<(), Fault>),
    Written(u32),
    Gone(Addr),
}

struct Events(Vec<Event>);

impl Sink for Events {
    fn received(&mut self, _: Origin<'_>, packet: Reader<'_>) {
        self.0.push(Event::Received(packet.to_vec()));
    }

    fn completed(&mut self, token: u64, result: Result<(), Fault>, _: Reader<'_>) {
        self.0.push(Event::Completed(token, result));
    }

    fn written(&mut self, _: Origin<'_>, _: usize, immediate: u32) {
        self.0.push(Event::Written(immediate));
    }

    fn gone(&mut self, peer: &Addr) {
        self.0.push(Event::Gone(*peer));
    }
}

/// Polls once.
pub fn poll(qp: &mut AnyQp) -> Vec<Event> {
    let mut events = Events(Vec::new());
    qp.poll(&mut events);
    events.0
}

/// Posts a packet whose token is its first byte.
pub fn send(qp: &mut AnyQp, route: &Route, packet: &[u8]) -> Result<(), PostError> {
    let shape = Outgoing::new(packet.len()).token(packet[0].into());
    qp.send(route, shape, |mut bytes| bytes.put_all(packet))
}
