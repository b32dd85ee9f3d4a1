//! Which bytes a read or write (a *transfer*) moves.

use std::sync::{Arc, OnceLock};

use crate::{Error, Segment};

/// The segments of one transfer. Collect them from any iterator; adjacent ones are joined. Clones
/// share them, so a layout that is prepared once costs nothing more.
///
/// ```
/// use efa_ext::Layout;
///
/// // Blocks 0 and 1 go to blocks 17 and 4, in each of 32 layers of 100 and of 500 blocks.
/// let layout = Layout::pages(8192, [(0, 17), (1, 4)]).repeat(32, (100 * 8192, 500 * 8192));
/// assert_eq!(layout.page_count(), 64);
/// ```
#[derive(Clone, Debug, Default)]
pub struct Layout(Arc<Inner>);

#[derive(Debug, Default)]
struct Inner {
    segments: Vec<Segment>,
    pages: u64,
    bytes: usize,
    /// The end of the last byte on each side. One that saturates is beyond every buffer.
    ends: (usize, usize),
    /// The length of the longest segment.
    longest: usize,
    pieces: OnceLock<Option<Arc<[Segment]>>>,
}

impl Layout {
    /// The most pages that [`repeat`](Self::repeat) makes, and the most RDMA requests of one layout.
    pub const MAX_PAGES: usize = 1 << 24;
    /// The longest RDMA request of an engine.
    const MAX_PIECE: usize = 128 << 10;

    /// Returns the layout of the first `len` bytes of both sides.
    pub fn whole(len: usize) -> Self {
        Self::from_iter([Segment { local: 0, remote: 0, len }])
    }

    /// Returns the layout of pages of `len` bytes, each given by its local and remote index.
    pub fn pages(len: usize, indexes: impl IntoIterator<Item = (usize, usize)>) -> Self {
        Self::strided(len, (len, len), indexes)
    }

    /// Returns the same for pages that start a local and a remote stride apart.
    pub fn strided(
        len: usize,
        strides: (usize, usize),
        indexes: impl IntoIterator<Item = (usize, usize)>,
    ) -> Self {
        // The highest indexes tell whether any page overflows, which saves checking each.
        let (mut highest, mut last, mut can_join) = ((0, 0), None, len == 0);
        let page = |(local, remote): (usize, usize)| {
            highest = (highest.0.max(local), highest.1.max(remote));
            let (local, remote) = (local.wrapping_mul(strides.0), remote.wrapping_mul(strides.1));
            if last == Some((local.wrapping_sub(len), remote.wrapping_sub(len))) {
                std::hint::cold_path();
                can_join = true;
            }
            last = Some((local, remote));
            Segment { local, remote, len }
        };
        let segments: Vec<_> = indexes.into_iter().map(page).collect();
        let (local, remote) =
            (highest.0.saturating_mul(strides.0), highest.1.saturating_mul(strides.1));
        let ends = (local.saturating_add(len), remote.saturating_add(len));
        if ends.0 == usize::MAX || ends.1 == usize::MAX {
            return Self::from_iter(segments.first().map(|_| Segment { local, remote, len }));
        } else if can_join || segments.is_empty() {
            return Self::from_iter(segments);
        }
        let (pages, bytes) = (segments.len() as u64, segments.len().saturating_mul(len));
        Self(Arc::new(Inner {
            segments,
            pages,
            bytes,
            ends,
            longest: len,
            pieces: OnceLock::new(),
        }))
    }

    /// Returns the layout moved by a local and a remote number of bytes.
    #[must_use]
    pub fn offset(&self, by: (usize, usize)) -> Self {
        Self::joined(self.moved(by), Some(self.0.pages))
    }

    /// Returns `count` copies of the layout, a local and a remote stride apart. A transfer refuses
    /// the result if it would have more than [`MAX_PAGES`](Self::MAX_PAGES).
    #[must_use]
    pub fn repeat(&self, count: usize, strides: (usize, usize)) -> Self {
        let pages = self.0.pages.saturating_mul(count as u64);
        if pages > Self::MAX_PAGES as u64 {
            return Self(Arc::new(Inner { pages, bytes: usize::MAX, ..Inner::default() }));
        }
        let by = |index: usize| (index.saturating_mul(strides.0), index.saturating_mul(strides.1));
        let indexes = 0..count.min(pages as usize);
        Self::joined(indexes.flat_map(|index| self.moved(by(index))), Some(pages))
    }

    /// Returns how many pages or segments the layout was made of, apart from empty ones.
    pub fn page_count(&self) -> u64 {
        self.0.pages
    }

    /// Returns how many bytes it moves.
    pub fn size(&self) -> usize {
        self.0.bytes
    }

    fn moved(&self, by: (usize, usize)) -> impl Iterator<Item = Segment> {
        self.0.segments.iter().map(move |it| Segment {
            local: it.local.saturating_add(by.0),
            remote: it.remote.saturating_add(by.1),
            len: it.len,
        })
    }

    fn joined(given: impl Iterator<Item = Segment>, pages: Option<u64>) -> Self {
        let mut segments = Vec::<Segment>::with_capacity(given.size_hint().0.min(1 << 16));
        let (mut count, mut bytes, mut ends, mut last_ends) = (0, 0_usize, (0, 0), (0, 0));
        for next @ Segment { local, remote, len } in given.filter(|it| it.len > 0) {
            match segments.last_mut() {
                Some(last) if (local, remote) == last_ends => {
                    last.len = last.len.saturating_add(len)
                }
                _ => segments.push(next),
            }
            last_ends = (local.saturating_add(len), remote.saturating_add(len));
            ends = (ends.0.max(last_ends.0), ends.1.max(last_ends.1));
            (count, bytes) = (count + 1, bytes.saturating_add(len));
        }
        let (pages, pieces) = (pages.unwrap_or(count), OnceLock::new());
        let longest = segments.iter().map(|it| it.len).max().unwrap_or(0);
        Self(Arc::new(Inner { segments, pages, bytes, ends, longest, pieces }))
    }

