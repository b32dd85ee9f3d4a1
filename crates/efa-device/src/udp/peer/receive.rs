//! Handling datagrams from a peer. Each RNR NAK starts a new *epoch* of the stream. The *backlog*
//! holds events until the application polls.

use super::{Common, Peer, PeerState, ProbeTimer};
use crate::udp::backlog::Event;
use crate::udp::header::{Ack, Flags};
use crate::udp::recv_stream::Rejection;
use crate::udp::run::Run;
use crate::udp::{MICROSECOND, Nanos};
use crate::{Fault, Origin};

/// The backoff after the first RNR NAK. It doubles, up to a tenth of a second.
const RNR_WAIT: Nanos = 100 * MICROSECOND;
const RNR_DOUBLINGS: u32 = 10;

impl Peer {
    /// Handles one run. Each packet is offered to `take`, and waits in the backlog if that
    /// returns `false`.
    pub(in crate::udp) fn receive(
        &mut self,
        now: Nanos,
        run @ Run { header, .. }: &Run<'_>,
        common: &mut Common,
        take: &mut impl FnMut(Origin<'_>, &[u8]) -> bool,
    ) {
        if self.state == PeerState::Open {
            (self.last_heard, self.icmp_errors, self.is_unresponsive) = (Some(now), 0, false);
            header.ack.inspect(|ack| self.on_ack(now, ack, common));
        }
        if header.flags.contains(Flags::CLOSE) {
            // `LAST` comes from a peer that has marked us dead, and may itself still be open.
            let is_last = header.flags.contains(Flags::LAST);
            self.has_closed |= !is_last;
            self.mark_dead(if is_last { Fault::RESET } else { Fault::NO_QP }, common);
        }
        if self.state != PeerState::Open {
            if !header.flags.contains(Flags::LAST) {
                self.acks.ack_now();
            }
        } else if header.flags.contains(Flags::PING) {
            self.acks.record(now, run, &self.rx);
        } else if run.len > 0 {
            common.used_at = now;
            match self.on_data(run, common, take) {
                Ok(()) => self.acks.record(now, run, &self.rx),
                Err(Rejection::Dropped | Rejection::Rnr) => self.acks.ack_now(),
                Err(Rejection::Malformed) => {
                    self.mark_dead(Fault::BAD_RESPONSE, common);
                    self.acks.ack_now();
                }
            }
        }
    }

    fn on_data(
        &mut self,
        run @ Run { header, .. }: &Run<'_>,
        Common { backlog, buffers, held, attr, is_paused, .. }: &mut Common,
        take: &mut impl FnMut(Origin<'_>, &[u8]) -> bool,
    ) -> Result<(), Rejection> {
        if header.flags.contains(Flags::SKIP) {
            self.rx.skip_to((header.epoch, header.offset));
        }
        let mut deliver = |packet: &[u8]| {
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
        };
        run.segments().try_for_each(|(offset, bytes)| {
            self.rx.accept((header.epoch, offset), bytes, held, &mut deliver)
        })
    }

    fn on_ack(&mut self, now: Nanos, ack: &Ack, common: &mut Common) {
        let is_rnr = ack.epoch == self.epoch.wrapping_add(1);
        let is_possible =
            ack.offset <= self.recovery.next && ack.serial <= self.recovery.last_serial;
        if !is_possible || (ack.epoch != self.epoch && !is_rnr) {
            return;
        }
        while let Some(packet) = self.tx.pop_before(ack.offset) {
            common.backlog.push(Event::Delivered(packet.token));
            common.buffers.recycle(packet.head);
            (self.rnr_count, self.pto.silence) = (0, 0);
        }
        if is_rnr {
            self.on_rnr(now, common);
        }
        if self.recovery.on_ack(now, ack) || is_rnr {
            // A path may carry pings but no data, and that must time out too.
            let is_waiting = self.tx.count() > 0 && self.resume_at.is_none();
            let silence = if is_waiting { self.pto.silence } else { 0 };
            self.pto = ProbeTimer { silence, ..ProbeTimer::default() };
            self.arm_probe_timer(now, common);
        }
    }

    /// Handles an RNR NAK: the peer has dropped every packet that is not yet acknowledged.
    fn on_rnr(&mut self, now: Nanos, common: &mut Common) {
        self.epoch = self.epoch.wrapping_add(1);
        self.recovery.rewind(self.tx.span.start);
        let retries = common.attr.rnr_retry;
        if retries >= 7 || self.rnr_count < retries.into() {
            self.resume_at = Some(now + (RNR_WAIT << self.rnr_count.min(RNR_DOUBLINGS)));
            self.rnr_count = self.rnr_count.saturating_add(1);
        } else {
            self.rnr_count = 0;
            self.fail_all(Fault::RNR, common);
        }
    }
}
