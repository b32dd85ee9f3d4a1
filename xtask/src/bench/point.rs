//! What is measured: a test at one size, beside one peer.

pub const K: usize = 1 << 10;
pub const M: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Test {
    Lat,
    Bw,
    /// `Bw`, where the sender writes each buffer and the receiver reads it.
    Touched,
    Write,
    Read,
    Fadd,
    Posted,
    Unexpected,
    Startup,
    /// Resident at the end of `Startup`.
    Memory,
    /// An engine's write of 1,024 pages.
    Pages,
    /// Of an operation of cost.c, or of a side of pages.rs.
    Instructions(&'static str),
}

/// What efa-rs is compared with, which also decides how efa-rs is run.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Peer {
    /// libfabric's `shm` provider.
    Shm,
    Ucx,
    /// UCX on memory that it has allocated, against efa-rs on a memfd.
    UcxMapped,
    /// `memcpy` within a memfd, against efa-rs between two.
    Memcpy,
    /// Open MPI on `Shm`, against Open MPI on efa-rs.
    Mpi,
    /// libfabric's `tcp` provider against our `udp`, on a loopback with this MTU.
    Tcp(u32),
    /// This fabric of the C provider, with both on the emulated adapter.
    Stock(&'static str),
    /// efa-rs at another size.
    Size(usize),
    /// efa-rs's C ABI, against its safe Rust API.
    CAbi,
    /// efa-rs with `FI_THREAD_DOMAIN`, against `FI_THREAD_SAFE`.
    ThreadDomain,
    /// The engine from Rust, against the same from Python.
    Rust,
    /// NIXL's wheel with its UCX backend, against the engine from Python.
    Nixl,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Point {
    pub test: Test,
    /// Bytes in a message, entries in a queue, or peers at start-up.
    pub size: usize,
    pub peer: Peer,
}

impl Test {
    pub fn at(self, size: usize, peer: Peer) -> Point {
        Point { test: self, size, peer }
    }

    pub fn is_stream(self) -> bool {
        matches!(self, Self::Bw | Self::Touched | Self::Write | Self::Read | Self::Pages)
    }
}

impl Peer {
    pub fn name(self) -> String {
        match self {
            Self::Shm => "libfabric shm".into(),
            Self::Ucx => "UCX".into(),
            Self::UcxMapped => "UCX on its own memory".into(),
            Self::Memcpy => "memcpy".into(),
            Self::Mpi => "Open MPI on libfabric shm".into(),
            Self::Tcp(mtu) => format!("libfabric tcp, MTU {mtu}"),
            Self::Stock(fabric) => format!("C provider's {fabric}"),
            Self::Size(size) => format!("efa-rs at {}", short(size)),
            Self::Rust => "the engine from Rust".into(),
            Self::Nixl => "NIXL on UCX".into(),
            Self::CAbi => "C ABI".into(),
            Self::ThreadDomain => "FI_THREAD_DOMAIN".into(),
        }
    }
}

impl Point {
    /// Without the peer.
    pub fn label(&self) -> String {
        let size = short(self.size);
        match self.test {
            Test::Instructions(operation) => format!("instructions {operation}"),
            Test::Touched => format!("bw {size} -c"),
            test => format!("{test:?} {size}").to_lowercase(),
        }
    }

    /// What the peer runs.
    pub fn for_peer(self) -> Self {
        if let Peer::Size(size) = self.peer { Self { size, ..self } } else { self }
    }

    pub fn name(&self) -> String {
        format!("{} vs {}", self.label(), self.peer.name())
    }
}

/// A size as peerbench's options spell it.
pub fn short(size: usize) -> String {
    match size {
        M.. if size.is_multiple_of(M) => format!("{}m", size / M),
        K.. if size.is_multiple_of(K) => format!("{}k", size / K),
        _ => size.to_string(),
    }
}
