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

#[cfg(feature = "tokio")]
mod async_ep;
mod av_ops;
mod ep_ops;
mod extensible;
mod feature;
mod layout;
mod place;
#[allow(unsafe_code)]
mod rail_mr;
mod rail_names;
#[allow(unsafe_code)]
mod rails;
mod raw_rails;
mod transfer;

#[cfg(feature = "tokio")]
pub use async_ep::{AsyncEp, Driven};
pub use av_ops::AvOps;
pub use efa_rdm::*;
pub use ep_ops::{EpOps, Stats};
pub use extensible::{Extensible, FabricTable};
pub use feature::FeatureOps;
pub use layout::{Layout, Segment};
pub use place::Place;
pub use rail_mr::RailMr;
pub use rail_names::{MAX_RAILS, RailAddr, RailDesc};
pub use rails::Rails;
pub use raw_rails::RawRails;
