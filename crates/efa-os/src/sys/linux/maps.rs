//! A process's mappings, as `/proc` lists them.

use std::fmt::Display;
use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;

/// One mapping: a line of `/proc/self/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(super) struct Vma {
    pub(super) pages: Range<usize>,
    /// The `PROT_*` bits.
    pub(super) protection: i32,
    pub(super) is_private: bool,
    /// The device, inode and offset of its file.
    pub(super) file: Option<(String, u64, u64)>,
    /// A path, a name such as `[heap]`, or nothing.
    pub(super) name: String,
}

/// Lists the mappings in address order.
pub(super) fn list() -> io::Result<impl Iterator<Item = io::Result<Vma>>> {
    list_of("self")
}

/// Lists those of the process with this id.
pub(super) fn list_of<P: Display>(
    process: P,
) -> io::Result<impl Iterator<Item = io::Result<Vma>> + use<P>> {
    let lines = BufReader::new(File::open(format!("/proc/{process}/maps"))?).split(b'\n');
    Ok(lines.map(|line| Ok(Vma::parse(&line?).ok_or(io::ErrorKind::InvalidData)?)))
}

/// Returns the whole pages that `range` touches.
pub(super) fn pages_of(range: &Range<usize>, page: usize) -> Range<usize> {
    range.start / page * page..range.end.checked_next_multiple_of(page).unwrap_or(usize::MAX)
}

impl Vma {
    pub(super) fn parse(line: &[u8]) -> Option<Self> {
        let line = String::from_utf8_lossy(line);
        let mut fields = line.splitn(6, ' ');
        let mut next = || fields.next();
        let (pages, rights, offset, device, inode) = (next()?, next()?, next()?, next()?, next()?);
        let (start, end) = pages.split_once('-')?;
        let hex = |text| usize::from_str_radix(text, 16).ok();
        let bits = [('r', libc::PROT_READ), ('w', libc::PROT_WRITE), ('x', libc::PROT_EXEC)];
        let file = match (device, inode) {
            ("00:00", "0") => None,
            _ => Some((device.to_owned(), inode.parse().ok()?, hex(offset)? as u64)),
        };
        Some(Self {
            pages: hex(start)?..hex(end)?,
            protection: bits.iter().filter(|bit| rights.contains(bit.0)).map(|bit| bit.1).sum(),
            is_private: rights.ends_with('p'),
            file,
            name: next().unwrap_or_default().trim().to_owned(),
        })
    }

    pub(super) fn is_private_anonymous(&self) -> bool {
        self.is_private && self.file.is_none()
    }
}

#[test]
fn only_memory_without_a_file_is_private_and_anonymous() {
    for (line, is_private_anonymous) in [
        (&b"1000-3000 rw-p 00000000 00:00 0 "[..], true),
        (b"1000-3000 rw-p 00000000 00:00 0          [heap]", true),
        (b"1000-3000 rw-p 00000000 00:10 4711       /anon_hugepage (deleted)", false),
        (b"1000-3000 rw-s 00000000 00:01 0          /SYSV00000000 (deleted)", false),
        (b"1000-3000 rw-p 00002000 fe:00 12         /not \xff text", false),
    ] {
        let vma = Vma::parse(line).unwrap();
        assert_eq!(vma.is_private_anonymous(), is_private_anonymous);
        assert_eq!((vma.pages, vma.protection), (0x1000..0x3000, 3));
    }
}
