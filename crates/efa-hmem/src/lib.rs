#![doc = include_str!("../README.md")]
#![warn(clippy::missing_errors_doc)]
// Every module but `iface` calls a C library.
#![allow(unsafe_code)]

#[macro_use]
mod library;

mod accelerator;
mod bounce_buf;
mod cuda;
mod dmabuf;
mod gdr_mapping;
mod gpu;
#[deny(unsafe_code)]
mod iface;
mod neuron;
mod rocr;
mod sample;

pub use accelerator::Accelerator;
pub use bounce_buf::BounceBuf;
pub use dmabuf::Dmabuf;
pub use gdr_mapping::GdrMapping;
pub use iface::Iface;
pub use sample::Sample;
