//! The registration cache, on `sim`, which never gives out a key twice.

#![allow(unsafe_code)]

#[cfg(all(target_os = "linux", target_env = "gnu"))]
#[macro_use]
extern crate efa_harness_macro;

#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod code;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod limits;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod rig;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod threads;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod unmapping;

fn main() {
    efa_harness::main();
}
