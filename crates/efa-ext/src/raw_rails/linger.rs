//! Closing a group, which first delivers the transfers that the caller takes for done.

use super::RawRails;
use crate::{Error, Fault, Linger, PeerError};

impl RawRails {
    /// All of [`close`](Self::close) but the release of the group. Only the first call acts.
    #[doc(hidden)]
    pub fn linger(&mut self) -> Result<(), Error> {
        if !self.rails.first().is_some_and(crate::RawEp::may_linger) {
            return Ok(());
        }
        let limit = Linger::Unreported.limit(self.domains[0].settings());
        let mut result = Ok(());
        while let (Ok(()), left @ 1..) = (&result, self.debt()) {
            let shrink = |group: &mut Self| {
                group.progress();
                (group.debt() < left).then_some(())
            };
            result = self.wait_for(limit, shrink).map_err(|error| self.gave_up().unwrap_or(error));
        }
        let result = self.completions.unread_loss().map_or(result, Err);
        self.rails.iter_mut().fold(result, |result, rail| result.and(rail.linger()))
    }

    fn gave_up(&self) -> Option<Error> {
        let (_, transfer) = self.transfers.iter().find(|(_, transfer)| transfer.is_unreported())?;
        let (own, peer) = (self.rails[0].addr(), self.partners.get(&transfer.peer)?.addr.0[0]);
        Some(PeerError::new(own, peer, Fault::RNR, Some(Linger::GAVE_UP)).into())
    }

    /// A measure of what is left of those transfers.
    fn debt(&self) -> usize {
        let unreported = self.transfers.iter().filter(|(_, transfer)| transfer.is_unreported());
        unreported.map(|(_, transfer)| transfer.segments_left() + 1).sum()
    }
}
