//! Registered memory: regions, the buffers and windows that own them, and the registration cache.

pub(crate) mod allocation;
pub(crate) mod buf;
mod buf_region;
pub(crate) mod hmem;
pub(crate) mod kind;
pub(crate) mod lease;
pub(crate) mod memory;
pub(crate) mod mr;
#[deny(unsafe_code)]
pub(crate) mod mr_cache;
pub(crate) mod mr_guard;
pub(crate) mod part;
pub(crate) mod pinned;
pub(crate) mod region;
pub(crate) mod stager;
pub(crate) mod transfer_key;
pub(crate) mod window;
