//! Processes and threads: `fork`, `exec`, descriptor limits, and access to a peer's memory.
//!
//! ```
//! let (sender, receiver) = std::sync::mpsc::channel();
//! let thread = efa_os::process::Thread::construct(c"example", move || _ = sender.send(7))?;
//! drop(thread); // Joins it.
//! assert_eq!(receiver.try_recv(), Ok(7));
//! # Ok::<(), std::io::Error>(())
//! ```

mod ticker;

pub use ticker::Ticker;

pub use crate::sys::extras::{
    ExitPipe, ExitWatch, HAS_PEER_MEMORY, HAS_PRELOAD, MemoryFile, PeerMapping, PidFd, Process,
    ProcessId, Restartable, Thread, exec, link_privately,
};
pub use crate::sys::native::{descriptor_limit, is_descriptor_limit, max_descriptors};

/// Where in its process an [`ExitPipe`] is found.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct ExitPipeId {
    /// The number of its descriptor.
    pub number: u32,
    /// Its inode, which tells it from a later file with that number.
    pub inode: u64,
}

/// The process that created an object. A forked child inherits a copy of the object, and must not
/// release what the parent still uses.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Owner(u32);

impl Default for Owner {
    /// Returns the calling process.
    fn default() -> Self {
        Self(std::process::id())
    }
}

impl Owner {
    /// Returns `false` in a forked child. On Linux this costs a system call.
    pub fn is_this_process(self) -> bool {
        self == Self::default()
    }
}
