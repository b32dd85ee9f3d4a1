//! Moving one operation's bytes between packets and accelerator memory, in large pieces.

use std::ops::Range;

use efa_device::{Access, Fault, Reader, Writer};
use efa_hmem::{Accelerator, BounceBuf};
use smallvec::SmallVec;

use crate::internal::{IovList, Iovs, MrGuard};
use crate::mem::mr_guard::{read_shared, write_shared};
use crate::{Domain, IOV_LIMIT, Iov, RmaIov};

const PIECE: usize = BounceBuf::MAX_LEN;
/// A packet may span two pieces and be posted again, while the copy of a third is in progress.
const SLOTS: usize = 3;

/// Copies between an operation's ranges and its packets, with one call to the accelerator's runtime
/// for each megabyte. The copy of one piece overlaps with the packets of the next. Host memory among
/// the ranges is copied directly.
///
/// Any order of offsets is right, and one that mostly ascends is fast. After a failure, every call
/// fails. For the contract of [`Iov::new`], the operation lasts until this is dropped, which waits
/// for copies in progress and discards bytes that [`finish`](Self::finish) has not written.
#[derive(Debug)]
pub struct Stager {
    iovs: IovList,
    peer: Option<PeerAccess>,
    /// Piece `n` uses slot `n % SLOTS`.
    slots: [Option<Slot>; SLOTS],
    fault: Option<Fault>,
}

/// Ranges that a peer named. Their regions may be closed at any time, so each call checks them.
#[derive(Debug)]
struct PeerAccess {
    domain: Domain,
    ranges: SmallVec<[RmaIov; IOV_LIMIT]>,
    access: Access,
}

/// Up to `PIECE` bytes of one range on an accelerator.
#[derive(Clone, Copy, Debug)]
struct Piece {
    number: usize,
    accelerator: &'static Accelerator,
    addr: usize,
    len: usize,
}

#[derive(Debug)]
struct Slot {
    piece: Piece,
    buf: BounceBuf,
    /// The buffer has the whole piece, or will have when its copy ends.
    is_fetched: bool,
    /// The parts of the buffer that are still to be written to the piece, in order and apart.
    dirty: Vec<Range<usize>>,
}

impl Stager {
    /// Returns a stager of an operation's own ranges. It takes no buffer until it needs one.
    pub fn construct(iovs: &[Iov]) -> Self {
        Self { iovs: iovs.into(), peer: None, slots: Default::default(), fault: None }
    }

    /// Returns a stager of ranges that a peer named, for `access`.
    ///
    /// # Errors
    /// [`Fault::BAD_REMOTE_KEY`] if a key, a bound or the access is wrong.
    pub fn construct_for_peer(
        domain: &Domain,
        ranges: &[RmaIov],
        access: Access,
    ) -> Result<Self, Fault> {
        let stager = Self::construct(MrGuard::new(domain, ranges, access)?.with(access));
        let peer = PeerAccess { domain: domain.clone(), ranges: ranges.into(), access };
        Ok(Self { peer: Some(peer), ..stager })
    }

    /// Copies `len` bytes at `offset` into a packet.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if a copy fails, or [`Fault::BAD_REMOTE_KEY`] if a peer may not read.
    pub fn copy_out(
        &mut self,
        offset: usize,
        len: usize,
        to: &mut Writer<'_>,
    ) -> Result<(), Fault> {
        self.checked(Access::REMOTE_READ, |iovs, slots| {
            walk(iovs, offset, len, |part, place| {
                let Some((piece, within)) = place else { return read_shared(part, to) };
                fetch(slots, piece)?;
                nth(iovs, piece.number + 1).map_or(Ok(()), |next| fetch(slots, next))?;
                to.put_all(&slot(slots, piece)?.buf.bytes()?[within]);
                Ok(())
            })
        })
    }

    /// Copies a packet's payload to `offset`, dropping what does not fit. The bytes may not be in
    /// the accelerator until [`finish`](Self::finish) returns.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if a copy fails, or [`Fault::BAD_REMOTE_KEY`] if a peer may not write.
    pub fn copy_in(&mut self, offset: usize, mut from: Reader<'_>) -> Result<(), Fault> {
        self.checked(Access::REMOTE_WRITE, |iovs, slots| {
            walk(iovs, offset, from.len(), |part, place| match place {
                Some((piece, within)) => slot(slots, piece)?.put(within, &mut from),
                None => write_shared(part, &mut from),
            })
        })
    }

    /// Returns when every byte given to [`copy_in`](Self::copy_in) is in the accelerator, and gives
    /// the buffers back.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if a copy fails, or [`Fault::BAD_REMOTE_KEY`] if a region that a peer
    /// named has been closed.
    pub fn finish(&mut self) -> Result<(), Fault> {
        let result = self.checked(Access::empty(), |_, slots| {
            slots.iter_mut().flatten().try_for_each(Slot::flush)?;
            slots.iter_mut().flatten().try_for_each(|slot| slot.buf.bytes().map(drop))
        });
        self.slots = Default::default();
        result
    }

