//! The registration cache, on `sim`, which never gives out a key twice.

#![cfg(all(target_os = "linux", target_env = "gnu"))]
#![allow(unsafe_code)]

mod code;
mod limits;
mod rig;
mod threads;
mod unmapping;
