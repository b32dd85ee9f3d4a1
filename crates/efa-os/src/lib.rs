#![doc = include_str!("../README.md")]
#![warn(clippy::missing_errors_doc)]

pub mod host;
pub mod ipc;
pub mod memory;
pub mod process;
mod sys;
pub mod udp;
pub mod wait;
