//! The socket options and the error queue that quinn-udp does not cover.
//!
//! ```
//! let socket = std::net::UdpSocket::bind("127.0.0.1:0")?;
//! assert!(efa_os::udp::take_datagram_error(&socket).is_none()); // Nothing was sent.
//! # Ok::<(), std::io::Error>(())
//! ```

pub use crate::sys::extras::{take_datagram_error, tune_datagrams};
