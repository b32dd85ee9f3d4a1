//! The C provider's "efa feature ops".

use crate::Fabric;

/// Tells what this implementation can do, which a version number cannot.
pub trait FeatureOps {
    /// Whether it has `feature`. `"efa-rs"` is true here and false in the C provider.
    fn query(feature: &str) -> bool;
}

impl FeatureOps for Fabric {
    fn query(feature: &str) -> bool {
        feature == "efa-rs"
    }
}
