//! Searching the code of this process for instructions that map, unmap or discard memory.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use super::{arch, patch};
use crate::sys::linux::maps::{self, Vma};

const CHUNK: usize = 256 << 10;
/// More than any sequence of instructions that is looked for.
const OVERLAP: usize = 64;
/// A function that only wraps a system call has made it by then.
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
    /// That of libc and the loader. A page that is patched loses its name.
    ours_to_patch: Vec<Range<usize>>,
    loader: Vec<Range<usize>>,
    /// Other files that have no such instruction.
    harmless: Vec<Vma>,
    /// The system calls that have been given a hook.
    patched: Vec<usize>,
}

impl Code {
    pub(super) const fn new() -> Self {
        Self {
            ours_to_patch: Vec::new(),
            loader: Vec::new(),
            harmless: Vec::new(),
            patched: Vec::new(),
        }
    }

    /// What is left to patch. It fails if other code could change memory unseen.
    pub(super) fn search(&mut self) -> io::Result<Vec<Site>> {
        let mut all = maps::list()?.collect::<io::Result<Vec<_>>>()?;
        all.retain(|vma| vma.protection & libc::PROT_EXEC != 0 && vma.name != "[vsyscall]");
        self.harmless.retain(|vma| all.contains(vma));
        if self.patched.is_empty() {
            self.loader = pages_named(&all, &["ld-linux", "ld-2."]);
            self.ours_to_patch = pages_named(&all, &["ld-linux", "ld-2.", "libc.so.6", "libc-2."]);
        }
        let (memory, mut sites) = (memory()?, Vec::new());
        for vma in all {
            if contains(&self.ours_to_patch, vma.pages.start) {
                sites.extend(self.sites(&memory, &vma)?);
            } else if !self.harmless.contains(&vma) {
                self.clear(&memory, vma)?;
            }
        }
        Ok(sites)
    }

    fn sites(&self, memory: &File, vma: &Vma) -> io::Result<Vec<Site>> {
        // A patched page is a mapping of its own, and a site may begin in the one before.
        let start = vma.pages.start - OVERLAP;
        let start = if contains(&self.ours_to_patch, start) { start } else { vma.pages.start };
        let mut found = calls(memory, start..vma.pages.end)?;
        found.retain(|found| vma.pages.contains(&found.offset));
        let site = |found: Found| {
            let (call, protection) = (found.offset, vma.protection);
            let replaceable = found.replaceable.ok_or_else(|| unknown_libc(call))?;
            Ok(Site { call, replaceable, protection })
        };
        found.into_iter().map(site).collect()
    }

    fn clear(&mut self, memory: &File, vma: Vma) -> io::Result<()> {
        if !calls(memory, vma.pages.clone())?.is_empty() {
            let name = if vma.name.is_empty() { "generated code" } else { &vma.name };
            return Err(io::Error::other(format!("{name} maps or unmaps memory without libc")));
        }
        if vma.file.is_some() && vma.protection & libc::PROT_WRITE == 0 {
            self.harmless.push(vma);
        }
        Ok(())
    }

    pub(super) fn patch(&mut self, site: &Site) -> io::Result<()> {
        // SAFETY: `arch::find` chose it, in code that is never unloaded.
        unsafe { patch::redirect(&memory()?, site.replaceable, site.protection) }?;
        self.patched.push(site.call);
        Ok(())
    }

    /// What a trial cannot show: calling `brk` would race with the allocator, and the loader's
    /// functions are its own.
    pub(super) fn check_untried(&self) -> io::Result<()> {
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

/// Reading through this cannot fault, whatever another thread unloads.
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

/// Their offsets are addresses.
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
        // One that ends before `at` was in the last chunk.
        all.extend(found.filter(|found| found.offset + arch::SYSTEM_CALL.len() > at));
        at += CHUNK;
    }
    Ok(all)
}
