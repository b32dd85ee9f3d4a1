//! Joining the shares and the notifications of a transfer into its one result.

use std::sync::Arc;
use std::time::Duration;

use tokio::sync::watch;

use super::Driver;
use super::tick::Alarm;
use crate::Error;
use crate::engine::connection::{Sender, TransferEvent};
use crate::engine::peer::PeerState;
use crate::engine::shared::closed;
use crate::engine::transfer::{Start, TransferStatus};

#[derive(Debug)]
pub(super) struct Running {
    /// The peer and the id of each share.
    shares: Vec<(Arc<PeerState>, Option<u64>)>,
    /// How many shares, or later how many notifications, have not finished.
    unfinished: usize,
    notification: Option<Vec<u8>>,
    deadline: Option<Duration>,
    has_failed: bool,
    status: watch::Sender<TransferStatus>,
}

impl Driver {
    pub(super) fn start(&mut self, Start { number, shares, notification, timeout, status }: Start) {
        let deadline = timeout.map(|timeout| self.cx.now.saturating_add(timeout));
        self.alarms.extend(deadline.map(|time| ((time, number), Alarm::Transfer)));
        let unfinished = shares.len();
        let start = |(peer, share): (Arc<PeerState>, _)| {
            let is_open = !self.is_closing;
            let id = is_open
                .then(|| self.with_connection(peer.number, |it, cx| it.add_share(share, cx)));
            if id.flatten().is_none() {
                self.fail_without_connection(number, &peer);
            }
            (peer, id.flatten())
        };
        let shares = shares.into_iter().map(start).collect();
        let running =
            Running { shares, unfinished, notification, deadline, has_failed: false, status };
        self.transfers.insert(number, running);
    }

    fn fail_without_connection(&mut self, number: u64, peer: &PeerState) {
        let error = peer.status.borrow().failure.clone().unwrap_or_else(closed);
        self.cx
            .events
            .extend([TransferEvent::Failed(error), TransferEvent::Finished].map(|it| (number, it)));
    }

    /// Fails a transfer unless it has a result, and stops its shares.
    pub(super) fn cancel(&mut self, number: u64, error: Error) {
        let Some(running) = self.transfers.get_mut(&number).filter(|it| !it.has_failed) else {
            return;
        };
        running.has_failed = true;
        // With no share left, it waits only for its notification.
        let (status, is_drained) = (running.status.clone(), running.shares.is_empty());
        for (peer, id) in std::mem::take(&mut running.shares) {
            id.map(|id| self.with_connection(peer.number, |it, cx| it.stop_share(id, &error, cx)));
        }
        if status.is_closed() && !matches!(error, Error::Canceled) {
            tracing::warn!("a transfer that nobody awaits has failed: {error}");
        }
        self.cx.publish(move || {
            status.send_modify(|it| *it = TransferStatus { result: Some(Err(error)), is_drained })
        });
    }

    pub(super) fn handle_events(&mut self) {
        while let Some((number, event)) = self.cx.events.pop_front() {
            match event {
                TransferEvent::Failed(error) => self.cancel(number, error),
                TransferEvent::Finished => self.finish_one(number),
            }
        }
    }

    fn finish_one(&mut self, number: u64) {
        let Some(running) = self.transfers.get_mut(&number) else { return };
        running.unfinished -= 1;
        if running.unfinished > 0 {
            return;
        }
        self.cx.shared.drains.send_replace(());
        if let Some(message) = running.notification.take().filter(|_| !running.has_failed) {
            let mut peers = Vec::from_iter(running.shares.drain(..).map(|(peer, _)| peer));
            peers.sort_by_key(|peer| peer.number);
            peers.dedup_by_key(|peer| peer.number);
            running.unfinished = peers.len();
            for peer in peers {
                self.with_connection(peer.number, |it, cx| {
                    it.send(&message, Sender::Transfer(number), cx)
                })
                .unwrap_or_else(|| self.fail_without_connection(number, &peer));
            }
        } else if let Some(Running { status, deadline, .. }) = self.transfers.remove(&number) {
            deadline.map(|time| self.alarms.remove(&(time, number)));
            self.cx.publish(move || {
                status.send_modify(|status| {
                    status.result.get_or_insert(Ok(()));
                    status.is_drained = true;
                });
            });
        }
    }
}
