//! A connection as the initiator of transfers: the life of each share.
//!
//! A piece that has failed may have landed, so it is not simply posted again: the target may have
//! counted the share, and be using its pages. The share stops, and once it has drained asks the target
//! with `Retry`.

use super::grants::REVOKED;
use super::{Connection, Context, TransferEvent};
use crate::engine::Descriptor;
use crate::engine::landings::{self, MAX_SPAN};
use crate::engine::link::Link;
use crate::engine::record::Record;
use crate::engine::share::Share;
use crate::{Endpoint, Error, Fault};

/// How often a share is retried without any batch of it succeeding.
const MAX_RETRIES: u32 = 16;
/// The most links of a connection: each pair of 64 rails.
const MAX_LINKS: usize = 4096;

impl Connection {
    pub(in crate::engine) fn add_share(&mut self, share: Share, cx: &mut Context) -> u64 {
        let id = self.next_share;
        self.next_share += 1;
        self.shares.insert(id, share);
        if let Some(error) = self.failure.clone() {
            self.stop_share(id, &error, cx);
        } else if self.channel.theirs != 0 {
            self.admit(id, cx);
        }
        id
    }

    /// Starts the shares that have waited for the peer's first frame.
    pub(super) fn admit_all(&mut self, cx: &mut Context) {
        Vec::from_iter(self.shares.keys().copied()).into_iter().for_each(|id| self.admit(id, cx));
    }

    fn admit(&mut self, id: u64, cx: &mut Context) {
        let descriptor = self.shares[&id].descriptor.clone();
        let found = if descriptor.connection() != self.channel.theirs {
            let why = "the descriptor was granted to another peer, or on an earlier connection";
            Err(self.error(Fault::BAD_REMOTE_KEY, why))
        } else if self.revoked.contains(descriptor.grant()) {
            Err(self.error(Fault::BAD_REMOTE_KEY, REVOKED))
        } else {
            self.find_paths(id, cx)
        };
        if let Err(error) = found {
            return self.stop_share(id, &error, cx);
        }
        // On one host a piece has landed when its copy returns, so `End` costs no round trip.
        let domain = &cx.shared.domains[0];
        let is_local =
            domain.settings().enable_shm_transfer && domain.device().is_local(&self.peer.addr.0[0]);
        // Each share adds bytes to the stream, so these bound the ids that the target must tell apart.
        let (oldest, stream) = (*self.shares.keys().next().unwrap_or(&id), &self.channel.stream);
        let is_in_span = id - oldest < MAX_SPAN && stream.end() - stream.acked < MAX_SPAN;
        let share = self.shares.get_mut(&id).expect("it was just found");
        if let (Some(count), Some(slot)) = (share.count, self.their_slot)
            && !share.is_read
            && !is_local
            && is_in_span
        {
            let pieces = (share.pieces.len() * share.legs.len()) as u64;
            self.channel.push(&Record::Begin { share: id, pieces, count });
            share.immediate = Some(landings::immediate(slot, id));
        }
        self.advance(id, cx);
    }

    fn find_paths(&mut self, id: u64, cx: &mut Context) -> Result<(), Error> {
        let Self { shares, links, link_indexes, new_keys, .. } = self;
        let share = shares.get_mut(&id).expect("the caller has found it");
        let is_same = |keys: &Descriptor| keys.sizes().eq(share.descriptor.sizes());
        let keys = match new_keys.get(&share.descriptor.grant()) {
            Some(keys) => keys.select(share.descriptor.selected.clone()).filter(is_same),
            None => Some(share.descriptor.clone()),
        };
        let keys = keys.ok_or_else(|| Error::invalid("the descriptor is not that of its grant"))?;
        share.find_paths(&keys, |rail, to| {
            if let Some(&index) = link_indexes.get(&(rail, to.id())) {
                return Ok(index);
            } else if links.len() >= MAX_LINKS {
                return Err(Error::invalid(
                    "the peer's descriptors name more rails than an engine has",
                ));
            }
            let peer = cx.rail(rail).insert(to)?;
            _ = cx.rail(rail).ep.handshake(peer);
            links.push(Link::new(rail, peer));
            Ok(*link_indexes.entry((rail, to.id())).or_insert(links.len() - 1))
        })
    }

    /// Fails a share, unless it has landed. It ends once it has drained.
    pub(in crate::engine) fn stop_share(&mut self, id: u64, why: &Error, cx: &mut Context) {
        if let Some(share) = self.shares.get_mut(&id) {
            if share.error.is_none() && !share.has_landed {
                share.error = Some(why.clone());
                cx.events.push_back((share.transfer, TransferEvent::Failed(why.clone())));
            }
            self.advance(id, cx);
        }
    }

    pub(super) fn stop_shares(
        &mut self,
        is_chosen: impl Fn(&Share) -> bool,
        why: &Error,
        cx: &mut Context,
    ) {
        let ids = self.shares.iter().filter(|(_, share)| is_chosen(share)).map(|(&id, _)| id);
        Vec::from_iter(ids).into_iter().for_each(|id| self.stop_share(id, why, cx));
    }

