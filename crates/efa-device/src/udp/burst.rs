//! The datagrams that go to one peer in one system call, with segmentation offload.

use std::io::IoSlice;
use std::net::SocketAddr;

use smallvec::SmallVec;

use super::header::Header;
use crate::cache::{LINE, prefetch};

/// The most bytes that one call takes, in IPv4 and in IPv6.
pub(super) const MAX_BURST: usize = 65_487;
/// From this length, copying a piece costs more than giving it an iovec of its own.
const MIN_BORROWED: usize = 2048;
/// How far ahead to prefetch what is copied. The hardware's prefetcher stops at each page, and a
/// copy from memory then takes twice as long.
const AHEAD: usize = 4096;

/// Sends datagrams, and may lose them: a socket, or the network of a test.
pub(super) trait Wire {
    fn send(&mut self, to: SocketAddr, burst: &Burst<'_>) -> Result<(), TooLong>;
}

/// This host already knows that the path does not take datagrams of that length.
#[derive(Debug)]
pub(super) struct TooLong;

/// Datagrams that are all `stride` bytes long, except perhaps the last.
pub(super) struct Burst<'a> {
    copied: &'a mut Vec<u8>,
    /// The pieces that are not copied, each with its position among the copied bytes.
    borrowed: SmallVec<[(usize, &'a [u8]); 8]>,
    len: usize,
    stride: usize,
    /// The pieces are part of a long stream, and so unlikely to be in the cache.
    pub(super) is_uncached: bool,
}

/// Returns how many bytes of a stream fit a burst that begins with an acknowledgement.
pub(super) fn capacity(stride: usize) -> usize {
    MAX_BURST / stride * (stride - Header::size(false)) - (Header::size(true) - Header::size(false))
}

impl<'a> Burst<'a> {
    pub(super) fn new(staging: &'a mut Vec<u8>, stride: usize) -> Self {
        staging.clear();
        Self { copied: staging, borrowed: SmallVec::new(), len: 0, stride, is_uncached: false }
    }

    pub(super) fn len(&self) -> usize {
        self.len
    }

    pub(super) fn stride(&self) -> usize {
        self.stride
    }

    /// Whether the burst can hold only one datagram. Only then are pieces borrowed.
    pub(super) fn is_single(&self) -> bool {
        self.stride > MAX_BURST / 2
    }

    /// Returns how many more datagrams may follow.
    pub(super) fn room(&self) -> usize {
        if self.len.is_multiple_of(self.stride) { (MAX_BURST - self.len) / self.stride } else { 0 }
    }

    #[inline]
    pub(super) fn begin(&mut self, header: &Header) {
        header.emit(self.copied);
        self.len += Header::size(header.ack.is_some());
    }

    #[inline]
    pub(super) fn put(&mut self, piece: &'a [u8]) {
        if piece.len() >= MIN_BORROWED && self.is_single() {
            self.borrowed.push((self.copied.len(), piece));
        } else {
            if self.is_uncached {
                let ahead = piece.as_ptr().wrapping_add(AHEAD);
                (0..piece.len().div_ceil(LINE))
                    .for_each(|line| prefetch(ahead.wrapping_add(line * LINE)));
            }
            self.copied.extend_from_slice(piece);
        }
        self.len += piece.len();
    }

    /// Pads the burst's only datagram with zeros.
    pub(super) fn pad(&mut self) {
        self.copied.resize(self.stride, 0);
        self.len = self.stride;
    }

    /// Returns the bytes, unless some pieces are borrowed.
    pub(super) fn contiguous(&self) -> Option<&[u8]> {
        self.borrowed.is_empty().then_some(self.copied)
    }

    pub(super) fn slices(&self) -> SmallVec<[IoSlice<'_>; 17]> {
        let (mut slices, mut start) = (SmallVec::new(), 0);
        for &(end, piece) in &self.borrowed {
            slices.extend([IoSlice::new(&self.copied[start..end]), IoSlice::new(piece)]);
            start = end;
        }
        slices.push(IoSlice::new(&self.copied[start..]));
        slices
    }
}
