#![doc = include_str!("../README.md")]
#![cfg(target_os = "linux")]
//!
//! ## The entry point
//!
//! libfabric calls the library's only export, `fi_prov_ini`, which returns the `fi_provider`. In a
//! process that has not loaded libfabric it returns null:
//!
//! ```
//! use efa_fi as _;
//!
//! unsafe extern "C" {
//!     safe fn fi_prov_ini() -> *const std::ffi::c_void;
//! }
//! assert!(fi_prov_ini().is_null());
//! ```
//!
//! ## Inside
//!
//! An entry point converts its arguments, calls one method of the layers below and maps the result.
//! It trusts the application as libfabric's manual does: a pointer that is not null is valid, and
//! the domain's threading model is kept. No module uses one from a higher row:
//!
//! | Modules | Role |
//! |---|---|
//! | `provider`, `tables` | `fi_prov_ini`, and the ops tables that open objects |
//! | `extension`, `info` | `fi_open_ops` tables and `fi_getinfo` |
//! | `ep`, `rails`, `av`, `mr`, `cntr`, `cq`, `domain`, `eq`, `fabric`, ... | One object each |
//! | `object`, `wait`, `err_data`, `ep_type`, `lock`, `libfabric`, ... | What objects share |
//! | `boundary`, `errno`, `abi` | Argument checks, error numbers and C declarations |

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
mod hw_cntr;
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