    /// Takes the next step that the state of a share allows.
    pub(super) fn advance(&mut self, id: u64, cx: &mut Context) {
        let Some(share) = self.shares.get_mut(&id) else { return };
        if share.can_post() {
            let queue = &mut self.queues[share.class() as usize];
            if !std::mem::replace(&mut share.is_queued, true) {
                // One that is retried goes back to its place.
                queue.insert(queue.partition_point(|&other| other < id), id);
            }
            return;
        }
        let is_alive = self.failure.is_none();
        if share.in_flight > 0 || (is_alive && share.awaits_answer) {
            return;
        }
        let (grant, has_succeeded) = (share.descriptor.grant(), share.error.is_none());
        if is_alive
            && !share.has_landed
            && (share.needs_fence || (has_succeeded && share.setback.is_some()))
        {
            let fence = std::mem::take(&mut share.needs_fence);
            (share.awaits_answer, share.immediate) = (true, None);
            return self.channel.push(&Record::Retry { share: id, grant, fence });
        }
        let bytes = if has_succeeded { share.bytes() } else { 0 };
        if is_alive && !std::mem::replace(&mut share.has_ended, true) {
            let (written, read) = if share.is_read { (0, bytes as u64) } else { (bytes as u64, 0) };
            let count = share.count.filter(|_| has_succeeded);
            self.channel.push(&Record::End { share: id, count, written, read });
        }
        if is_alive && has_succeeded && share.count.is_some() && !share.has_landed {
            return;
        }
        let counters = &mut self.stats.counters;
        counters.add_bytes(share.is_read, bytes);
        *(if has_succeeded { &mut counters.operations } else { &mut counters.errors }) += 1;
        cx.events.push_back((share.transfer, TransferEvent::Finished));
        self.shares.remove(&id);
        self.confirm_revocation(grant);
    }

    pub(super) fn on_landed(&mut self, id: u64, cx: &mut Context) {
        if let Some(share) = self.shares.get_mut(&id) {
            (share.has_landed, share.awaits_answer) = (true, false);
            self.advance(id, cx);
        }
    }

    pub(super) fn on_refused(&mut self, id: u64, cx: &mut Context) {
        if let Some(share) = self.shares.get_mut(&id) {
            // Either all its pieces have landed, or the target has made the fence that it asked for.
            (share.needs_fence, share.awaits_answer) = (false, false);
            self.stop_share(id, &self.error(Fault::BAD_REMOTE_KEY, REVOKED), cx);
        }
    }

    pub(super) fn on_keys(&mut self, id: u64, keys: Descriptor, cx: &mut Context) {
        let Some(share) = self.shares.get_mut(&id).filter(|share| share.awaits_answer) else {
            return;
        };
        (share.awaits_answer, share.retries) = (false, share.retries + 1);
        let last_setback = share.setback.take().filter(|_| share.retries > MAX_RETRIES);
        self.new_keys.insert(share.descriptor.grant(), keys);
        match last_setback.map_or_else(|| self.find_paths(id, cx), Err) {
            Ok(()) => self.advance(id, cx),
            Err(error) => self.stop_share(id, &error, cx),
        }
    }

    pub(super) fn on_revoke(&mut self, grant: u64, cx: &mut Context) {
        self.revoked.insert(grant);
        self.new_keys.remove(&grant);
        // What is all posted may finish, unless the target would have had to count it.
        let must_stop = |share: &Share| {
            share.descriptor.grant() == grant
                && (share.count.is_some() || !share.unposted.is_empty())
        };
        self.stop_shares(must_stop, &self.error(Fault::BAD_REMOTE_KEY, REVOKED), cx);
        self.draining.insert(grant);
        self.confirm_revocation(grant);
    }

    fn confirm_revocation(&mut self, grant: u64) {
        if self.draining.contains(&grant)
            && !self.shares.values().any(|share| share.descriptor.grant() == grant)
        {
            self.draining.remove(&grant);
            self.channel.push(&Record::Revoked { grant });
        }
    }

    /// Fails the shares that have had no link for as long as a peer may be silent.
    pub(super) fn fail_unreachable_shares(&mut self, cx: &mut Context) {
        let Self { shares, links, queues, .. } = self;
        for id in queues.iter().flatten() {
            let Some(share) = shares.get_mut(id) else { continue };
            let Some(&(leg, _)) = share.unposted.front() else { continue };
            let mut paths = share.legs[leg].paths.iter();
            let has_link = paths.any(|path| links[path.link].is_usable());
            share.ticks_without_link = if has_link { 0 } else { share.ticks_without_link + 1 };
        }
        let why = "the peer is alive, but no rail of the local region reaches one of the remote";
        let timeout = cx.timeout;
        self.stop_shares(
            |it| it.ticks_without_link > timeout,
            &self.error(Fault::UNREACHABLE, why),
            cx,
        );
    }
}
