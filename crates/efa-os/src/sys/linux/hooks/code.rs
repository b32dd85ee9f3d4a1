//! Scanning the code of this process for system calls that map, unmap or discard memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::{arch, patch};
use crate::sys::linux::maps::{self, Vma};

const CHUNK: usize = 256 << 10;
/// How far chunks overlap: more than any instruction sequence that the scan matches.
const OVERLAP: usize = 64;
/// A function that only wraps a system call makes it within this many bytes.
const WRAPPER_LEN: usize = 32;

/// A system call in a piece of code: one that is logged, or that of libc's `syscall`.
#[derive(Debug, PartialEq, Eq)]
pub(super) struct Found {
    pub(super) offset: usize,
    /// The instruction that a jump can replace, if there is one.
    pub(super) replaceable: Option<usize>,
}

/// A system call of libc or the loader that has no hook yet.
pub(super) struct Site {
    call: usize,
    replaceable: usize,
    protection: i32,
}

pub(super) struct Code {
    /// The code of libc and the loader. It is remembered because a patched page loses its name.
    patchable: Vec<Range<usize>>,
    loader: Vec<Range<usize>>,
    /// Mappings of other files that were scanned and have no such system call.
    clean: Vec<Vma>,
    /// The system calls that have been given a hook.
    patched: Vec<usize>,
}

impl Code {
    pub(super) const fn new() -> Self {
        Self { patchable: Vec::new(), loader: Vec::new(), clean: Vec::new(), patched: Vec::new() }
    }

    /// Returns the sites that are left to patch. Fails if other code could change memory unseen.
    pub(super) fn scan(&mut self) -> io::Result<Vec<Site>> {
        let mut all = maps::list()?.collect::<io::Result<Vec<_>>>()?;
        all.retain(|vma| vma.protection & libc::PROT_EXEC != 0 && vma.name != "[vsyscall]");
        self.clean.retain(|vma| all.contains(vma));
        if self.patched.is_empty() {
            self.loader = pages_named(&all, &["ld-linux", "ld-2."]);
            self.patchable = pages_named(&all, &["ld-linux", "ld-2.", "libc.so.6", "libc-2."]);
        }
        let (memory, mut sites) = (memory()?, Vec::new());
        for vma in all {
            if contains(&self.patchable, vma.pages.start) {
                sites.extend(self.sites(&memory, &vma)?);
            } else if !self.clean.contains(&vma) {
                self.check_clean(&memory, vma)?;
            }
        }
        Ok(sites)
    }

    fn sites(&self, memory: &File, vma: &Vma) -> io::Result<Vec<Site>> {
        // A patched page is a mapping of its own, and a site may begin in the one before.
        let start = vma.pages.start - OVERLAP;
        let start = if contains(&self.patchable, start) { start } else { vma.pages.start };
        let mut found = calls(memory, start..vma.pages.end)?;
        found.retain(|found| vma.pages.contains(&found.offset));
        let site = |found: Found| {
            let (call, protection) = (found.offset, vma.protection);
            let replaceable = found.replaceable.ok_or_else(|| unknown_libc(call))?;
            Ok(Site { call, replaceable, protection })
        };
        found.into_iter().map(site).collect()
    }

    fn check_clean(&mut self, memory: &File, vma: Vma) -> io::Result<()> {
        if !calls(memory, vma.pages.clone())?.is_empty() {
            let name = if vma.name.is_empty() { "generated code" } else { &vma.name };
            return Err(io::Error::other(format!("{name} maps or unmaps memory without libc")));
        }
        if vma.file.is_some() && vma.protection & libc::PROT_WRITE == 0 {
            self.clean.push(vma);
        }
        Ok(())
    }

    pub(super) fn patch(&mut self, site: &Site) -> io::Result<()> {
        // SAFETY: `arch::find` chose the instruction, in libc or the loader, which are never
        // unloaded. `protection` is that of its mapping.
        unsafe { patch::redirect(&memory()?, site.replaceable, site.protection) }?;
        self.patched.push(site.call);
        Ok(())
    }

    /// Checks what the self-test cannot: calling `brk` would race with the allocator, and the
    /// loader's functions are private.
    pub(super) fn check_brk_and_loader(&self) -> io::Result<()> {
        let (brk, mut bytes) = ((libc::brk as *const ()).addr(), [0; WRAPPER_LEN]);
        memory()?.read_exact_at(&mut bytes, brk as u64)?;
        let mut calls = arch::system_calls(&bytes).map(|offset| brk + offset);
        // UCX puts a jump at the start, and leaves the instruction behind it.
        let is_open = |call: &usize| !self.patched.contains(call) && !arch::is_jump(&bytes);
        if let Some(call) = calls.find(is_open) {
            return Err(unknown_libc(call));
        }
        let has_loader = self.patched.iter().any(|&call| contains(&self.loader, call));
        has_loader.then_some(()).ok_or_else(|| io::Error::other("the loader could not be hooked"))
    }
}

fn unknown_libc(call: usize) -> io::Error {
    io::Error::other(format!("libc's system call at {call:#x} has a form that cannot be hooked"))
}

/// Opens this process's memory. Reading it so cannot fault, whatever another thread unloads.
fn memory() -> io::Result<File> {
    File::open("/proc/self/mem")
}

fn contains(ranges: &[Range<usize>], at: usize) -> bool {
    ranges.iter().any(|range| range.contains(&at))
}

fn pages_named(all: &[Vma], prefixes: &[&str]) -> Vec<Range<usize>> {
    let is_named = |vma: &&Vma| {
        let file = vma.name.rsplit('/').next().unwrap_or_default();
        prefixes.iter().any(|prefix| file.starts_with(prefix))
    };
    all.iter().filter(is_named).map(|vma| vma.pages.clone()).collect()
}

/// Finds the system calls in `range`. The offsets of the results are addresses.
fn calls(memory: &File, range: Range<usize>) -> io::Result<Vec<Found>> {
    let (mut all, mut buffer, mut at) = (Vec::new(), vec![0; OVERLAP + CHUNK], range.start);
    while at < range.end {
        let start = at.saturating_sub(OVERLAP).max(range.start);
        let buffer = &mut buffer[..range.end.min(at + CHUNK) - start];
        let len = match memory.read_at(buffer, start as u64) {
            // What cannot be read has been unmapped, or lies past the end of its file.
            Err(error) if error.raw_os_error() == Some(libc::EIO) => 0,
            result => result?,
        };
        let found = arch::find(&buffer[..len]).map(|found| Found {
            offset: start + found.offset,
            replaceable: found.replaceable.map(|offset| start + offset),
        });
        // A call that ends before `at` was found in the previous chunk.
        all.extend(found.filter(|found| found.offset + arch::SYSTEM_CALL.len() > at));
        at += CHUNK;
    }
    Ok(all)
}
