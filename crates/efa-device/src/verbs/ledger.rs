//! All that a queue pair has lent to the adapter, and that completions give back.

use super::event::Event;
use super::recv_queue::RecvQueue;
use super::routes::Routes;
use super::send_queue::SendQueue;
use super::senders::Senders;
use crate::{Fault, Sink};

#[derive(Debug)]
pub struct Ledger {
    pub tx: SendQueue,
    pub rx: RecvQueue,
    pub routes: Routes,
    pub senders: Senders,
}

impl Ledger {
    /// Takes back what `event` frees, and tells `sink`. It calls nothing in rdma-core.
    #[inline(always)]
    pub fn settle(&mut self, event: Event, sink: &mut impl Sink) {
        match event {
            Event::Finished { slot } => self.finish(slot, Ok(()), sink),
            Event::Failed { slot, fault } => self.fail(slot, fault, sink),
            Event::Received { buffer, len, immediate, from, qpn } => {
                if let Some(packet) = self.rx.take(buffer, len) {
                    let from = self.senders.origin(from, qpn);
                    match immediate {
                        None => sink.received(from, packet),
                        Some(immediate) => sink.received_immediate(from, packet, immediate),
                    }
                }
            }
            Event::Written { buffer, len, immediate, from, qpn } => {
                buffer.and_then(|buffer| self.rx.take(buffer, 0));
                sink.written(self.senders.origin(from, qpn), len as usize, immediate);
            }
            Event::Spoilt { buffer, fault } => self.discard(buffer, fault),
        }
    }

    #[inline(always)]
    fn finish(&mut self, slot: u32, result: Result<(), Fault>, sink: &mut impl Sink) {
        let Some(slot) = self.tx.slot_release(slot) else { return };
        self.routes.let_go(slot.route);
        let unsent = if result == Err(Fault::RNR) { slot.len } else { 0 };
        sink.completed(slot.token, result, slot.buffer.reader(unsent));
    }

    #[cold]
    #[inline(never)]
    fn fail(&mut self, slot: u32, fault: Fault, sink: &mut impl Sink) {
        self.finish(slot, Err(fault), sink);
    }

    #[cold]
    #[inline(never)]
    fn discard(&mut self, buffer: Option<u32>, fault: Fault) {
        tracing::warn!("a receive failed: {fault}");
        // A queue pair that flushes its receives would flush this one again, for ever.
        if let Some(buffer) = buffer.filter(|_| fault != Fault::FLUSHED) {
            self.rx.take(buffer, 0);
        }
    }
}
