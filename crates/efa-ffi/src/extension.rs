//! The C entry points of the extensions in [`efa_ext`]. `docs/extensions.md` shows how to add one.

mod av;
mod ep;
pub mod tables;
pub mod upstream;
