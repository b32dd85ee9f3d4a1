//! One peer's access to some regions, and the pages that have landed under it.

use std::collections::BTreeMap;
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::task::Poll;
use std::time::Duration;

use tokio::sync::{oneshot, watch};

use super::shared::{Command, closed, lock};
use super::{Descriptor, Peer};
use crate::{Error, Region};

/// One peer's access to some regions, until it is [revoked](Self::revoke) or dropped.
///
/// Pages count for the grant under which they were written. So the pages of a request that was given
/// up never count for the next, even with the same immediate.
#[derive(Debug)]
#[must_use = "dropping a grant revokes it"]
pub struct Grant {
    state: Arc<GrantState>,
    descriptor: Descriptor,
    peer: Peer,
}

#[derive(Debug)]
pub(super) struct GrantState {
    /// Counts up on each connection.
    pub(super) id: u64,
    pub(super) regions: Vec<Region>,
    pub(super) status: watch::Sender<GrantStatus>,
}

#[derive(Debug, Default)]
pub(super) struct GrantStatus {
    /// By immediate: the pages that have landed, and that no wait has taken.
    pub(super) pages: BTreeMap<u64, u64>,
    /// Why no more will.
    pub(super) failure: Option<Error>,
    /// The peer cannot touch the regions under this grant any more.
    pub(super) is_fenced: bool,
}

impl Grant {
    pub(super) fn construct(peer: &Peer, regions: &[Region]) -> Result<Self, Error> {
        peer.shared.check_process()?;
        peer.failure().map_or(Ok(()), Err)?;
        // The peer keeps revoked ids as ranges, so none may go unused.
        let id = || peer.state.next_grant.fetch_add(1, Relaxed);
        let descriptor = Descriptor::describe(&peer.shared, peer.state.number, id, regions)?;
        let (id, regions, status) = (descriptor.grant(), regions.to_vec(), Default::default());
        let state = Arc::new(GrantState { id, regions, status });
        lock(&peer.state.new_grants).push(Arc::clone(&state));
        peer.shared.command(Command::Grant(Arc::clone(&peer.state)))?;
        Ok(Self { state, descriptor, peer: peer.clone() })
    }

    /// Returns what the peer needs for its transfers. Send it by any channel.
    pub fn descriptor(&self) -> &Descriptor {
        &self.descriptor
    }

    /// Waits until transfers with `immediate` have moved this many pages, earlier ones included, and
    /// subtracts them from the count. A transfer's pages count once, when all of them have been
    /// written or read. Each page of its layout counts for each region. A future that is dropped, or
    /// that fails, subtracts none.
    ///
    /// # Errors
    /// [`Error::TimedOut`], the peer has died, or the grant is revoked. Pages may still land until
    /// [`revoke`](Self::revoke) has completed.
    pub async fn landed(
        &self,
        immediate: u64,
        pages: u64,
        timeout: impl Into<Option<Duration>>,
    ) -> Result<(), Error> {
        self.peer.shared.check_process()?;
        let mut changes = self.state.status.subscribe();
        let mut wait = pin!(async {
            loop {
                let failure = changes.borrow_and_update().failure.clone();
                if self.state.take(immediate, pages) {
                    return Ok(());
                }
                failure.map_or(Ok(()), Err)?;
                _ = changes.changed().await;
            }
        });
        let (mut timeout, mut alarm) = (timeout.into(), None::<oneshot::Receiver<()>>);
        std::future::poll_fn(|context| {
            if let Poll::Ready(result) = wait.as_mut().poll(context) {
                return Poll::Ready(result);
            } else if let Some(timeout) = timeout.take() {
                let (ring, rings) = oneshot::channel();
                self.peer.shared.command(Command::Alarm(timeout, ring))?;
                alarm = Some(rings);
            }
            let rings = alarm.as_mut().map_or(Poll::Pending, |it| Pin::new(it).poll(context));
            rings.map(|rung| Err(rung.map_or_else(|_| closed(), |()| Error::TimedOut)))
        })
        .await
    }

    /// Stops the peer's transfers under this grant, and fails its later ones. That starts with the
    /// call. When the future completes, no byte can land any more, so the pages may be given to another.
    ///
    /// It takes one round trip. If the peer does not answer within a second or has died, the regions
    /// get new keys instead, which other peers fetch by themselves.
    pub fn revoke(&self) -> impl Future<Output = ()> + Send + use<> {
        let is_parent = self.peer.shared.check_process().is_ok();
        _ = self.peer.shared.command(Command::Revoke(self.peer.state.number, self.state.id));
        let state = is_parent.then(|| Arc::clone(&self.state));
        async move {
            if let Some(state) = state {
                state.fenced().await;
            }
        }
    }
}

impl Drop for Grant {
    fn drop(&mut self) {
        _ = self.peer.shared.command(Command::Revoke(self.peer.state.number, self.state.id));
    }
}

impl GrantState {
    fn take(&self, immediate: u64, pages: u64) -> bool {
        let mut is_taken = false;
        self.status.send_if_modified(|status| {
            let left = status.pages.get(&immediate).unwrap_or(&0).checked_sub(pages);
            is_taken = left.is_some();
            match left {
                Some(0) => _ = status.pages.remove(&immediate),
                Some(left) => _ = status.pages.insert(immediate, left),
                None => {}
            }
            false
        });
        is_taken
    }

    pub(super) fn add(&self, immediate: u64, pages: u64) {
        self.status.send_modify(|status| {
            let count = status.pages.entry(immediate).or_default();
            *count = count.saturating_add(pages);
        });
    }

    pub(super) fn fail(&self, error: &Error) {
        self.status.send_modify(|status| _ = status.failure.get_or_insert_with(|| error.clone()));
    }

    pub(super) fn mark_fenced(&self) {
        self.status.send_modify(|status| status.is_fenced = true);
    }

    pub(super) async fn fenced(&self) {
        _ = self.status.subscribe().wait_for(|status| status.is_fenced).await;
    }
}
