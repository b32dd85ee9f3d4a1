//! Memory that other processes of this user can map. All of it lies in one sparse memfd, so that it
//! costs one descriptor. No offset is used twice, so a stale mapping never shows a later allocation.

use std::cell::Cell;
use std::collections::BTreeMap;
use std::io::{self, ErrorKind};
use std::mem::ManuallyDrop;
use std::ops::Range;
use std::os::fd::{AsRawFd, OwnedFd};
use std::sync::{Mutex, MutexGuard, OnceLock, PoisonError};

use memmap2::{MmapOptions, MmapRaw, UncheckedAdvice};
use rustix::fs::{self, MemfdFlags, SealFlags};
use rustix::process::{Resource, getrlimit};

use super::fork;
use crate::memory::FileRange;

pub(super) const LABEL: &str = "efa-memory";
/// A quarter of the mappings that Linux allows a process by default.
const MAX_ALLOCATIONS: usize = 16_384;

struct Arena {
    file: Option<OwnedFd>,
    end: u64,
    /// The length and the offset of each allocation, by its address.
    allocations: BTreeMap<usize, (usize, u64)>,
}

const EMPTY: Arena = Arena { file: None, end: 0, allocations: BTreeMap::new() };

static g_arena: Mutex<Arena> = Mutex::new(EMPTY);
static g_is_hooked: OnceLock<bool> = OnceLock::new();

thread_local! {
    /// Holds the lock across a `fork`. A destructor here would keep the library loaded.
    static g_forking: Cell<Option<ManuallyDrop<MutexGuard<'static, Arena>>>> = const { Cell::new(None) };
}

fn arena() -> MutexGuard<'static, Arena> {
    g_arena.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Zeroed pages that a peer on this host can map. A forked child gets a private mapping of them: its
/// stores stay its own, but it sees the parent's in the pages that it has not written.
#[derive(Debug)]
pub struct MappablePages(MmapRaw);

impl MappablePages {
    /// Allocates at least `len` bytes.
    ///
    /// # Errors
    /// They exceed the machine's memory, or a limit on descriptors, mappings or file sizes.
    pub fn construct(len: usize) -> io::Result<Self> {
        // SAFETY: `before_fork` takes the one lock that `in_child` needs.
        unsafe {
            fork::register_once(&g_is_hooked, [Some(before_fork), Some(in_parent), Some(in_child)])
        }?;
        // Linux does not account for a memfd until its pages are touched.
        let system = rustix::system::sysinfo();
        let fits = len as u64 <= (system.totalram as u64).saturating_mul(system.mem_unit.into());
        let mut arena = arena();
        let len = if fits { len.next_multiple_of(rustix::param::page_size()) } else { 0 };
        let (offset, end) = (arena.end, arena.end + len as u64);
        // Growing a file past its limit raises a signal.
        let is_allowed = getrlimit(Resource::Fsize).current.is_none_or(|limit| end <= limit);
        if !fits || !is_allowed || arena.allocations.len() == MAX_ALLOCATIONS {
            return Err(ErrorKind::OutOfMemory.into());
        }
        let file = arena.file.take().map_or_else(new_file, Ok)?;
        let file = arena.file.insert(file);
        fs::ftruncate(&*file, end)?;
        let map = MmapOptions::new().offset(offset).len(len).map_raw(&*file);
        arena.end = end;
        let map = map?;
        arena.allocations.insert(map.as_ptr().addr(), (len, offset));
        Ok(Self(map))
    }

    /// Returns the first byte.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.0.as_mut_ptr()
    }

    /// Returns where a peer finds `range`, if that lies within one allocation.
    pub fn locate(range: Range<usize>) -> Option<FileRange> {
        let arena = arena();
        let (start, (len, offset)) = arena.allocations.range(..=range.start).next_back()?;
        let number = arena.file.as_ref().filter(|_| range.end <= start + len)?.as_raw_fd() as u32;
        Some(FileRange { number, offset: offset + (range.start - start) as u64 })
    }
}

impl Drop for MappablePages {
    fn drop(&mut self) {
        // A child does not find what it has inherited, and so leaves the parent's pages alone.
        if arena().allocations.remove(&self.as_ptr().addr()).is_some() {
            // SAFETY: the advice only zeroes the pages, which nothing refers to any more.
            _ = unsafe { self.0.unchecked_advise(UncheckedAdvice::Remove) };
        }
    }
}

fn new_file() -> io::Result<OwnedFd> {
    let file = fs::memfd_create(LABEL, MemfdFlags::CLOEXEC | MemfdFlags::ALLOW_SEALING)?;
    fs::fcntl_add_seals(&file, SealFlags::SHRINK | SealFlags::SEAL)?;
    Ok(file)
}

extern "C" fn before_fork() {
    g_forking.set(Some(ManuallyDrop::new(arena())));
}

extern "C" fn in_parent() {
    drop(g_forking.take().map(ManuallyDrop::into_inner));
}

extern "C" fn in_child() {
    let Some(mut arena) = g_forking.take().map(ManuallyDrop::into_inner) else { return };
    let Arena { file, allocations, .. } = std::mem::replace(&mut *arena, EMPTY);
    let fd = file.as_ref().map_or(-1, AsRawFd::as_raw_fd);
    for (&start, &(len, offset)) in &allocations {
        let (rights, flags) = (
            libc::PROT_READ | libc::PROT_WRITE,
            libc::MAP_PRIVATE | libc::MAP_FIXED | libc::MAP_NORESERVE,
        );
        // SAFETY: the new mapping has the bytes of the one that it replaces, and this is the only
        // thread. If it fails, the child must lose the pages rather than write the parent's.
        unsafe {
            if libc::mmap(start as *mut _, len, rights, flags, fd, offset as _) == libc::MAP_FAILED
            {
                libc::mprotect(start as *mut _, len, libc::PROT_READ);
            }
        }
    }
    // Only calls that are safe in a signal handler may be made here, and freeing is not one.
    std::mem::forget(allocations);
}
