//! Control connections and shared memory between processes of one user on one host.

#[allow(unsafe_code)]
mod shared;

pub use shared::{Shareable, Shared};

pub use crate::sys::extras::{
    HAS_SPARSE_MEMORY, handle_number, is_near_descriptor_limit, user_secret,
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
