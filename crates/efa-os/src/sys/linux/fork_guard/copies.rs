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

/// More than the stack that lies between [`plan`] and the caller of `fork`.
const FRAMES: usize = 2048;

/// In a mapping of their own.
static g_pieces: AtomicPtr<Piece> = AtomicPtr::new(ptr::null_mut());
static g_count: AtomicUsize = AtomicUsize::new(0);

#[derive(Clone, Copy)]
pub(super) struct Piece {
    at: usize,
    len: usize,
    protection: i32,
    /// It has the frames of `fork` itself, of which a copy would be out of date.
    is_live_stack: bool,
    /// Without one, the child lacks the pages.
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
    // SAFETY: the mapping is new, and has room for them.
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

/// # Safety
/// It follows [`prepare`], in the parent.
pub(super) unsafe fn discard() {
    let undo = |piece: &Piece| {
        piece.advise(libc::MADV_DOFORK);
        // SAFETY: the copy is ours.
        piece.copy.map(|copy| unsafe { call(SYS_munmap, [copy, piece.len, 0, 0, 0]) });
    };
    // SAFETY: by the caller.
    unsafe { finish(undo) };
}

/// `false` if that has been done.
///
/// # Safety
/// It follows [`prepare`], in the child.
pub(super) unsafe fn put_in_place() -> bool {
    let moving = (libc::MREMAP_MAYMOVE | libc::MREMAP_FIXED) as usize;
    let put = |&Piece { at, len, protection, copy, .. }: &Piece| {
        let Some(copy) = copy else { return };
        // SAFETY: the copy is ours, and this process has nothing at `at`.
        unsafe {
            call(SYS_mprotect, [copy, len, protection as usize, 0, 0]);
            call(SYS_mremap, [copy, len, len, moving, at]);
        }
    };
    // SAFETY: by the caller.
    unsafe { finish(put) }
}

/// # Safety
/// No other thread has the pieces.
unsafe fn finish(each: impl Fn(&Piece)) -> bool {
    let (table, count) = (g_pieces.swap(ptr::null_mut(), SeqCst), g_count.load(SeqCst));
    if !table.is_null() {
        // SAFETY: `prepare` has mapped and written them.
        unsafe {
            slice::from_raw_parts(table, count).iter().for_each(each);
            call(SYS_munmap, [table.addr(), count * size_of::<Piece>(), 0, 0, 0]);
        }
    }
    !table.is_null()
}

/// Only what a `fork` would share until it is written. No two pieces overlap.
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

/// Each with the size of its pages. Without `/proc`, all memory counts.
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
            // A child does not get these anyway, or gets zeros, or they are a device's.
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
        // SAFETY: it is ours.
        unsafe { call(SYS_munmap, [copy, self.len, 0, 0, 0]) };
        None
    }

    /// By the kernel, since a program may have unmapped memory that is still registered.
    fn copy_part(&self, copy: usize, mut part: Range<usize>) -> bool {
        while !part.is_empty() {
            let [to, from] = [copy, self.at].map(|start| libc::iovec {
                iov_base: ptr::with_exposed_provenance_mut(start + part.start),
                iov_len: part.len(),
            });
            // SAFETY: it writes only to the copy, which is ours.
            let count = unsafe { libc::process_vm_readv(libc::getpid(), &to, 1, &from, 1, 0) };
            let Ok(count @ 1..) = usize::try_from(count) else { return false };
            part.start += count;
        }
        true
    }
}

fn map(len: usize) -> Option<usize> {
    let (rights, flags) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANON);
    // SAFETY: the kernel chooses a free place.
    let at = unsafe { call(SYS_mmap, [0, len, rights as usize, flags as usize, usize::MAX]) };
    at.try_into().ok()
}

/// Past the functions that other libraries hook, with hooks that use the heap.
///
/// # Safety
/// As for that system call.
unsafe fn call(number: c_long, [a, b, c, d, e]: [usize; 5]) -> c_long {
    // SAFETY: by the caller.
    unsafe { libc::syscall(number, a, b, c, d, e, 0_usize) }
}
