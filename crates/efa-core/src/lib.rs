//! libfabric's objects for EFA: fabric, domain, address vector, completion queue and memory.
//!
//! [`Fabric`], [`Domain`], [`Av`] and all memory types are `Send + Sync`. A [`Cq`] is `Send` if its
//! endpoints are, and takes no lock.
//!
//! ```
//! use efa_core::{Buf, Domain, Fabric, Settings};
//!
//! let domain = Domain::open(&Fabric::open(Settings::from_env()?)?, None)?;
//! let mut cache = Buf::new(&domain, 8192)?;
//! cache.fill(7);
//! let cache = cache.share(); // Many sends can now leave it at once.
//! assert_eq!(cache.slice(4096..4100).unwrap()[..], [7; 4]);
//! # Ok::<(), efa_core::Error>(())
//! ```

mod av;
#[allow(unsafe_code)]
mod buf;
mod completion;
mod completions;
mod cq;
mod cq_format;
mod domain;
mod error;
mod fabric;
#[allow(unsafe_code)]
mod iov;
#[allow(unsafe_code)]
mod loans;
#[allow(unsafe_code)]
mod mr;
mod mr_cache;
mod payload;
#[allow(unsafe_code)]
mod pinned;
#[allow(unsafe_code)]
mod region;
mod settings;
#[allow(unsafe_code)]
mod window;

pub use av::{Av, FiAddr};
pub use buf::{Buf, SharedBuf};
pub use completion::{Completion, CqEntry, Flags, Side};
pub use completions::Completions;
pub use cq::{Binding, Cq, CqSource};
pub use cq_format::{ContextFormat, DataFormat, MsgFormat, TaggedFormat};
pub use domain::Domain;
pub use efa_device::{self as device, Access, Addr, Backend, Fault};
pub use error::{Error, PeerError, Refused};
pub use fabric::Fabric;
pub use iov::{Desc, IOV_LIMIT, Iov, IovList, Iovs, MemoryKind};
pub use loans::Loans;
pub use mr::Mr;
pub use payload::{Destination, Payload, Source};
pub use pinned::Pinned;
pub use settings::{Setting, Settings, parse_size};
pub use window::Window;
