//! A datagram from a peer.

use super::{Common, Life, Peer, Vigil};
use crate::udp::backlog::Event;
use crate::udp::header::{Ack, Flags, Header};
use crate::udp::inbox::Rejection;
use crate::udp::{MICROSECOND, Nanos};
use crate::{Fault, Origin};

/// The first wait after a refusal. It doubles, up to a tenth of a second.
const RNR_WAIT: Nanos = 100 * MICROSECOND;
const RNR_DOUBLINGS: u32 = 10;

impl Peer {
    /// `take` may have a packet at once. One that it declines waits in the backlog.
    pub(in crate::udp) fn receive(
        &mut self,
        now: Nanos,
        (header, bytes): (&Header, &[u8]),
        common: &mut Common,
        take: &mut impl FnMut(Origin<'_>, &[u8]) -> bool,
    ) {
        if self.life == Life::Open {
            (self.heard_at, self.bounces, self.is_unresponsive) = (Some(now), 0, false);
            header.ack.inspect(|ack| self.on_ack(now, ack, common));
        }
        if header.flags.contains(Flags::CLOSE) {
            // The last word comes from a peer that has given us up, and may itself be open.
            let is_last = header.flags.contains(Flags::LAST);
            self.has_closed |= !is_last;
            self.bury(if is_last { Fault::RESET } else { Fault::NO_QP }, common);
        }
        if self.life != Life::Open {
            if !header.flags.contains(Flags::LAST) {
                self.receipts.hurry();
            }
        } else if header.flags.contains(Flags::PING) {
            self.receipts.note(now, header, 0);
        } else if !bytes.is_empty() {
            common.used_at = now;
            match self.on_data(header, bytes, common, take) {
                Ok(()) => self.receipts.note(now, header, bytes.len()),
                Err(Rejection::Dropped | Rejection::PostFailed) => self.receipts.hurry(),
                Err(Rejection::Malformed) => {
                    self.bury(Fault::BAD_RESPONSE, common);
                    self.receipts.hurry();
                }
            }
        }
    }

    fn on_data(
        &mut self,
        header: &Header,
        bytes: &[u8],
        Common { backlog, buffers, held, attr, is_paused, .. }: &mut Common,
        take: &mut impl FnMut(Origin<'_>, &[u8]) -> bool,
    ) -> Result<(), Rejection> {
        if header.flags.contains(Flags::SKIP) {
            self.inbox.skip_to((header.epoch, header.offset));
        }
        self.inbox.accept((header.epoch, header.offset), bytes, held, |packet| {
            if *is_paused {
                return false;
            }
            if backlog.packets == 0 && take(Origin::named(&self.addr, &mut self.peer_hint), packet)
            {
                return true;
            }
            let has_room = backlog.has_room(attr.rx_depth);
            if has_room {
                backlog.push(Event::Received(self.index, buffers.copy(packet)));
            }
            has_room
        })
    }

    fn on_ack(&mut self, now: Nanos, ack: &Ack, common: &mut Common) {
        let is_refusal = ack.epoch == self.epoch.wrapping_add(1);
        let is_possible = ack.offset <= self.flight.next && ack.serial <= self.flight.last_serial;
        if !is_possible || (ack.epoch != self.epoch && !is_refusal) {
            return;
        }
        while let Some(packet) = self.outbox.pop_before(ack.offset) {
            common.backlog.push(Event::Delivered(packet.token));
            common.buffers.give(packet.head);
            (self.refusals, self.vigil.silence) = (0, 0);
        }
        if is_refusal {
            self.on_refusal(now, common);
        }
        if self.flight.on_ack(now, ack) || is_refusal {
            // A path may let pings through and no data, which must not go on for ever.
            let is_waiting = self.outbox.count() > 0 && self.resume_at.is_none();
            let silence = if is_waiting { self.vigil.silence } else { 0 };
            self.vigil = Vigil { silence, ..Vigil::default() };
            self.watch(now, common);
        }
    }

    /// None of the packets that are left was delivered, and none will be unless it is sent again.
    fn on_refusal(&mut self, now: Nanos, common: &mut Common) {
        self.epoch = self.epoch.wrapping_add(1);
        self.flight.rewind(self.outbox.span.start);
        let retries = common.attr.rnr_retry;
        if retries >= 7 || self.refusals < retries.into() {
            self.resume_at = Some(now + (RNR_WAIT << self.refusals.min(RNR_DOUBLINGS)));
            self.refusals = self.refusals.saturating_add(1);
        } else {
            self.refusals = 0;
            self.fail_all(Fault::RNR, common);
        }
    }
}
