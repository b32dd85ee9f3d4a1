//! Mapping a part of another process's memory into this one.

use std::fs::{self, File};
use std::io::{self, ErrorKind};
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;

use memmap2::{Advice, MmapOptions, MmapRaw};
use rustix::fs::{OFlags, SealFlags, fcntl_get_seals, major, minor};

use super::maps::{self, Vma};
use super::{Process, mappable_pages};
use crate::memory::FileRange;

/// A quarter of the mappings that Linux allows a process by default.
const MAX_MAPPINGS: usize = 16_384;

static g_mappings: AtomicUsize = AtomicUsize::new(0);

/// Bytes of another process. Its exit does not unmap them.
#[derive(Debug)]
pub struct PeerMapping {
    map: MmapRaw,
    /// Whether stores are allowed.
    pub is_writable: bool,
    /// Whether the owner cannot shrink the file. If it does, an access raises `SIGBUS`.
    pub is_sealed: bool,
}

impl PeerMapping {
    /// Maps `len` bytes of the [`MappablePages`](crate::memory::MappablePages) of `process`.
    ///
    /// # Errors
    /// The process has no such memory, the kernel forbids the access, or a limit is reached.
    pub fn construct(process: Process, at: FileRange, len: usize) -> io::Result<Self> {
        let file = process.shared_memory(at.number, mappable_pages::LABEL)?.into();
        Self::of_file(&file, at.offset, len, true)
    }

    /// Maps `range` of `process`, if that lies in one shared mapping of a memfd, or of a file in memory
    /// that has all its pages. Reading the list of mappings may take a millisecond.
    ///
    /// # Errors
    /// `Unsupported` for other memory. Or the file cannot be opened, or a limit is reached.
    pub fn construct_by_address(process: Process, range: Range<usize>) -> io::Result<Self> {
        let mut vmas = maps::list_of(process.id())?;
        let vma = vmas.find(|vma| !vma.as_ref().is_ok_and(|vma| vma.pages.end <= range.start));
        let vma = vma.transpose()?.filter(|vma| vma.pages.start <= range.start && !vma.is_private);
        let vma = vma.filter(|vma| range.end <= vma.pages.end).ok_or(ErrorKind::Unsupported)?;
        let is_writable = vma.protection & libc::PROT_WRITE != 0;
        let file = file_of(process, &vma, is_writable)?;
        // A store to a hole raises SIGBUS if the file system is full. That of memfds has no size.
        let size = file.metadata()?;
        if !vma.name.starts_with("/memfd:") && size.blocks() * 512 < size.len() {
            return Err(ErrorKind::Unsupported.into());
        }
        let offset = vma.file.map_or(0, |(.., offset)| offset);
        Self::of_file(
            &file,
            offset + (range.start - vma.pages.start) as u64,
            range.len(),
            is_writable,
        )
    }

    fn of_file(file: &File, offset: u64, len: usize, is_writable: bool) -> io::Result<Self> {
        // Only files in memory have seals.
        let is_sealed = fcntl_get_seals(file)?.contains(SealFlags::SHRINK);
        let (size, page) = file.metadata().map(|it| (it.len(), it.blksize().max(1)))?;
        if offset.checked_add(len as u64).is_none_or(|end| end > size) {
            return Err(ErrorKind::InvalidData.into());
        } else if g_mappings.load(Relaxed) >= MAX_MAPPINGS {
            return Err(ErrorKind::OutOfMemory.into());
        }
        let mut options = MmapOptions::new();
        // The kernel unmaps only whole huge pages.
        options
            .offset(offset)
            .len(((offset + len as u64).next_multiple_of(page) - offset) as usize);
        let map =
            if is_writable { options.map_raw(file) } else { options.map_raw_read_only(file) }?;
        _ = map.advise(Advice::DontDump);
        g_mappings.fetch_add(1, Relaxed);
        Ok(Self { map, is_writable, is_sealed })
    }

    /// Returns the first byte. The rest of the pages that the bytes touch is mapped too.
    #[inline]
    pub fn as_ptr(&self) -> *mut u8 {
        self.map.as_mut_ptr()
    }
}

impl Drop for PeerMapping {
    fn drop(&mut self) {
        g_mappings.fetch_sub(1, Relaxed);
    }
}

/// Opens the file of `vma`: by its name, by a descriptor of `process`, or with privilege by the mapping.
fn file_of(process: Process, vma: &Vma, is_writable: bool) -> io::Result<File> {
    let (device, inode, _) = vma.file.as_ref().ok_or(ErrorKind::Unsupported)?;
    let is_it = |it: &fs::Metadata| {
        let its_device = format!("{:02x}:{:02x}", major(it.dev()), minor(it.dev()));
        it.is_file() && it.ino() == *inode && its_device == *device
    };
    let (id, Range { start, end }) = (process.id(), &vma.pages);
    let descriptors = fs::read_dir(format!("/proc/{id}/fd"))?.flatten().map(|entry| entry.path());
    // Looking at any other file could block on its file system.
    let named = descriptors.filter(|path| fs::read_link(path).is_ok_and(|to| to == *vma.name));
    let in_shm = vma.name.starts_with("/dev/shm/").then(|| vma.name.clone().into());
    let mut paths = in_shm
        .into_iter()
        .chain(named)
        .chain([format!("/proc/{id}/map_files/{start:x}-{end:x}").into()]);
    let mode = if is_writable { OFlags::RDWR } else { OFlags::RDONLY };
    let opened = paths.find_map(|path| {
        fs::metadata(&path).ok().filter(is_it)?;
        let flags = mode | OFlags::CLOEXEC | OFlags::NONBLOCK | OFlags::NOCTTY;
        let file = File::from(rustix::fs::open(&path, flags, rustix::fs::Mode::empty()).ok()?);
        file.metadata().is_ok_and(|it| is_it(&it)).then_some(file)
    });
    opened.ok_or(ErrorKind::NotFound.into())
}
