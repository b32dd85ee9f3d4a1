#![doc = include_str!("../README.md")]
//!
//! ## Inside
//!
//! Each entry point converts its arguments, calls one method of the layers below and maps the
//! result, all inside `boundary::guard`. It trusts its caller as far as libfabric's manual does:
//! a pointer that is not null is valid, and the domain's threading model is kept.

#![cfg(target_os = "linux")]
// This crate is the C boundary.
#![allow(unsafe_code)]

mod abi;
mod atomic;
mod av;
mod biased_lock;
mod boundary;
mod cntr;
mod cq;
mod domain;
mod driver;
mod ep;
mod eq;
mod err_data;
mod errno;
mod extension;
mod fabric;
mod guarded;
mod host;
mod info;
mod kind;
mod lent_cq;
mod log;
mod mr;
mod nic;
mod object;
mod provider;
mod rails;
mod rails_mr;
mod text;
mod wait;
