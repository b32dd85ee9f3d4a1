//! A connection as the target of transfers: its grants, their counts, and their revocation.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Connection, Context};
use crate::engine::Descriptor;
use crate::engine::grant::GrantState;
use crate::engine::record::{Count, Record};
use crate::engine::shared::{Command, Shared};
use crate::{Error, Fault, Region};

/// For how many ticks a revocation waits for the peer, before a fence takes its place.
const PATIENCE: u32 = 10;
/// The most immediates that a grant counts, and the most shares of a peer that are landing.
const MAX_COUNTS: usize = 1 << 20;
pub(super) const REVOKED: &str = "the grant has been revoked or dropped";

#[derive(Debug)]
pub(super) struct Granted {
    state: Arc<GrantState>,
    /// For how many ticks it has been revoked.
    revoked_for: Option<u32>,
}

/// What follows a fence.
#[derive(Debug)]
pub(in crate::engine) enum Fenced {
    /// The answer to a `Retry`, with the grant's keys unless it has none.
    Answer {
        keys: Option<Descriptor>,
        share: u64,
        grant: u64,
    },
    Grants(Vec<u64>),
}

/// A set of grants' ids, as the start and the end of each run.
#[derive(Debug, Default)]
pub(super) struct Revocations(BTreeMap<u64, u64>);

impl Revocations {
    pub(super) fn contains(&self, id: u64) -> bool {
        self.0.range(..=id).next_back().is_some_and(|(_, &last)| id <= last)
    }

    pub(super) fn insert(&mut self, id: u64) {
        if !self.contains(id) {
            let last = id.checked_add(1).and_then(|next| self.0.remove(&next)).unwrap_or(id);
            let before = self.0.range(..id).next_back().filter(|(_, end)| **end + 1 == id);
            self.0.insert(before.map_or(id, |(&start, _)| start), last);
        }
    }
}

impl Connection {
    pub(in crate::engine) fn add_new_grants(&mut self, cx: &mut Context) {
        let (new, known) = (self.peer.take_new_grants().into_iter(), self.grants.len());
        self.grants.extend(new.map(|state| (state.id, Granted { state, revoked_for: None })));
        if let Some(error) = self.failure.clone().filter(|_| self.grants.len() > known) {
            self.end_grants(&error, true, cx);
        }
    }

    /// Starts to revoke the grants that `is_chosen` picks among `ids`, and returns them.
    pub(in crate::engine) fn revoke(
        &mut self,
        ids: impl std::ops::RangeBounds<u64>,
        is_chosen: impl Fn(&GrantState) -> bool,
        cx: &mut Context,
    ) -> Vec<Arc<GrantState>> {
        let (error, mut chosen) = (self.error(Fault::BAD_REMOTE_KEY, REVOKED), Vec::new());
        for (&grant, granted) in self.grants.range_mut(ids).filter(|(_, it)| is_chosen(&it.state)) {
            chosen.push(Arc::clone(&granted.state));
            if granted.revoked_for.is_none() {
                let (state, error) = (Arc::clone(&granted.state), error.clone());
                granted.revoked_for = Some(0);
                self.channel.push(&Record::Revoke { grant });
                cx.publish(move || state.fail(&error));
            }
        }
        chosen
    }

    pub(super) fn on_revoked(&mut self, grant: u64, cx: &mut Context) {
        if self.grants.get(&grant).is_some_and(|granted| granted.revoked_for.is_some()) {
            self.forget_grant(grant, cx);
        }
    }

    fn forget_grant(&mut self, grant: u64, cx: &mut Context) {
        if let Some(Granted { state, .. }) = self.grants.remove(&grant) {
            cx.publish(move || state.mark_fenced());
        }
    }

    pub(super) fn fence_overdue_grants(&mut self, cx: &mut Context) {
        let is_overdue = |(&id, granted): (&u64, &mut Granted)| {
            let ticks = granted.revoked_for.as_mut()?;
            *ticks = ticks.saturating_add(1);
            (*ticks == PATIENCE).then_some(id)
        };
        let ids = Vec::from_iter(self.grants.iter_mut().filter_map(is_overdue));
        self.fence(ids, cx);
    }

    /// Ends every grant, with a fence unless the peer has said that it has nothing in flight.
    pub(super) fn end_grants(&mut self, error: &Error, needs_fence: bool, cx: &mut Context) {
        let ids = Vec::from_iter(self.grants.keys().copied());
        for granted in self.grants.values_mut() {
            let (state, error) = (Arc::clone(&granted.state), error.clone());
            granted.revoked_for = Some(u32::MAX);
            cx.publish(move || state.fail(&error));
        }
        if needs_fence {
            self.fence(ids, cx);
        } else {
            ids.into_iter().for_each(|id| self.forget_grant(id, cx));
        }
    }

    /// Gives up the grants without the driver. It blocks.
    pub(in crate::engine) fn fence_now(&mut self, error: &Error) {
        let states = Vec::from_iter(self.grants.values().map(|granted| Arc::clone(&granted.state)));
        fence_now(&states, error);
    }

    /// Ends `grants` once their regions have new keys.
    fn fence(&mut self, grants: Vec<u64>, cx: &mut Context) {
        if !grants.is_empty() {
            let regions = keyed(grants.iter().map(|id| &*self.grants[id].state));
            self.after_fence(regions, |_| Fenced::Grants(grants), cx);
        }
    }

