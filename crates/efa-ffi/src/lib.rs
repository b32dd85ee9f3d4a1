#![doc = include_str!("../README.md")]
//!
//! ## Inside
//!
//! Each entry point converts its arguments, calls one method of the layers below and maps the
//! result, all inside `boundary::c_call`. It trusts its caller as far as libfabric's manual does:
//! a pointer that is not null is valid, and the domain's threading model is kept.

#![cfg(target_os = "linux")]
// This crate is the C boundary.
#![allow(unsafe_code)]

mod abi;
#[cfg(test)]
mod abi_check;
mod av;
mod boundary;
mod caps;
mod cntr;
mod cq;
mod domain;
mod ep;
mod ep_type;
mod eq;
mod err_data;
mod errno;
mod extensible;
mod extension;
mod fabric;
mod gda_cq;
mod info;
mod libfabric;
mod lock;
mod log;
mod mr;
mod nic;
mod object;
mod provider;
mod rails;
mod stats;
mod tables;
mod text;
mod wait;
