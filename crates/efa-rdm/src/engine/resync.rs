//! Brings a pair back after a lost packet.
//!
//! Nobody knows whether such a packet arrived. So each end that is affected fails the operations
//! that it began, and starts a new epoch. Once the device has finished all its requests to the
//! peer, it says so in a resync packet, which therefore arrives after all of them. The peer delivers
//! the whole messages of the old epoch, drops the rest, and acknowledges with a resync packet of its
//! own. New operations wait for that, so no answer to an old one can meet them.
//!
//! A resync packet is a HANDSHAKE, so it may go to any peer. The C provider takes no notice, and is
//! back as soon as the device delivers one.

use efa_core::{Error, Fault};
use efa_device::PostError;
use efa_device::internal::Port;

use super::Engine;
use super::failure::fault_of;
use crate::peer::{Control, Initiator, PeerId, Resync, ResyncStep, State};
use crate::request::{Owner, Request};
use crate::rxe::Rxe;
use crate::txe::Txe;
use crate::wire::{Body, Features, Handshake, ResyncHeader};

impl Engine {
    /// A request has failed for a reason that leaves open what has reached the peer.
    #[cold]
    pub(super) fn on_path_fault(&mut self, id: PeerId, error: Error) {
        if fault_of(&error) == Fault::NO_QP {
            return self.mark_gone(id, error, false);
        }
        // A send that a live peer may be reading keeps its buffer until that peer has stopped.
        self.end_our_epoch(id, |txe| !txe.is_exposed(), &error);
    }

    /// A probe or a resync packet has failed, so nothing that waits for the peer can go on waiting.
    #[cold]
    pub(super) fn give_up(&mut self, id: PeerId, error: Error) {
        if fault_of(&error) == Fault::NO_QP {
            return self.mark_gone(id, error, true);
        } else if self.peers[id].state.end().is_some() {
            return;
        }
        self.end_our_epoch(id, |_| true, &error);

        let controls = self.peers[id].control.iter();
        let owes_answers =
            controls.map(|it| self.initiator_of(it)).any(|it| it == Some(Initiator::Remote))
                || self.txes.iter().any(|(_, txe)| txe.peer == id && txe.is_response());
        let is_unfinished = |rxe: &Rxe| rxe.peer == id && rxe.awaits_peer();
        self.peers[id].epochs.has_lost_theirs |=
            owes_answers || self.rxes.iter().any(|(_, rxe)| is_unfinished(rxe));
        self.fail_rxes(id, &error);
        self.fail_txes(id, |_| true, &error);
        self.drop_controls(id, |_| true, &error);
        self.fail_directed_receives(id, &error);
        if let Some(resync) = self.peers[id].state.resync() {
            (resync.step, resync.deliveries, resync.error) = (ResyncStep::Idle, 0, error);
        }
        if self.is_unsettled(id) {
            self.keep_watching(id);
        }
    }

    /// Makes the peer unresponsive, unless it has failed for good, and has a resync packet sent.
    fn resync_start(&mut self, id: PeerId, error: &Error) -> Option<&mut Resync> {
        if self.peers[id].state.is_open() {
            tracing::info!("{error}");
            let (error, step) = (error.clone(), ResyncStep::Due);
            let resync = Resync {
                error,
                step,
                awaits_ack: false,
                drops_answers: false,
                deliveries: 0,
                is_retried: false,
            };
            self.peers.set_state(id, State::Unresponsive(Box::new(resync)));
        }
        let resync = self.peers.wake(id).state.resync()?;
        resync.step = ResyncStep::Due;
        Some(resync)
    }

    /// Fails the caller's operations that are among `is_void`. Nothing is sent while an epoch awaits
    /// its acknowledgement, so such an epoch need not end.
    fn end_our_epoch(&mut self, id: PeerId, is_void: impl Fn(&Txe) -> bool, error: &Error) {
        if self.peers[id].state.resync().is_some_and(|resync| resync.awaits_ack) {
            return;
        }
        let Some(resync) = self.resync_start(id, error) else { return };
        resync.awaits_ack = true;
        let epochs = &mut self.peers[id].epochs;
        epochs.ours = epochs.ours.wrapping_add(1);
        self.fail_txes(id, |txe| !txe.is_response() && is_void(txe), error);
    }

