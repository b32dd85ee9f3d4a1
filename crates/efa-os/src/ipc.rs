//! Control connections and shared memory between processes of one user on one host.
//!
//! ```
//! use efa_os::ipc::{Link, Listener, Message};
//!
//! let name = format!("example/{:x}", efa_os::host::random());
//! let listener = Listener::construct(&name)?;
//! Link::construct(&name)?.send(b"hello", None)?;
//! let mut link = listener.accept()?.expect("a connection is pending");
//! assert!(matches!(link.recv(&mut [0; 8]), Message::Some(5, None)));
//! # Ok::<(), std::io::Error>(())
//! ```

#[allow(unsafe_code)]
mod shared;

pub use shared::{Shareable, Shared};

pub use crate::sys::extras::{
    HAS_SPARSE_MEMORY, WakeSocket, handle_number, is_near_descriptor_limit, user_secret,
};
pub use crate::sys::native::{Handle, Link, Listener};

/// The result of [`Link::recv`].
#[derive(Debug)]
pub enum Message {
    /// No message is waiting.
    None,
    /// A message of this length, and the handle that was sent with it, if any.
    Some(usize, Option<Handle>),
    /// The other end has closed, and all its messages have been read.
    End,
}
