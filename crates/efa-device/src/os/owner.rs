//! What a `fork` means for objects that a child shares with its parent.

/// The process that made something. A forked child has a copy, and must leave the original alone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(u32);

impl Default for Owner {
    /// This process.
    fn default() -> Self {
        Self(std::process::id())
    }
}

impl Owner {
    /// `false` in a forked child. On Linux it costs a system call.
    pub fn is_this_process(self) -> bool {
        self == Self::default()
    }
}
