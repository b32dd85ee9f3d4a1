//! What an endpoint does only as a rail of a group: it stops counting the writes of requests that
//! were given up, and keeps nothing of the groups that were removed.
//!
//! An immediate does not say when its write was started. So after one is given up, a peer's writes
//! with it are dropped until that peer says that its older ones are over.

use efa_core::{Addr, Error, FiAddr};
use efa_device::Gid;
use efa_device::internal::Port;
use rustc_hash::FxHashMap;

use super::Engine;
use crate::notice::{Notice, NoticeKind};
use crate::peer::{Control, PeerId, State};
use crate::request::Owner;
use crate::wire::{Features, Rtw, WriteTransfer};

const MIN_SWEEP: usize = 64;

#[derive(Debug, Default)]
pub(super) struct Rail {
    /// By address, since a group may be removed before all of its rails have been heard from.
    terms: FxHashMap<(Gid, u16, u32), Terms>,
    /// At this many `terms`, those of peers that have been forgotten are dropped.
    sweep_at: usize,
    /// That of the last `Removed` or `Inserted` that was sent.
    serial: u64,
}

/// How things stand with one peer.
#[derive(Debug, Default)]
struct Terms {
    addr: Addr,
    /// The serial of each `GivenUp` that it has not answered, by immediate.
    given_up: FxHashMap<Option<u64>, u64>,
    is_removed: bool,
    has_removed_us: bool,
    /// The serial of the notice that said so.
    heard: u64,
    /// A notice took too long to reach it, and it has sent none since.
    is_late: bool,
}

impl Engine {
    pub(crate) fn become_rail(&mut self) {
        self.features |= Features::NOTICE;
        self.rail.get_or_insert_default();
        self.completions.set_forwarded();
    }

    /// Stops counting the writes with `immediate` of every peer that may have started one.
    pub(crate) fn give_up_immediate(&mut self, port: &mut Port, immediate: u64, serial: u64) {
        for id in self.peers.ids() {
            // A group greets those whom it inserts, so one that has sent nothing has no write.
            if !matches!(self.peers[id].state, State::Unknown) && !self.is_removed(id) {
                self.give_up_on(id, Some(immediate), serial);
            }
        }
        self.transmit(port);
    }

    fn give_up_on(&mut self, id: PeerId, immediate: Option<u64>, serial: u64) {
        if self.takes_notices(id)
            && let Some(terms) = self.terms_mut(self.peers[id].addr)
        {
            terms.given_up.insert(immediate, serial);
            self.notify(id, Notice { kind: NoticeKind::GivenUp, immediate, serial });
        }
    }

    /// Gives up all the writes of `addr`, and counts none until it is inserted again.
    pub(crate) fn note_removed(&mut self, port: &mut Port, addr: Addr, serial: u64) {
        self.terms_mut(addr).into_iter().for_each(|terms| terms.is_removed = true);
        if let Some(id) = self.peers.find(&addr) {
            self.tell_standing(id);
            self.give_up_on(id, None, serial);
            self.forget_messages(id);
            self.transmit(port);
        }
    }

    /// Returns whether the peer has to be told.
    pub(crate) fn note_inserted(&mut self, port: &mut Port, addr: Addr) -> bool {
        if let Some(terms) = self.rail.as_mut().and_then(|rail| rail.terms.get_mut(&addr.id()))
            && std::mem::take(&mut terms.is_removed)
            && let Some(id) = self.peers.find(&addr)
        {
            self.tell_standing(id);
            self.transmit(port);
            return true;
        }
        false
    }

    /// The peers that a notice may not have reached yet, but for those that are late.
    pub(crate) fn awaited_by_notices(&self) -> impl Iterator<Item = PeerId> {
        let is_notice = |control: &Control| matches!(control, Control::Notice(_));
        let queued = self.peers.busy.iter().copied();
        let queued = queued.filter(move |&id| self.peers[id].control.iter().any(is_notice));
        let posted = self.requests.iter().filter(|(_, it)| matches!(it.owner, Owner::Question));
        let all = queued.chain(posted.map(|(_, request)| request.peer));
        all.filter(|&id| self.terms(id).is_some_and(|terms| !terms.is_late))
    }

    pub(crate) fn note_late_peers(&mut self) {
        for id in Vec::from_iter(self.awaited_by_notices()) {
            self.terms_mut(self.peers[id].addr).into_iter().for_each(|it| it.is_late = true);
        }
    }

    /// If so the peer is asked again, since its word that it has inserted us may have been lost.
    pub(crate) fn is_removed_by(&mut self, port: &mut Port, peer: FiAddr) -> Result<bool, Error> {
        let id = self.peers.resolve(peer)?;
        let is_removed = self.terms(id).is_some_and(|terms| terms.has_removed_us);
        if is_removed {
            self.notify(id, Notice { kind: NoticeKind::Query, immediate: None, serial: 0 });
            self.transmit(port);
        }
        Ok(is_removed)
    }

