//! The C provider's "efa feature ops".

use crate::Fabric;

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
