//! Runs the Rust code of README.md and docs/ as doctests. The build script finds the pages.

#[cfg(doctest)]
include!(concat!(env!("OUT_DIR"), "/pages.rs"));