    #[inline(always)]
    pub(super) fn is_removed(&self, id: PeerId) -> bool {
        self.rail.is_some() && self.terms(id).is_some_and(|terms| terms.is_removed)
    }

    /// Whether a write that has landed is to go unreported.
    #[inline(always)]
    pub(super) fn is_given_up(&mut self, peer: Option<PeerId>, immediate: u64) -> bool {
        self.rail.is_some() && peer.is_some_and(|id| self.drops_write(id, immediate))
    }

    /// A peer that goes on writing is told again, since it may not have heard.
    #[inline(never)]
    fn drops_write(&mut self, id: PeerId, immediate: u64) -> bool {
        let Some(terms) = self.terms(id) else { return false };
        let (is_removed, kind) = (terms.is_removed, NoticeKind::GivenUp);
        let unanswered = [Some(immediate), None].map(|immediate| {
            let serial = *terms.given_up.get(&immediate).filter(|_| self.has_notices(id))?;
            Some(Notice { kind, immediate, serial })
        });
        if is_removed {
            self.tell_standing(id);
        }
        unanswered.into_iter().flatten().for_each(|notice| self.notify(id, notice));
        is_removed || unanswered != [None; 2]
    }

    /// Tells a peer that has come back what it may have missed.
    pub(super) fn repeat_notices(&mut self, id: PeerId) {
        let Some(terms) = self.terms(id) else { return };
        let notice =
            |(&immediate, &serial)| Notice { kind: NoticeKind::GivenUp, immediate, serial };
        let unanswered: Vec<_> = terms.given_up.iter().map(notice).collect();
        if terms.is_removed {
            self.tell_standing(id);
        }
        unanswered.into_iter().for_each(|notice| self.notify(id, notice));
    }

    /// `false` if `rtw` is an ordinary write.
    #[inline(always)]
    pub(super) fn take_notice(&mut self, id: PeerId, rtw: &Rtw) -> bool {
        if self.rail.is_some()
            && let WriteTransfer::Eager { receipt } = rtw.transfer
            && let Some(notice) = Notice::from_rtw(rtw)
        {
            self.on_notice(id, notice);
            self.acknowledge(id, receipt);
            return true;
        }
        false
    }

    #[cold]
    fn on_notice(&mut self, id: PeerId, notice: Notice) {
        let (source, Notice { kind, immediate, serial }) = (self.peers.sender(id), notice);
        let addr = self.peers[id].addr;
        self.terms_mut(addr).into_iter().for_each(|terms| terms.is_late = false);
        match kind {
            // Nothing is written to a peer that is not in the address vector.
            NoticeKind::GivenUp if source == FiAddr::UNKNOWN => {
                self.notify(id, Notice { kind: NoticeKind::Drained, ..notice });
            }
            NoticeKind::GivenUp => self.completions.push_rx(notice.to_entry(source)),
            NoticeKind::Drained => {
                if let Some(terms) = self.terms_mut(addr)
                    && terms.given_up.get(&immediate) == Some(&serial)
                {
                    terms.given_up.remove(&immediate);
                }
            }
            NoticeKind::Removed | NoticeKind::Inserted => {
                if let Some(terms) = self.terms_mut(addr).filter(|terms| terms.heard < serial) {
                    (terms.heard, terms.has_removed_us) = (serial, kind == NoticeKind::Removed);
                    self.completions.push_rx(notice.to_entry(source));
                }
            }
            NoticeKind::Query if self.is_removed(id) => {}
            NoticeKind::Query => self.tell_standing(id),
        }
    }

    fn tell_standing(&mut self, id: PeerId) {
        let kind = if self.is_removed(id) { NoticeKind::Removed } else { NoticeKind::Inserted };
        let Some(rail) = &mut self.rail else { return };
        rail.serial += 1;
        let serial = rail.serial;
        self.notify(id, Notice { kind, immediate: None, serial });
    }

    /// It does not wait for the handshake, or a request that is made after it could overtake it.
    fn notify(&mut self, id: PeerId, notice: Notice) {
        if self.takes_notices(id) {
            self.peers.wake(id).control.push_back(Control::Notice(notice));
        }
    }

    fn has_notices(&self, id: PeerId) -> bool {
        self.peers[id].has(Features::NOTICE)
    }

    fn takes_notices(&self, id: PeerId) -> bool {
        self.has_notices(id) && self.peers[id].state.end().is_none()
    }

    fn terms(&self, id: PeerId) -> Option<&Terms> {
        self.rail.as_ref()?.terms.get(&self.peers[id].addr.id())
    }

    fn terms_mut(&mut self, addr: Addr) -> Option<&mut Terms> {
        let rail = self.rail.as_mut()?;
        if rail.terms.len() >= rail.sweep_at.max(MIN_SWEEP) {
            rail.terms.retain(|_, terms| self.peers.find(&terms.addr).is_some());
            rail.sweep_at = 2 * rail.terms.len();
        }
        Some(rail.terms.entry(addr.id()).or_insert_with(|| Terms { addr, ..Terms::default() }))
    }
}
