#![doc = include_str!("../README.md")]

#[allow(unsafe_code)]
mod driver;
#[allow(unsafe_code)]
mod gpu;

pub use gpu::{Dmabuf, Gpu};
