#![doc = include_str!("../README.md")]
#![warn(clippy::missing_errors_doc)]

#[allow(unsafe_code)]
mod driver;
#[allow(unsafe_code)]
mod gpu;

pub use gpu::{Dmabuf, Gpu};
