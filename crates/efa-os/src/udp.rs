//! The socket options and the error queue that quinn-udp does not cover.

pub use crate::sys::extras::{take_datagram_error, tune_datagrams};
