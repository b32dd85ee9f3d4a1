//! An engine's endpoint on one adapter.

use std::collections::BTreeMap;

use efa_rdm::internal::RailEp;

use super::Counters;
use crate::{Addr, Av, Domain, EpAttr, Error, FiAddr, RawEp, Settings};

/// How many immediates a rail takes between two polls. Their senders retry any more.
const DATA_RECEIVES: usize = 2048;

#[derive(Debug)]
pub(super) struct Rail {
    pub(super) ep: RawEp,
    pub(super) counters: Counters,
    /// How many links use each peer. A new connection may begin before the old one has drained.
    users: BTreeMap<FiAddr, usize>,
}

impl Rail {
    pub(super) fn construct(domain: &Domain, receives: usize) -> Result<Self, Error> {
        // Immediates that use up no receive could overrun the completion queue.
        let attr = EpAttr::sleeping().unsolicited_write_recv(false);
        let attr = attr.tx_size(Settings::MAX_QUEUE).rx_size(receives);
        let ep = RawEp::open(&Av::open_with_unique_indexes(domain), &attr)?;
        Ok(Self { ep, counters: Counters::default(), users: BTreeMap::new() })
    }

    pub(super) fn construct_for_data(domain: &Domain) -> Result<Self, Error> {
        let mut rail = Self::construct(domain, DATA_RECEIVES)?;
        rail.ep.take_immediates(&mut Vec::new());
        Ok(rail)
    }

    pub(super) fn insert(&mut self, addr: Addr) -> Result<FiAddr, Error> {
        self.ep.av().insert(addr).inspect(|&peer| *self.users.entry(peer).or_default() += 1)
    }

    pub(super) fn remove(&mut self, peer: FiAddr) {
        let users = self.users.entry(peer).or_insert(1);
        *users -= 1;
        if *users == 0 {
            self.users.remove(&peer);
            _ = self.ep.av().remove(peer);
        }
    }
}