    /// Runs `work` while the ranges cannot be closed, and remembers a failure.
    fn checked(
        &mut self,
        access: Access,
        work: impl FnOnce(&[Iov], &mut [Option<Slot>; SLOTS]) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        let result = self.fault.map_or(Ok(()), Err).and_then(|()| {
            let guard = |it| PeerAccess::guard(it, access);
            let _guard = self.peer.as_ref().map(guard).transpose()?;
            work(&self.iovs, &mut self.slots)
        });
        self.fault = result.err();
        result
    }
}

impl PeerAccess {
    fn guard(&self, access: Access) -> Result<MrGuard<'_>, Fault> {
        MrGuard::new(&self.domain, &self.ranges, self.access | access)
    }
}

/// Returns piece `number` of the ranges that are on an accelerator.
fn nth(iovs: &[Iov], number: usize) -> Option<Piece> {
    let mut index = number;
    for iov in iovs {
        let Some(accelerator) = iov.desc().accelerator() else { continue };
        match index.checked_sub(iov.size().div_ceil(PIECE)) {
            Some(later) => index = later,
            None => {
                let (addr, len) = (iov.addr() + index * PIECE, iov.size() - index * PIECE);
                return Some(Piece { number, accelerator, addr, len: len.min(PIECE) });
            }
        }
    }
    None
}

/// Visits the parts of the `len` bytes at `offset`. A part on an accelerator lies in one piece, and
/// comes with that piece and its place there.
fn walk(
    iovs: &[Iov],
    mut offset: usize,
    mut len: usize,
    mut visit: impl FnMut(Iov, Option<(Piece, Range<usize>)>) -> Result<(), Fault>,
) -> Result<(), Fault> {
    let mut first = 0;
    for iov in iovs {
        let is_staged = iov.desc().accelerator().is_some();
        while offset < iov.size() && len > 0 {
            let (start, most) =
                (offset % PIECE, if is_staged { PIECE - offset % PIECE } else { len });
            let Some(part) = [*iov].parts(offset, len.min(most)).next() else { break };
            let piece = is_staged.then(|| nth(iovs, first + offset / PIECE)).flatten();
            visit(part, piece.map(|piece| (piece, start..start + part.size())))?;
            (offset, len) = (offset + part.size(), len - part.size());
        }
        offset = offset.saturating_sub(iov.size());
        first += if is_staged { iov.size().div_ceil(PIECE) } else { 0 };
    }
    Ok(())
}

/// Returns the slot of `piece`, after writing out any other piece that it held.
fn slot(slots: &mut [Option<Slot>; SLOTS], piece: Piece) -> Result<&mut Slot, Fault> {
    let slot = &mut slots[piece.number % SLOTS];
    let reused = match slot.take_if(|slot| slot.piece.number != piece.number) {
        Some(mut old) => {
            old.flush()?;
            let fits = old.buf.bytes()?.len() >= piece.len;
            (fits && old.piece.accelerator.id() == piece.accelerator.id()).then_some(old.buf)
        }
        None => None,
    };
    Ok(slot.get_or_insert_with(|| Slot {
        piece,
        buf: reused.unwrap_or_else(|| BounceBuf::construct(piece.accelerator, piece.len)),
        is_fetched: false,
        dirty: Vec::new(),
    }))
}

/// Starts to copy `piece` to the host, unless that has been done.
fn fetch(slots: &mut [Option<Slot>; SLOTS], piece: Piece) -> Result<(), Fault> {
    let slot = slot(slots, piece)?;
    if !slot.is_fetched {
        slot.flush()?;
        // SAFETY: the piece is readable until the stager, which waits for the copy, is dropped. A
        // region that a peer named is open now, and closing it waits for the copy too.
        unsafe { slot.buf.start_read(piece.addr, 0..piece.len) }?;
        slot.is_fetched = true;
    }
    Ok(())
}

impl Slot {
    /// Takes the bytes of `within`, and starts to write the piece once it is whole.
    fn put(&mut self, within: Range<usize>, from: &mut Reader<'_>) -> Result<(), Fault> {
        let bytes = &mut self.buf.bytes()?[within.clone()];
        Writer::from(bytes).put_all(from.take_at_most(within.len()));
        merge(&mut self.dirty, within);
        if self.dirty[0].len() == self.piece.len { self.flush() } else { Ok(()) }
    }

    fn flush(&mut self) -> Result<(), Fault> {
        let (addr, buf) = (self.piece.addr, &mut self.buf);
        // SAFETY: the piece is writable until the stager, which waits for the copy, is dropped. A
        // region that a peer named is open now, and closing it waits for the copy too.
        self.dirty.drain(..).try_for_each(|it| unsafe { buf.start_write(addr + it.start, it) })
    }
}

/// Adds `new` to `ranges`, which are in order and do not touch.
fn merge(ranges: &mut Vec<Range<usize>>, new: Range<usize>) {
    let first = ranges.partition_point(|range| range.end < new.start);
    let end = ranges.partition_point(|range| range.start <= new.end);
    let join = |all: Range<_>, it: &Range<usize>| it.start.min(all.start)..it.end.max(all.end);
    let merged = ranges[first..end].iter().fold(new, join);
    ranges.splice(first..end, [merged]);
}
