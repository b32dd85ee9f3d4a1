//! Learning that memory has lost its pages, before anyone can use its addresses again.

use std::fs::File;
use std::io::{self, BufRead, BufReader};
use std::ops::Range;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use smallvec::SmallVec;

use super::monitor::{self, Monitor};
use super::unmap_log::EVERYTHING;
use super::userfault::Standing;
use crate::os::now;

/// How long a check waits for other threads' unmapping to pause.
const PATIENCE: Duration = Duration::from_millis(2);

/// Reports ranges that were unmapped, replaced, moved or discarded.
///
/// Watched memory has the pages that it had if [`confirms`](Self::confirms) says so, and a
/// [`drain`](Self::drain) *after that* reports none of it.
#[derive(Debug)]
pub struct Watch(Arc<Monitor>);

/// How far one reader has come in the reports.
#[derive(Debug, Default)]
pub struct Cursor(u64);

/// The pages of a range that is being watched, in one piece for each mapping.
#[derive(Clone, Debug)]
pub struct Watched(SmallVec<[Range<usize>; 2]>);

impl Watch {
    /// It fails if this system has no reliable way. The first of a process starts a thread, which
    /// ends with the last.
    pub fn construct() -> io::Result<Self> {
        File::open(MAPS)?;
        monitor::initialize().map(Self)
    }

    /// `false` in a forked child, where nothing is watched.
    pub fn is_live(&self) -> bool {
        self.0.is_live()
    }

    /// Watches `range`, if it is private anonymous memory. The pages of a file, of shared memory
    /// and of hugetlbfs can be taken away with no word to this process.
    ///
    /// It watches all of each mapping: watching a part would split it, and its owner's `mremap`
    /// would then fail.
    pub fn add(&self, range: &Range<usize>) -> io::Result<Watched> {
        let page = rustix::param::page_size();
        let mut rest = range.start / page * page..range.end.next_multiple_of(page);
        let mut pieces = SmallVec::new();
        for line in BufReader::new(File::open(MAPS)?).split(b'\n') {
            let mapping = Mapping::parse(&line?).ok_or(io::ErrorKind::InvalidData)?;
            if mapping.pages.end <= rest.start {
                continue;
            } else if mapping.pages.start > rest.start || !mapping.is_private_anonymous {
                break;
            }
            self.0.userfault.register(&mapping.pages)?;
            pieces.push(rest.start..rest.end.min(mapping.pages.end));
            rest.start = mapping.pages.end;
            if rest.is_empty() {
                return Ok(Watched(pieces));
            }
        }
        Err(io::Error::other("it is not private anonymous memory"))
    }

    /// Whether it is still watched, and no report is on its way. It costs a system call.
    ///
    /// The kernel frees addresses before it reports that, so another thread can have mapped them
    /// anew by then. And `shmat` replaces a mapping with no report at all.
    pub fn confirms(&self, watched: &Watched) -> bool {
        let mut deadline = None;
        watched.0.iter().all(|pages| {
            loop {
                match self.0.userfault.standing(pages) {
                    Standing::Changing if now() < *deadline.get_or_insert(now() + PATIENCE) => {
                        thread::yield_now();
                    }
                    standing => return standing == Standing::Registered,
                }
            }
        })
    }

    /// Reports what has lost its pages since `cursor`, and perhaps more.
    pub fn drain(&self, cursor: &mut Cursor, mut report: impl FnMut(Range<usize>)) {
        match self.0.settled_count() {
            Some(count) => self.0.log.read(std::mem::replace(&mut cursor.0, count)..count, report),
            None => report(EVERYTHING),
        }
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        monitor::finalize(&self.0);
    }
}

const MAPS: &str = "/proc/self/maps";

#[derive(Debug, PartialEq, Eq)]
struct Mapping {
    pages: Range<usize>,
    is_private_anonymous: bool,
}

impl Mapping {
    fn parse(line: &[u8]) -> Option<Self> {
        let mut fields = line.split(|&byte| byte == b' ').map(str::from_utf8);
        let mut next = || fields.next()?.ok();
        let (pages, rights, _offset, device, inode) = (next()?, next()?, next()?, next()?, next()?);
        let (start, end) = pages.split_once('-')?;
        let address = |text| usize::from_str_radix(text, 16).ok();
        let is_private_anonymous = rights.ends_with('p') && (device, inode) == ("00:00", "0");
        Some(Self { pages: address(start)?..address(end)?, is_private_anonymous })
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
        let expected = Mapping { pages: 0x1000..0x3000, is_private_anonymous };
        assert_eq!(Mapping::parse(line), Some(expected));
    }
}
