//! A receive that had matched a message when its future was dropped. Another receive takes it over.

use tokio::sync::oneshot;

use super::shared::PendingOp;
use crate::{Error, FiAddr, Match, Outstanding};

#[derive(Debug)]
pub(super) struct DroppedRecv {
    /// The receive itself, which continues.
    pub(super) op: PendingOp,
    tag: Option<u64>,
    source: Option<FiAddr>,
}

impl DroppedRecv {
    /// Returns `None` if the receive has no message. `unfinished` lists the outstanding operations.
    pub(super) fn new(
        wanted: Match,
        mut op: PendingOp,
        unfinished: impl FnOnce() -> Vec<Outstanding>,
    ) -> Option<Self> {
        let (tag, source) = match op.reply.try_recv() {
            Ok(done) if matches!(done.result, Err(Error::Canceled)) => return None,
            Ok(done) => {
                let (tag_and_source, (sender, reply)) =
                    ((done.tag, done.source), oneshot::channel());
                (op.reply, _) = (reply, sender.send(done));
                tag_and_source
            }
            Err(_) => {
                let is_this_recv =
                    |one: &Outstanding| one.kind == "receive" && one.context == Some(op.context);
                let found = unfinished().into_iter().find(is_this_recv)?;
                (found.tag.unwrap_or(0), found.peer.and_then(|(_, index)| index))
            }
        };
        // A failed receive may have no tag or source, so use the parts that `wanted` fixes.
        let tag = wanted.tag.map(|asked| asked & !wanted.ignore | tag & wanted.ignore);
        Some(Self { op, tag, source: wanted.from.or(source) })
    }

    pub(super) fn matches(&self, wanted: &Match) -> bool {
        let fixed = |tag: Option<u64>| tag.map(|tag| tag & !wanted.ignore);
        fixed(self.tag) == fixed(wanted.tag) && wanted.from.is_none_or(|peer| self.is_from(peer))
    }

    pub(super) fn is_from(&self, peer: FiAddr) -> bool {
        self.source == Some(peer)
    }
}
