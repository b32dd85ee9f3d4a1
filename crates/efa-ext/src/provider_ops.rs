//! The extension tables of the C provider: "efa feature ops", "efa domain ops", and the part of
//! "efa gda ops" that addresses peers.

use crate::device::Interconnects;
use crate::{Av, DirectEp, Error, Fabric, FiAddr, LentEp, Mr, RawDirectEp};

/// Tells what this implementation can do, which a version number cannot.
pub trait FeatureOps {
    /// Whether it has `feature`:
    /// - `"efa-rs"`, which the C provider has not;
    /// - `"mixed_hmem_iov"`: the ranges of one operation may be in different kinds of memory.
    fn query(feature: &str) -> bool;
}

impl FeatureOps for Fabric {
    fn query(feature: &str) -> bool {
        matches!(feature, "efa-rs" | "mixed_hmem_iov")
    }
}

/// What the adapter knows about a region.
pub trait MrOps {
    /// Over which interconnects it reaches the region. None on a software device, or if it is staged.
    fn interconnects(&self) -> Result<Interconnects, Error>;
}

impl MrOps for Mr {
    fn interconnects(&self) -> Result<Interconnects, Error> {
        let Some(registration) = self.registration() else { return Ok(Interconnects::default()) };
        Ok(self.domain().device().interconnects(registration)?)
    }
}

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
