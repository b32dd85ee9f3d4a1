//! What comes over a [`Link`](super::Link).

use super::Handle;

/// What [`Link::recv`](super::Link::recv) found.
#[derive(Debug)]
pub enum Message {
    /// Nothing yet.
    None,
    /// A message of this length, perhaps with a handle.
    Some(usize, Option<Handle>),
    /// The other end has gone, and all its messages have been read.
    End,
}