    /// The peer's sends that are whole here may have completed there, so they are delivered, even
    /// those behind one that never came. All others have failed there.
    fn end_their_epoch(&mut self, id: PeerId, header: &ResyncHeader, error: &Error) {
        let epochs = &mut self.peers[id].epochs;
        (epochs.theirs, epochs.has_lost_theirs) = (header.epoch, false);
        self.resync_start(id, error).into_iter().for_each(|resync| resync.drops_answers = true);
        self.skip_missing(id, header.next_msg_id);
        self.withdraw(|_, rxe| rxe.peer == id && rxe.awaits_peer());
        self.fail_rxes(id, error);
        self.fail_txes(id, Txe::is_response, error);
        self.begun.retain(|(peer, _), _| *peer != id);
        self.rxes
            .values_mut()
            .filter(|rxe| rxe.peer == id)
            .for_each(|rxe| rxe.wants_receipt = false);
    }

    pub(super) fn on_resync(&mut self, id: PeerId, header: &ResyncHeader) {
        let is_overloaded = Fault(header.prov_errno) == Fault::OVERLOADED;
        let error = self.peer_error(
            id,
            if is_overloaded { Fault::OVERLOADED } else { Fault::DISOWNED },
            None,
        );
        if header.prov_errno != 0 {
            return self.mark_gone(id, error, true);
        } else if self.peers[id].state.end().is_some() {
            return;
        }
        if header.epoch.wrapping_sub(self.peers[id].epochs.theirs) as i32 > 0 {
            self.end_their_epoch(id, header, &error);
        }
        if header.seen != self.peers[id].epochs.ours {
            return;
        }
        if let Some(resync) = self.peers[id].state.resync()
            && std::mem::take(&mut resync.awaits_ack)
        {
            let error = resync.error.clone();
            self.fail_txes(id, Txe::is_exposed, &error);
            self.peers[id].untold.retain(|news| news.initiator == Initiator::Remote);
        }
        if header.has_lost {
            self.end_our_epoch(id, |txe| !txe.is_untouched() && !txe.is_exposed(), &error);
        }
    }

    /// Tries an unresponsive peer again, unless that is under way.
    pub(super) fn resync_again(&mut self, id: PeerId) {
        let Some(resync) = self.peers[id].state.resync() else { return };
        resync.is_retried = true;
        if resync.step == ResyncStep::Idle {
            resync.step = ResyncStep::Due;
            self.peers.wake(id);
        }
    }

    /// The turn of an unresponsive peer. `false` while the device still has other requests to it.
    #[cold]
    pub(super) fn post_resync(&mut self, port: &mut Port, id: PeerId) -> Result<bool, PostError> {
        let is_due = |resync: &&mut Resync| resync.step == ResyncStep::Due;
        let is_posted = |request: &Request| request.peer == id && request.refused.is_empty();
        let Some(resync) = self.peers[id].state.resync().filter(is_due) else { return Ok(true) };
        if self.requests.iter().any(|(_, request)| is_posted(request)) {
            return Ok(false);
        }
        let (error, drops_ours) = (resync.error.clone(), resync.awaits_ack);
        let drops_theirs = std::mem::take(&mut resync.drops_answers);
        let mut handshake = self.handshake();
        if self.peers[id].has(Features::RESYNC) {
            for (is_void, initiator) in
                [(drops_ours, Initiator::Local), (drops_theirs, Initiator::Remote)]
            {
                if is_void {
                    self.drop_controls_of(id, initiator, &error);
                }
            }
            let peer = &self.peers[id];
            let resync = Some(ResyncHeader {
                epoch: peer.epochs.ours,
                next_msg_id: peer.next_send_id,
                seen: peer.epochs.theirs,
                has_lost: peer.epochs.has_lost_theirs,
                prov_errno: 0,
            });
            handshake = Handshake { resync, ..handshake };
        }
        self.post_header(port, id, Body::Handshake(handshake), Owner::Resync)?;
        let peer = &mut self.peers[id];
        peer.state.resync().into_iter().for_each(|resync| resync.step = ResyncStep::Posted);
        if peer.path.as_ref().is_some_and(|path| path.caps.finished_once_posted) {
            self.on_resync_delivered(id);
        }
        Ok(true)
    }

