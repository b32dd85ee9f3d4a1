//! All that a queue pair has lent to the adapter, and that completions give back.

use super::event::Event;
use super::ibv::{Opcode, Polling};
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
    /// [`settle`](Self::settle) for a success whose sender, if it has one, has been seen before.
    /// With `None` nothing has changed.
    #[inline(always)]
    pub fn settle_usual<S: Sink>(&mut self, wc: &Polling<'_>, sink: &mut S) -> Option<()> {
        match wc.opcode()? {
            Opcode::Request => self.finish(wc.id() as u32, Ok(()), sink),
            Opcode::Receive => {
                let immediate = if S::TAKES_IMMEDIATES { wc.packet_immediate() } else { None };
                let (len, qpn, number) = (wc.byte_len(), wc.src_qp() as u16, wc.slid() as u16);
                let from = self.senders.known(number, qpn)?;
                match (self.rx.take(wc.id() as u32, len), immediate) {
                    (Some(packet), None) => sink.received(from, packet),
                    (Some(packet), Some(data)) => sink.received_immediate(from, packet, data),
                    (None, _) => {}
                }
            }
            Opcode::Written => {
                let (len, immediate, has_receive) =
                    (wc.byte_len(), wc.immediate(), !wc.is_unsolicited());
                let from = self.senders.known(wc.slid() as u16, wc.src_qp() as u16)?;
                if has_receive {
                    self.rx.take(wc.id() as u32, 0);
                }
                sink.written(from, len as usize, immediate);
            }
        }
        Some(())
    }

    /// Takes back what `event` frees, and tells `sink`. It calls nothing in rdma-core.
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
        let Some((route, slot)) = self.tx.slot_release(slot) else { return };
        self.routes.let_go(route);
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
