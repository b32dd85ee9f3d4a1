//! The extension tables of the C provider: "efa feature ops", "efa domain ops", and the part of
//! "efa gda ops" that addresses peers.

use crate::device::Interconnects;
use crate::{Av, DirectEp, Error, Fabric, FiAddr, LentEp, Mr, RawDirectEp};

/// Queries for features that a version number does not show.
pub trait FeatureOps {
    /// Whether the provider has `feature`, which is true for:
    /// - `"efa-rs"`, which the C provider lacks;
    /// - `"mixed_hmem_iov"`: the ranges of one operation may be in different kinds of memory.
    fn query(feature: &str) -> bool;
}

impl FeatureOps for Fabric {
    fn query(feature: &str) -> bool {
        matches!(feature, "efa-rs" | "mixed_hmem_iov")
    }
}

/// The adapter's attributes of a memory region (`query_mr`).
pub trait MrOps {
    /// Returns the interconnects to the region: none on a software device, or if it is staged.
    ///
    /// # Errors
    /// The adapter's query fails.
    fn interconnects(&self) -> Result<Interconnects, Error>;
}

impl MrOps for Mr {
    fn interconnects(&self) -> Result<Interconnects, Error> {
        let Some(registration) = self.registration() else { return Ok(Interconnects::default()) };
        Ok(self.domain().device().interconnects(registration)?)
    }
}

/// The fields by which a WQE addresses a peer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Target {
    /// The address handle number, valid while the peer is in the address vector.
    pub ahn: u16,
    /// The peer's queue pair number.
    pub qpn: u16,
    /// The peer's Q_Key.
    pub qkey: u32,
}

/// Addressing for GPUDirect Async (`query_addr`). For memory, use
/// [`Desc::lkey`](crate::Desc::lkey).
pub trait GdaOps {
    /// Returns the fields by which a WQE addresses `peer`.
    ///
    /// # Errors
    /// `peer` is unknown, or [`Error::Unsupported`] on a software device.
    fn target(&self, peer: FiAddr) -> Result<Target, Error>;
}

macro_rules! gda_ops {
    ($($ep:ty),*) => {$(
        impl GdaOps for $ep {
            fn target(&self, peer: FiAddr) -> Result<Target, Error> {
                target(self.av(), peer)
            }
        }
    )*};
}

gda_ops!(RawDirectEp, DirectEp, LentEp);

/// A direct endpoint's address vector holds its handles, so the number outlives `handle` here.
fn target(av: &Av, peer: FiAddr) -> Result<Target, Error> {
    let addr = av.lookup(peer)?;
    let ahn = av.domain().device().addr_handle(&addr)?.and_then(|handle| handle.number());
    let ahn = ahn.ok_or(Error::Unsupported("only an EFA adapter has address handles".into()))?;
    Ok(Target { ahn, qpn: addr.qpn, qkey: addr.connid })
}