    /// Returns how many of the segments from `first` on have at most `bytes` in all, up to `most`.
    pub(crate) fn count_within(&self, first: usize, (mut bytes, most): (usize, usize)) -> usize {
        let next = self.0.segments[first..].iter().take(most);
        if self.0.longest.saturating_mul(most) <= bytes {
            return next.len();
        }
        next.take_while(|it| bytes.checked_sub(it.len).map(|left| bytes = left).is_some()).count()
    }

    /// Returns the segments, none of which is empty.
    pub(crate) fn segments(&self) -> &[Segment] {
        &self.0.segments
    }

    /// Returns the segments, cut into RDMA requests.
    #[cfg_attr(not(feature = "tokio"), expect(dead_code))]
    pub(crate) fn pieces(&self) -> Result<&Arc<[Segment]>, Error> {
        let count = || {
            self.0
                .segments
                .iter()
                .map(|it| it.len.div_ceil(Self::MAX_PIECE))
                .fold(0, usize::saturating_add)
        };
        let cut = |&Segment { local, remote, len }: &Segment| {
            (0..len).step_by(Self::MAX_PIECE).map(move |at| Segment {
                local: local + at,
                remote: remote + at,
                len: (len - at).min(Self::MAX_PIECE),
            })
        };
        let all =
            || (count() <= Self::MAX_PAGES).then(|| self.0.segments.iter().flat_map(cut).collect());
        self.0.pieces.get_or_init(all).as_ref().ok_or_else(too_many)
    }

    /// Checks that every segment is within both sides, and returns the total length.
    pub(crate) fn check(&self, local_len: usize, remote_len: u64) -> Result<usize, Error> {
        let Inner { ref segments, pages, bytes, ends, .. } = *self.0;
        let beyond = |side: &str, start: fn(&Segment) -> usize, limit: u64| {
            let last = segments.iter().max_by_key(|it| start(it).saturating_add(it.len));
            let (len, at) = last.map(|it| (it.len, start(it))).unwrap_or_default();
            Err(Error::invalid(format!("{len} bytes at {at} lie beyond the {limit} of the {side}")))
        };
        if segments.is_empty() && pages > 0 {
            Err(too_many())
        } else if ends.0 > local_len || ends.0 == usize::MAX {
            beyond("local buffer", |it| it.local, local_len as u64)
        } else if ends.1 as u64 > remote_len || ends.1 == usize::MAX {
            beyond("peer's region", |it| it.remote, remote_len)
        } else {
            Ok(bytes)
        }
    }
}

fn too_many() -> Error {
    Error::invalid(format!("a layout has at most {} pages of up to 128 KiB", Layout::MAX_PAGES))
}

impl FromIterator<Segment> for Layout {
    fn from_iter<I: IntoIterator<Item = Segment>>(segments: I) -> Self {
        Self::joined(segments.into_iter(), None)
    }
}

impl PartialEq for Layout {
    fn eq(&self, other: &Self) -> bool {
        self.0.segments == other.0.segments
    }
}

impl Eq for Layout {}

#[test]
fn strides_offsets_and_repeats_compose() {
    let layout =
        Layout::strided(2, (10, 20), [(1, 0), (0, 1)]).offset((1, 3)).repeat(2, (100, 200));
    let found: Vec<_> = layout.segments().iter().map(|it| (it.local, it.remote, it.len)).collect();
    assert_eq!(found, [(11, 3, 2), (1, 23, 2), (111, 203, 2), (101, 223, 2)]);
    assert_eq!((layout.page_count(), layout.check(113, 225).unwrap()), (4, 8));
    let huge = layout.repeat(usize::MAX, (0, 0));
    for huge in [huge.offset((1, 1)), huge.repeat(1, (0, 0)), huge] {
        assert!(huge.check(113, 225).unwrap_err().to_string().contains("at most"));
    }
    assert_eq!(Layout::default().repeat(usize::MAX, (1, 1)).check(0, 0).unwrap(), 0);
}

#[test]
fn pages_that_follow_each_other_on_both_sides_are_joined() {
    let layout = Layout::pages(10, [(0, 5), (1, 6), (2, 8), (4, 9)]);
    let found: Vec<_> = layout.segments().iter().map(|it| (it.local, it.remote, it.len)).collect();
    assert_eq!(found, [(0, 50, 20), (20, 80, 10), (40, 90, 10)]);
    assert_eq!(layout.check(50, 100).unwrap(), 40);
    assert!(layout.check(49, 100).unwrap_err().to_string().contains("local buffer"));
    assert!(layout.check(50, 99).unwrap_err().to_string().contains("peer's region"));
    let wrapped = Layout::pages(2, [(0, 1), (1, 1 << (usize::BITS - 1))]);
    assert!(wrapped.check(4, u64::MAX).is_err() && wrapped.offset((0, 0)).check(4, 4).is_err());
    assert_eq!(Layout::pages(2, []).check(0, 0).unwrap(), 0);
    assert_eq!(Layout::pages(0, [(9, 9)]).page_count(), 0);
}
