//! Dropping messages that nobody will receive. Their senders see them as received.

use efa_core::{Error, Match};
use efa_device::internal::Port;

use super::Engine;
use crate::matcher::Pattern;
use crate::peer::PeerId;
use crate::recv::Recv;

impl Engine {
    pub(crate) fn discard_all(&mut self, port: &mut Port, wanted: Match) -> Result<usize, Error> {
        let pattern = self.pattern(wanted)?;
        let count = self.discard_unexpected(usize::from(wanted.tag.is_some()), pattern);
        self.transmit(port);
        Ok(count)
    }

    /// Drops a peer's unmatched messages, and cancels the receives that wait for it alone.
    pub(super) fn forget_messages(&mut self, id: PeerId) {
        for matcher in 0..self.matchers.len() {
            self.discard_unexpected(
                matcher,
                Pattern { tag: 0, ignore: u64::MAX, source: Some(id.0) },
            );
        }
        self.fail_directed_receives(id, &Error::Canceled);
    }

    fn discard_unexpected(&mut self, matcher: usize, pattern: Pattern) -> usize {
        let mut count = 0;
        while let Some(rxe) = self.matchers[matcher].take_unexpected(pattern) {
            self.attach(rxe, Recv::DISCARD);
            count += 1;
        }
        count
    }
}
