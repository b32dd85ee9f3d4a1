//! All of efa-rs under one name, and the extensions that libfabric has no call for.
//!
//! An extension is a table of operations that an object offers under a name. In Rust the table is a
//! trait, such as [`FeatureOps`]. C programs ask `fi_open_ops` for it, which consults [`Extensible`].
//!
//! ```
//! use efa_ext::{Extensible, Fabric, FabricTable, FeatureOps};
//!
//! assert!(Fabric::query("efa-rs"));
//! assert_eq!(Fabric::table("efa feature ops")?, FabricTable::Features);
//! # Ok::<(), efa_ext::Error>(())
//! ```

mod extensible;
mod feature;

pub use efa_rdm::*;
pub use extensible::{Extensible, FabricTable};
pub use feature::FeatureOps;
