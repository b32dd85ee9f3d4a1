#![doc = include_str!("../README.md")]
#![allow(missing_docs)]

pub mod host;
pub mod ipc;
pub mod memory;
pub mod process;
mod sys;
#[cfg(test)]
mod tests;
pub mod udp;
pub mod wait;
