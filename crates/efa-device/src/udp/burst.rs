//! The datagrams that go to one peer in one system call, with segmentation offload.

use std::io::IoSlice;
use std::net::SocketAddr;

use smallvec::SmallVec;

use super::header::Header;

/// The most bytes that one call takes, in IPv4 and in IPv6.
pub(super) const MAX_BURST: usize = 65_487;
/// From this length, copying a piece costs more than giving it an iovec of its own.
const MIN_BORROWED: usize = 2048;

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
}

impl<'a> Burst<'a> {
    pub(super) fn new(staging: &'a mut Vec<u8>, stride: usize) -> Self {
        staging.clear();
        Self { copied: staging, borrowed: SmallVec::new(), len: 0, stride }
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

    /// Whether another datagram may follow.
    pub(super) fn has_room(&self) -> bool {
        self.len.is_multiple_of(self.stride) && self.len + self.stride <= MAX_BURST
    }

    pub(super) fn begin(&mut self, header: &Header) {
        header.emit(self.copied);
        self.len += Header::size(header.ack.is_some());
    }

    pub(super) fn put(&mut self, piece: &'a [u8]) {
        if piece.len() >= MIN_BORROWED && self.is_single() {
            self.borrowed.push((self.copied.len(), piece));
        } else {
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
