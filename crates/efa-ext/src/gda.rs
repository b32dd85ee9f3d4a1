//! The part of the C provider's "efa gda ops" that names peers. [`LentEp`] has the rings.

use crate::{Av, DirectEp, Error, FiAddr, LentEp, RawDirectEp};

/// How a request to an adapter names a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The number of its address handle, valid while the peer is in the address vector.
    pub ahn: u16,
    /// Its queue pair.
    pub qpn: u16,
    /// Its queue key.
    pub qkey: u32,
}

/// The adapter's own names for things. A region's is [`Desc::lkey`](crate::Desc::lkey).
pub trait GdaOps {
    /// How a request names `peer`. [`Error::Unsupported`] on a software device.
    fn target(&self, peer: FiAddr) -> Result<Target, Error>;
}

impl GdaOps for RawDirectEp {
    fn target(&self, peer: FiAddr) -> Result<Target, Error> {
        target(self.av(), peer)
    }
}

impl GdaOps for DirectEp {
    fn target(&self, peer: FiAddr) -> Result<Target, Error> {
        target(self.av(), peer)
    }
}

impl GdaOps for LentEp {
    fn target(&self, peer: FiAddr) -> Result<Target, Error> {
        target(self.av(), peer)
    }
}

/// The address vector of a direct endpoint holds its handles, so the number outlasts this one.
fn target(av: &Av, peer: FiAddr) -> Result<Target, Error> {
    let addr = av.lookup(peer)?;
    let ahn = av.domain().device().addr_handle(&addr)?.and_then(|handle| handle.number());
    let ahn = ahn.ok_or(Error::Unsupported("only an EFA adapter has address handles".into()))?;
    Ok(Target { ahn, qpn: addr.qpn, qkey: addr.connid })
}
