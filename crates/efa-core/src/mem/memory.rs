//! Memory that the application has allocated, together with its owner.

use std::any::Any;
use std::fmt;
use std::ptr::NonNull;

use bytemuck::Pod;
use efa_device::PciAddr;
use efa_hmem::Accelerator;

use crate::MemoryKind;

/// The application's own memory, handed over to be registered as a [`Region`](crate::Region).
/// Nothing is copied, and the owner comes back unchanged but for its bytes.
///
/// ```
/// use efa_core::Memory;
///
/// let memory = Memory::new(vec![0_f32; 1024]);
/// assert_eq!(memory.size(), 4096);
/// assert_eq!(memory.into_owner::<Vec<f32>>().unwrap().len(), 1024);
/// ```
pub struct Memory {
    /// A box, held as a pointer so that moving it leaves the borrow of its bytes valid.
    owner: NonNull<dyn Any + Send>,
    pub(super) at: *mut u8,
    len: usize,
    pub(super) kind: MemoryKind,
    pub(super) dmabuf: Option<(i32, u64)>,
    pub(super) is_writable: bool,
}

// SAFETY: the owner is `Send`, and its bytes are plain data.
unsafe impl Send for Memory {}
// SAFETY: `&Memory` reaches neither the owner nor the bytes.
unsafe impl Sync for Memory {}

/// Memory that is known only by its address, for [`Memory::from_raw`].
#[derive(Clone, Copy, Debug, Default)]
pub struct DeviceMemory {
    /// Where the memory is.
    pub kind: MemoryKind,
    /// The address of the first byte. For [`MemoryKind::Dmabuf`], any number by which to name it.
    pub addr: usize,
    /// The length in bytes.
    pub len: usize,
    /// The descriptor of a dmabuf that has the bytes, and their offset in it.
    pub dmabuf: Option<(i32, u64)>,
    /// Whether the bytes must not be written.
    pub is_read_only: bool,
}

impl Memory {
    /// Takes anything that owns a mutable slice, such as a `Vec`, a `Box<[T]>` or a memory map.
    // lint-naming: allow(forbidden-verb) it is a box, whose `Drop` only drops the owner
    pub fn new<T: Pod, O: AsMut<[T]> + Send + 'static>(owner: O) -> Self {
        let (mut memory, mut owner) = Self::empty(owner);
        // SAFETY: the box was just made, and is not used again while its bytes are.
        let bytes = unsafe { owner.as_mut() }.as_mut();
        (memory.len, memory.is_writable) = (size_of_val(bytes), true);
        memory.at = bytes.as_mut_ptr().cast();
        memory
    }

    /// Takes anything that owns a slice, such as `Bytes` or an `Arc<[T]>`. It is never written.
    pub fn read_only<T: Pod, O: AsRef<[T]> + Send + 'static>(owner: O) -> Self {
        let (mut memory, owner) = Self::empty(owner);
        // SAFETY: the box was just made, and is not used again while its bytes are.
        let bytes = unsafe { owner.as_ref() }.as_ref();
        (memory.at, memory.len) = (bytes.as_ptr().cast_mut().cast(), size_of_val(bytes));
        memory
    }

    /// Takes a device pointer, a dmabuf or foreign host memory, with an `owner` that keeps it alive.
    ///
    /// # Safety
    /// `raw` is true of the memory, and its dmabuf is open, until `owner` is dropped or returned.
    /// Until then no Rust reference covers the bytes, and nothing changes them while a
    /// [`Part`](crate::Part) lends them as a slice.
    pub unsafe fn from_raw(raw: DeviceMemory, owner: impl Send + 'static) -> Self {
        let mut memory = Self::empty(owner).0;
        (memory.at, memory.len) = (std::ptr::with_exposed_provenance_mut(raw.addr), raw.len);
        (memory.kind, memory.dmabuf, memory.is_writable) =
            (raw.kind, raw.dmabuf, !raw.is_read_only);
        memory
    }

    fn empty<O: Send + 'static>(owner: O) -> (Self, NonNull<O>) {
        let (owner, at) = (NonNull::from(Box::leak(Box::new(owner))), std::ptr::dangling_mut());
        let kind = MemoryKind::Host;
        (Self { owner, at, len: 0, kind, dmabuf: None, is_writable: false }, owner)
    }

    /// Returns the length in bytes.
    pub fn size(&self) -> usize {
        self.len
    }

    /// Returns the PCI function of the NVIDIA GPU that has the memory.
    pub fn gpu(&self) -> Option<PciAddr> {
        let range = self.at.addr()..self.at.addr().checked_add(self.len.max(1))?;
        Accelerator::prepare(self.kind.iface()?, &range).ok()??.pci_addr()
    }

    /// Returns the NUMA node of host memory, if its first, middle and last page agree.
    pub fn numa_node(&self) -> Option<usize> {
        let last = self.len.checked_sub(1).filter(|_| self.kind == MemoryKind::Host)?;
        let node = |offset| efa_os::memory::numa_node(self.at.addr().wrapping_add(offset));
        node(0).filter(|&first| [last / 2, last].map(node) == [Some(first); 2])
    }

    /// Gives the owner back.
    ///
    /// # Errors
    /// Returns `self` if the owner is not an `O`.
    pub fn into_owner<O: 'static>(self) -> Result<O, Self> {
        // SAFETY: the box is valid. A `Region` gives its memory up only when it has no user left.
        if !unsafe { self.owner.as_ref() }.is::<O>() {
            return Err(self);
        }
        let owner = std::mem::ManuallyDrop::new(self).owner.cast::<O>();
        // SAFETY: the box holds an `O`, and `self` will not free it.
        Ok(*unsafe { Box::from_raw(owner.as_ptr()) })
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: `empty` made the box, and nothing else frees it.
        drop(unsafe { Box::from_raw(self.owner.as_ptr()) });
    }
}

impl<T: Pod + Send> From<Vec<T>> for Memory {
    fn from(owner: Vec<T>) -> Self {
        Self::new::<T, _>(owner)
    }
}

impl<T: Pod + Send> From<Box<[T]>> for Memory {
    fn from(owner: Box<[T]>) -> Self {
        Self::new::<T, _>(owner)
    }
}

impl fmt::Debug for Memory {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} bytes of {} memory at {:p}", self.len, self.kind, self.at)
    }
}
