//! The pages that are kept out of one `fork`, and the child's copies of them.
//!
//! A registered buffer shares its first and last page with other data. So from the copying until
//! the child has its pages, nothing here uses the heap or thread-local storage.

use std::ffi::c_long;
use std::ops::Range;
use std::sync::atomic::Ordering::SeqCst;
use std::sync::atomic::{AtomicPtr, AtomicUsize};
use std::{fs, ptr, slice};

use libc::{SYS_madvise, SYS_mmap, SYS_mprotect, SYS_mremap, SYS_munmap};

use crate::sys::linux::maps::{Vma, pages_of};

/// More bytes than the stack frames between [`plan`] and the caller of `fork`.
const FRAMES: usize = 2048;

/// The pieces of the `fork` in progress, in a mapping of their own.
static g_pieces: AtomicPtr<Piece> = AtomicPtr::new(ptr::null_mut());
static g_count: AtomicUsize = AtomicUsize::new(0);

/// A run of registered pages within one mapping.
#[derive(Clone, Copy)]
pub(super) struct Piece {
    at: usize,
    len: usize,
    protection: i32,
    /// The pages hold the frames of `fork` itself, so a copy would be out of date.
    is_live_stack: bool,
    /// The address of the child's copy. Without a copy, the child lacks the pages.
    copy: Option<usize>,
}

/// Copies the pieces, and hides them from the next `fork`.
///
/// # Safety
/// No other thread is between this and the [`discard`] or [`put_in_place`] that follows it.
pub(super) unsafe fn prepare(planned: Vec<Piece>) {
    let Some(table) = map(size_of_val(&*planned)) else {
        // There is nothing to hide, or no memory for the means to undo it.
        return planned.iter().for_each(|piece| piece.advise(libc::MADV_DONTFORK));
    };
    let (table, count) = (ptr::with_exposed_provenance_mut::<Piece>(table), planned.len());
    // SAFETY: the mapping is new, page-aligned, and as long as `planned`.
    let pieces = unsafe {
        table.copy_from_nonoverlapping(planned.as_ptr(), count);
        slice::from_raw_parts_mut(table, count)
    };
    drop(planned);
    g_pieces.store(table, SeqCst);
    g_count.store(count, SeqCst);
    for piece in &mut *pieces {
        piece.copy = if piece.is_live_stack { None } else { piece.make_copy() };
        piece.advise(libc::MADV_DONTFORK);
    }
    // Other threads have had time to change what lies beside the buffers.
    let page = rustix::param::page_size();
    for piece in pieces {
        _ = [0, piece.len - page].map(|at| piece.copy.map(|to| piece.copy_part(to, at..at + page)));
    }
}

/// Frees the copies, and lets later forks see the pages again.
///
/// # Safety
/// This is the parent, and the calling thread has called [`prepare`].
pub(super) unsafe fn discard() {
    let undo = |piece: &Piece| {
        piece.advise(libc::MADV_DOFORK);
        // SAFETY: `make_copy` mapped the copy, and only this piece refers to it.
        piece.copy.map(|copy| unsafe { call(SYS_munmap, [copy, piece.len, 0, 0, 0]) });
    };
    // SAFETY: the contract says that this thread prepared the pieces, so no other uses them.
    unsafe { finish(undo) };
}

/// Moves the copies to their addresses. Returns `false` if that was done already.
///
/// # Safety
/// This is the child of a `fork` that followed [`prepare`].
pub(super) unsafe fn put_in_place() -> bool {
    let moving = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize;
    let put = |&Piece { at, len, protection, copy, .. }: &Piece| {
        let Some(copy) = copy else { return };
        // SAFETY: only this piece refers to the copy, and `MADV_DONTFORK` left `at` unmapped.
        unsafe {
            call(SYS_mprotect, [copy, len, protection as usize, 0, 0]);
            call(SYS_mremap, [copy, len, len, moving, at]);
        }
    };
    // SAFETY: a forked child has only this thread.
    unsafe { finish(put) }
}

/// Visits the pieces and frees their table. Returns `false` if there was none.
///
/// # Safety
/// No other thread uses the pieces.
unsafe fn finish(each: impl Fn(&Piece)) -> bool {
    let (table, count) = (g_pieces.swap(ptr::null_mut(), SeqCst), g_count.load(SeqCst));
    if !table.is_null() {
        // SAFETY: `prepare` mapped and initialized `count` pieces, and the swap made them ours.
        unsafe {
            slice::from_raw_parts(table, count).iter().for_each(each);
            call(SYS_munmap, [table.addr(), count * size_of::<Piece>(), 0, 0, 0]);
        }
    }
    !table.is_null()
}

