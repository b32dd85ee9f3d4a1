//! Memory that a device may reach by itself.

use std::any::Any;

bitflags::bitflags! {
    /// What a device may do with registered memory, besides reading it for local requests.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    pub struct Access: u8 {
        /// Store the result of an RDMA read in it.
        const LOCAL_WRITE = 1;
        /// Let peers write it.
        const REMOTE_WRITE = 2;
        /// Let peers read it.
        const REMOTE_READ = 4;
        /// Let the receiver of a long message read it by RDMA. To a device this is `REMOTE_READ`.
        const SEND = 8;
    }
}

/// A range of memory to register.
#[derive(Clone, Copy, Debug)]
pub struct Memory {
    addr: usize,
    len: usize,
    access: Access,
    dmabuf: Option<(i32, u64)>,
}

impl Memory {
    /// Describes the `len` bytes at `at`.
    ///
    /// # Safety
    /// Until every [`Registration`] made from the result is dropped, whatever peers do to the range
    /// under `access` breaks no reference, and the range stays mapped. Only on a device that
    /// [gains from caching](crate::Device::gains_from_caching) may it be unmapped earlier: an
    /// adapter holds its pages, and on `sim` no request may then name its keys.
    pub unsafe fn new(at: *mut u8, len: usize, access: Access) -> Self {
        Self { addr: at.expose_provenance(), len, access, dmabuf: None }
    }

    /// Says that the range is the dmabuf with the descriptor `fd`, from `offset` on. An adapter then
    /// reaches it through that, and its addresses need only name it.
    ///
    /// # Safety
    /// `fd` stays open until the range is registered, and the promises of [`new`](Self::new) hold
    /// for that part of the dmabuf.
    pub unsafe fn with_dmabuf(self, fd: i32, offset: u64) -> Self {
        Self { dmabuf: Some((fd, offset)), ..self }
    }

    /// Returns the descriptor and the offset, if the memory is a dmabuf.
    pub fn dmabuf(&self) -> Option<(i32, u64)> {
        self.dmabuf
    }

    /// Returns the addresses covered.
    pub fn range(&self) -> std::ops::Range<usize> {
        self.addr..self.addr.saturating_add(self.len)
    }

    /// Returns what the device may do.
    pub fn access(&self) -> Access {
        self.access
    }
}

/// A device's keys to a range of memory. Dropping it revokes them.
#[derive(Debug)]
pub struct Registration {
    lkey: u32,
    rkey: u32,
    /// The backend's own region, whose `Drop` revokes the keys. Only `verbs` reads it.
    #[allow(dead_code)]
    pub(crate) region: Box<dyn Any + Send + Sync>,
}

impl Registration {
    /// For backends: dropping `region` must end the device's use of the keys before it returns.
    pub(crate) fn construct(lkey: u32, rkey: u32, region: impl Any + Send + Sync) -> Self {
        Self { lkey, rkey, region: Box::new(region) }
    }

    /// Returns the key for local requests.
    pub fn lkey(&self) -> u32 {
        self.lkey
    }

    /// Returns the key for peers' RDMA requests.
    pub fn rkey(&self) -> u32 {
        self.rkey
    }
}

/// The ids of the interconnects over which an adapter reaches registered memory, where it knows
/// them.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Interconnects {
    /// The interconnect for storing a received message.
    pub recv: Option<u16>,
    /// The interconnect for an RDMA read.
    pub rdma_read: Option<u16>,
    /// The interconnect for storing a peer's RDMA write.
    pub rdma_recv: Option<u16>,
}