    fn drop_controls_of(&mut self, id: PeerId, initiator: Initiator, error: &Error) {
        let is_theirs = |owner| self.initiator_of_request(owner) == Some(initiator);
        let requests = self.requests.iter().filter(|(_, it)| it.peer == id && is_theirs(it.owner));
        let parked: rustc_hash::FxHashSet<_> =
            requests.map(|(request, _)| request.to_wire()).collect();
        self.drop_controls(id, |control| matches!(control, Control::Resend(request) if parked.contains(&request.to_wire())), error);
        // Last, since failing a request may queue a notice.
        self.drop_controls(id, |control| control.initiator() == Some(initiator), error);
        if initiator == Initiator::Remote {
            self.peers[id].untold.retain(|news| news.initiator != initiator);
        }
    }

    fn initiator_of(&self, control: &Control) -> Option<Initiator> {
        match control {
            Control::Resend(request) => {
                self.initiator_of_request(self.requests.get(*request)?.owner)
            }
            other => other.initiator(),
        }
    }

    pub(super) fn initiator_of_request(&self, owner: Owner) -> Option<Initiator> {
        match owner {
            Owner::Txe(txe) if self.txes.get(txe)?.is_response() => Some(Initiator::Remote),
            Owner::Whole(..) | Owner::Txe(_) | Owner::Abort | Owner::Question => {
                Some(Initiator::Local)
            }
            Owner::Rxe(_) | Owner::Read(_) | Owner::Answer => Some(Initiator::Remote),
            Owner::Probe | Owner::Handshake | Owner::Resync => None,
        }
    }

    /// The peer has had no receive posted, so it is there.
    pub(super) fn on_resync_refused(&mut self, id: PeerId) {
        let peer = self.peers.wake(id);
        peer.backoff.note_refusal();
        peer.state.resync().into_iter().for_each(|resync| resync.step = ResyncStep::Due);
    }

    pub(super) fn on_resync_delivered(&mut self, id: PeerId) {
        if let Some(resync) =
            self.peers[id].state.resync().filter(|it| it.step == ResyncStep::Posted)
        {
            (resync.step, resync.deliveries) =
                (ResyncStep::Delivered, resync.deliveries.saturating_add(1));
            self.keep_watching(id);
            self.try_reconnect(id);
        }
    }

    /// A probe interval has passed with no acknowledgement. Repeating the packet shows whether the
    /// peer is still there.
    pub(super) fn repeat_resync(&mut self, id: PeerId) {
        let is_nameless = self.peers[id].features().is_none();
        let Some(resync) = self.peers.wake(id).state.resync() else { return };
        let waited = self.settings.probe_interval.saturating_mul(resync.deliveries);
        if is_nameless && waited > self.settings.peer_timeout {
            // The C provider does not repeat a handshake that was lost.
            let why = "the peer takes packets again, but sends no handshake: is it polling?";
            self.give_up(id, self.peer_error(id, Fault::UNRESPONSIVE, Some(why)));
        } else if resync.step == ResyncStep::Delivered {
            resync.step = ResyncStep::Due;
        }
    }

    /// Lets packets go to an unresponsive peer again, if it knows all that it can be told.
    pub(super) fn try_reconnect(&mut self, id: PeerId) {
        let peer = &mut self.peers[id];
        let can_ack = peer.has(Features::RESYNC);
        let is_over =
            |it: &mut Resync| it.step == ResyncStep::Delivered && !(it.awaits_ack && can_ack);
        if !peer.state.resync().is_some_and(is_over) {
            return;
        }
        // These may have been among the lost packets.
        peer.control.extend((peer.throttled != 0).then_some(Control::Throttle(peer.throttled)));
        peer.numbering.is_query_out = false;
        self.peers.set_state(id, State::Connected);
        self.repeat_notices(id);
        std::mem::take(&mut self.peers[id].untold).into_iter().for_each(|news| self.tell(id, news));
    }
}
