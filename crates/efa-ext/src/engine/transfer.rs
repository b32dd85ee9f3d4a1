//! The program's handle of a transfer.

use std::future::IntoFuture;
use std::pin::Pin;
use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Request;
use super::peer::{PeerState, check_len};
use super::share::Share;
use super::shared::{Command, Shared, closed};
use crate::Error;

/// A transfer that has started. Await it for its one result. Dropping it cancels it.
///
/// Success means that every byte is in place, that the peers have the immediate and the
/// notification, and that the memory is free. After a failure any part may have moved, and the memory
/// is free once the transfer has [drained](Self::drained).
#[derive(Debug)]
#[must_use = "dropping a transfer cancels it"]
pub struct Transfer {
    number: u64,
    status: watch::Receiver<TransferStatus>,
    shared: Arc<Shared>,
    is_detached: bool,
}

#[derive(Debug, Default)]
pub(super) struct TransferStatus {
    pub(super) result: Option<Result<(), Error>>,
    pub(super) is_drained: bool,
}

/// A checked request, on its way to the driver.
#[derive(Debug)]
pub(super) struct Start {
    pub(super) number: u64,
    pub(super) shares: Vec<(Arc<PeerState>, Share)>,
    pub(super) notification: Option<Vec<u8>>,
    pub(super) timeout: Option<Duration>,
    /// Declared last, since dropping it says that the shares have gone.
    pub(super) status: watch::Sender<TransferStatus>,
}

impl Transfer {
    pub(super) fn construct(shared: &Arc<Shared>, request: &Request) -> Result<Self, Error> {
        shared.check_process()?;
        request.notification.as_deref().map_or(Ok(()), check_len)?;
        let (number, mut shares) = (shared.next_number(), Vec::new());
        for target in &request.targets {
            if !Arc::ptr_eq(&target.peer.shared, shared) {
                return Err(Error::invalid("the peer belongs to another engine"));
            }
            target.check(request.is_read)?;
            let share = Share::construct(shared, number, request, target)?;
            shares.push((Arc::clone(&target.peer.state), share));
        }
        let (sender, status) = watch::channel(TransferStatus::default());
        let (notification, timeout) = (request.notification.clone(), request.timeout);
        shared.command(Command::Start(Start {
            number,
            shares,
            notification,
            timeout,
            status: sender,
        }))?;
        Ok(Self { number, status, shared: Arc::clone(shared), is_detached: false })
    }

    /// Returns the result, if there is one yet.
    pub fn result(&self) -> Option<Result<(), Error>> {
        let is_orphan = self.status.has_changed().is_err();
        self.status.borrow().result.clone().or_else(|| is_orphan.then(|| Err(closed())))
    }

    /// Waits for the result. Dropping this future changes nothing.
    ///
    /// # Errors
    /// [`Error::Canceled`], [`Error::TimedOut`], or [`Error::Peer`] if a peer has died or revoked its
    /// grant, or no rail reaches it.
    pub async fn wait(&self) -> Result<(), Error> {
        self.shared.check_process()?;
        _ = self.status.clone().wait_for(|status| status.result.is_some()).await;
        self.result().unwrap_or_else(|| Err(closed()))
    }

    /// Posts no more of the transfer, and fails it with [`Error::Canceled`] unless it has a result.
    pub fn cancel(&self) {
        _ = self.shared.command(Command::Cancel(self.number));
    }

    /// Waits until the transfer has a result, and touches no memory any more. What a dead peer
    /// has already received may still land there, until that peer revokes its grant.
    pub async fn drained(&self) {
        if self.shared.check_process().is_ok() {
            _ = self.status.clone().wait_for(|status| status.is_drained).await;
        }
    }

    /// Lets the transfer go on when this handle is dropped. A failure that nobody can see is logged.
    pub fn detach(&mut self) {
        self.is_detached = true;
    }
}

impl IntoFuture for Transfer {
    type Output = Result<(), Error>;
    type IntoFuture = Pin<Box<dyn Future<Output = Self::Output> + Send>>;

    fn into_future(self) -> Self::IntoFuture {
        Box::pin(async move { self.wait().await })
    }
}

impl Drop for Transfer {
    fn drop(&mut self) {
        if !self.is_detached && self.shared.check_process().is_ok() && self.result().is_none() {
            self.cancel();
        }
    }
}