/// Returns the pages of `ranges` that a `fork` would share copy-on-write. No two pieces overlap.
pub(super) fn plan(mut ranges: Vec<Range<usize>>) -> Vec<Piece> {
    ranges.sort_by_key(|range| range.start);
    let mut pieces = Vec::<Piece>::new();
    let frames = (&raw const pieces).addr()..(&raw const pieces).addr() + FRAMES;
    for (vma, page) in if ranges.is_empty() { Vec::new() } else { copied_on_write() } {
        for pages in ranges.iter().map(|range| pages_of(range, page)) {
            let done = pieces.last().map_or(0, |last| last.at + last.len);
            let (at, end) =
                (pages.start.max(vma.pages.start).max(done), pages.end.min(vma.pages.end));
            let (protection, is_live_stack) =
                (vma.protection, at < frames.end && frames.start < end);
            let piece = || Piece { at, len: end - at, protection, is_live_stack, copy: None };
            pieces.extend((at < end).then(piece));
        }
    }
    if pieces.iter().any(|piece| piece.is_live_stack) {
        tracing::warn!(
            "the child of this `fork` will crash, since a registered buffer shares a page with the \
             stack: move the buffer to the heap, or use Linux 5.13 or later"
        );
    }
    pieces
}

/// Returns the private mappings, each with its page size. Without `/proc`, all memory counts.
fn copied_on_write() -> Vec<(Vma, usize)> {
    const ALL: &[u8] = b"0-7fffffffffffffff rw-p 0 00:00 0";
    let text = fs::read("/proc/self/smaps").unwrap_or_else(|_| ALL.into());
    let mut all = Vec::<(Vma, usize)>::new();
    for line in String::from_utf8_lossy(&text).lines() {
        let mut words = line.split_whitespace();
        match (words.next(), all.last_mut()) {
            (Some("KernelPageSize:"), Some((_, page))) => {
                *page =
                    words.next().and_then(|it| it.parse().ok()).map_or(*page, |k: usize| k << 10);
            }
            // A child does not inherit these mappings, or gets zeros, or they map a device.
            (Some("VmFlags:"), Some((vma, _))) => {
                vma.is_private &= !words.any(|flag| ["dc", "wf", "io", "pf"].contains(&flag));
            }
            _ => all.extend(Vma::parse(line.as_bytes()).zip(Some(rustix::param::page_size()))),
        }
    }
    all.retain(|(vma, _)| vma.is_private);
    all
}

impl Piece {
    fn advise(&self, advice: i32) {
        // SAFETY: advice about `fork` changes nothing in this process.
        unsafe { call(SYS_madvise, [self.at, self.len, advice as usize, 0, 0]) };
    }

    fn make_copy(&self) -> Option<usize> {
        let copy = map(self.len)?;
        if self.copy_part(copy, 0..self.len) {
            return Some(copy);
        }
        // SAFETY: `map` has just returned the copy, and nothing refers to it.
        unsafe { call(SYS_munmap, [copy, self.len, 0, 0, 0]) };
        None
    }

    /// Copies through the kernel, since a program may have unmapped memory that is still
    /// registered.
    fn copy_part(&self, copy: usize, mut part: Range<usize>) -> bool {
        while !part.is_empty() {
            let [to, from] = [copy, self.at].map(|start| libc::iovec {
                iov_base: ptr::with_exposed_provenance_mut(start + part.start),
                iov_len: part.len(),
            });
            // SAFETY: the call writes only within the copy, and the kernel checks the source.
            let count = unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) };
            let Ok(count @ 1..) = usize::try_from(count) else { return false };
            part.start += count;
        }
        true
    }
}

fn map(len: usize) -> Option<usize> {
    let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: without `MAP_FIXED`, the kernel picks unused addresses.
    let at = unsafe { call(SYS_mmap, [0, len, rights as usize, flags as usize, usize::MAX]) };
    at.try_into().ok()
}

/// Makes a raw system call, bypassing the functions that other libraries hook: their hooks use the
/// heap.
///
/// # Safety
/// The call invalidates no memory that is in use.
unsafe fn call(number: c_long, [a, b, c, d, e]: [usize; 5]) -> c_long {
    // SAFETY: the contract says that the call invalidates no memory in use.
    unsafe { libc::syscall(number, a, b, c, d, e, 0_usize) }
}
