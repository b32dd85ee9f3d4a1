//! Which bytes a read or write (a *transfer*) of a multi-adapter rail group moves.

use crate::Error;

/// A run of bytes, by its offsets in the local buffer and in the peer's region.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[repr(C)]
pub struct Segment {
    /// The offset in the local buffer.
    pub local: usize,
    /// The offset in the peer's region.
    pub remote: usize,
    /// The length in bytes.
    pub len: usize,
}

/// The segments of one transfer. Collect them from any iterator; adjacent ones are joined.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Layout(Vec<Segment>);

impl Layout {
    /// Returns the layout of the first `len` bytes of both sides.
    pub fn whole(len: usize) -> Self {
        Self::from_iter([Segment { local: 0, remote: 0, len }])
    }

    /// Returns the layout of pages of `len` bytes, each given by its local and remote index.
    pub fn pages(len: usize, indexes: impl IntoIterator<Item = (usize, usize)>) -> Self {
        // An offset that saturates is beyond every buffer, so `check` rejects it.
        let page = |(local, remote): (usize, usize)| Segment {
            local: local.saturating_mul(len),
            remote: remote.saturating_mul(len),
            len,
        };
        indexes.into_iter().map(page).collect()
    }

    /// Returns the segments, none of which is empty.
    pub(crate) fn segments(&self) -> &[Segment] {
        &self.0
    }

    /// Checks that every segment is within both sides, and returns the total length.
    pub(crate) fn check(&self, local_len: usize, remote_len: u64) -> Result<usize, Error> {
        self.0.iter().try_fold(0_usize, |total, &Segment { local, remote, len }| {
            let beyond = |side, at, limit| {
                let why = format!("{len} bytes at {at} lie beyond the {limit} of the {side}");
                Err(Error::invalid(why))
            };
            if local.saturating_add(len) > local_len {
                beyond("local buffer", local, local_len as u64)
            } else if remote.checked_add(len).is_none_or(|end| end as u64 > remote_len) {
                beyond("peer's region", remote, remote_len)
            } else {
                Ok(total.saturating_add(len))
            }
        })
    }
}

impl FromIterator<Segment> for Layout {
    fn from_iter<I: IntoIterator<Item = Segment>>(segments: I) -> Self {
        let mut all: Vec<_> = segments.into_iter().collect();
        all.retain(|segment| segment.len > 0);
        all.dedup_by(|next, last| {
            let follows = |next, last: usize, len| last.checked_add(len) == Some(next);
            let is_joined = follows(next.local, last.local, last.len)
                && follows(next.remote, last.remote, last.len);
            if is_joined {
                last.len = last.len.saturating_add(next.len);
            }
            is_joined
        });
        Self(all)
    }
}

#[test]
fn pages_that_follow_each_other_on_both_sides_are_joined() {
    let layout = Layout::pages(10, [(0, 5), (1, 6), (2, 8), (4, 9)]);
    let found: Vec<_> = layout.segments().iter().map(|it| (it.local, it.remote, it.len)).collect();
    assert_eq!(found, [(0, 50, 20), (20, 80, 10), (40, 90, 10)]);
    assert_eq!(layout.check(50, 100).unwrap(), 40);
    assert!(layout.check(49, 100).unwrap_err().to_string().contains("local buffer"));
    assert!(layout.check(50, 99).unwrap_err().to_string().contains("peer's region"));
    assert!(Layout::pages(2, [(0, usize::MAX)]).check(2, u64::MAX).is_err());
}