    /// Replaces the keys of `regions` in the fencer's thread, and then calls `then` there.
    fn after_fence(
        &mut self,
        regions: Vec<(Region, u64)>,
        then: impl FnOnce(&Shared) -> Fenced + Send + 'static,
        cx: &mut Context,
    ) {
        let (shared, number) = (Arc::clone(&cx.shared), self.peer.number);
        self.fences += 1;
        cx.shared.fencer.spawn(move || {
            regions.into_iter().for_each(|(region, generation)| region.replace_keys(generation));
            _ = shared.command(Command::Fenced(number, then(&shared)));
        });
    }

    pub(in crate::engine) fn on_fenced(&mut self, then: Fenced, cx: &mut Context) {
        self.fences -= 1;
        match then {
            Fenced::Answer { keys: Some(keys), share, grant }
                if self.valid_grant(grant).is_some() =>
            {
                self.channel.stream.push(&Record::Keys { share }, &keys.to_bytes());
            }
            Fenced::Answer { share, grant, .. } => {
                self.revoke(grant..=grant, |_| true, cx);
                self.channel.push(&Record::Refused { share });
            }
            Fenced::Grants(ids) => ids.into_iter().for_each(|id| self.forget_grant(id, cx)),
        }
    }

    pub(super) fn on_retry(&mut self, share: u64, grant: u64, fence: bool, cx: &mut Context) {
        self.add_new_grants(cx);
        let has_landed = self.landings.on_retry(share);
        let Some(Granted { state, .. }) = self.grants.get(&grant).filter(|_| !has_landed) else {
            // If it was counted, `Landed` has gone ahead and this is ignored.
            return self.channel.push(&Record::Refused { share });
        };
        let (state, number) = (Arc::clone(state), self.peer.number);
        let regions = keyed(fence.then_some(&*state).into_iter());
        // Even with no fence of its own, the answer must follow one that is replacing the keys now.
        let answer = move |shared: &Shared| {
            let keys = Descriptor::describe(shared, number, || grant, &state.regions).ok();
            Fenced::Answer { keys, share, grant }
        };
        self.after_fence(regions, answer, cx);
    }

    fn valid_grant(&self, id: u64) -> Option<&Arc<GrantState>> {
        self.grants.get(&id).filter(|it| it.revoked_for.is_none()).map(|granted| &granted.state)
    }

    pub(super) fn on_begin(
        &mut self,
        share: u64,
        pieces: u64,
        count: Count,
        cx: &mut Context,
    ) -> Result<(), &'static str> {
        if self.landings.len() >= MAX_COUNTS {
            return Err("the peer has over a million unfinished transfers");
        }
        self.landings.on_begin(share, pieces, count).map_or(Ok(()), |it| self.count(it, cx))
    }

    /// Handles the immediate of this many pieces.
    pub(in crate::engine) fn on_pieces(&mut self, immediate: u32, pieces: u64, cx: &mut Context) {
        let landed = self.landings.on_pieces(immediate, pieces).filter(|_| self.failure.is_none());
        if let Some(Err(why)) = landed.map(|landed| self.count(landed, cx)) {
            self.end(self.error(Fault::BAD_RESPONSE, why), super::Ending::Lost, cx);
        }
    }

    pub(super) fn on_end(
        &mut self,
        share: u64,
        count: Option<Count>,
        cx: &mut Context,
    ) -> Result<(), &'static str> {
        let has_landed = self.landings.on_end(share);
        count.filter(|_| !has_landed).map_or(Ok(()), |count| self.count((share, count), cx))
    }

    fn count(
        &mut self,
        (share, count): (u64, Count),
        cx: &mut Context,
    ) -> Result<(), &'static str> {
        self.add_new_grants(cx);
        let Some(state) = self.valid_grant(count.grant).cloned() else {
            self.channel.push(&Record::Refused { share });
            return Ok(());
        };
        if state.status.borrow().pages.len() >= MAX_COUNTS {
            return Err("a grant has counts for a million immediates: call `landed`, or revoke it");
        }
        self.channel.push(&Record::Landed { share });
        cx.publish(move || state.add(count.immediate, count.pages));
        Ok(())
    }
}

/// Returns the regions of `grants` with the generation of their keys. Replacing those twice is free.
fn keyed<'a>(grants: impl Iterator<Item = &'a GrantState>) -> Vec<(Region, u64)> {
    let regions = grants.flat_map(|grant| &grant.regions);
    regions.map(|it| (it.clone(), it.keys().map_or(u64::MAX, |keys| keys.generation))).collect()
}

/// Ends `grants` that no connection has. It blocks.
pub(in crate::engine) fn fence_now(grants: &[Arc<GrantState>], error: &Error) {
    grants.iter().for_each(|grant| grant.fail(error));
    let regions = keyed(grants.iter().map(|grant| &**grant));
    regions.into_iter().for_each(|(region, generation)| region.replace_keys(generation));
    grants.iter().for_each(|grant| grant.mark_fenced());
}

#[test]
fn revoked_ids_join_into_runs() {
    let (mut revoked, mut ids) = (Revocations::default(), Vec::from_iter(1..100));
    fastrand::Rng::with_seed(1).shuffle(&mut ids);
    for (done, &id) in ids.iter().enumerate() {
        revoked.insert(id);
        revoked.insert(id);
        assert!((0..101).all(|id| revoked.contains(id) == ids[..=done].contains(&id)));
    }
    assert_eq!(revoked.0.len(), 1);
}
