//! The C entry points of the extensions in [`efa_ext`]. `docs/extensions.md` shows how to add one.

mod av;
mod ep;
mod memory;
pub mod tables;
pub mod upstream;
