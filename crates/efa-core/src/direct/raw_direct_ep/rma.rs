//! RDMA reads and writes on a direct endpoint, which need no action from the target.

use efa_device::{CntrOps, Remote, Writer};

use super::RawDirectEp;
use super::send::{check_iovs, immediate, unsupported};
use crate::direct::tx::{RdmaRequest, SplitRma, write_work};
use crate::internal::{Iovs, Pinned};
use crate::{Access, Error, Flags, IOV_LIMIT, Iov, Msg, RmaIov};

const READ: Flags = Flags::RMA.union(Flags::READ);
const WRITE: Flags = Flags::RMA.union(Flags::WRITE);

impl RawDirectEp {
    /// Writes `iovs` to a peer's ranges of the same total length, and completes once the bytes are
    /// there. It takes the same `flags` as [`send`](Self::send).
    ///
    /// With remote CQ data, the target's completion has the length of the last RDMA request. That
    /// is the whole length unless there are several ranges.
    ///
    /// # Errors
    /// [`Error::Again`], an unknown peer, a device without RDMA, ranges that differ in length,
    /// exceed the [limits](Self::limits) or cannot be registered, or a key of over 32 bits.
    #[inline(always)]
    pub fn write(
        &mut self,
        iovs: &[Iov],
        to: &[RmaIov],
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        match (iovs, to) {
            (&[iov], &[range]) if self.try_write(iov, range, msg, context, flags).is_some() => {
                Ok(())
            }
            // The copies keep the fast path's ranges out of memory.
            (&[iov], &[range]) => self.write_any(&[iov], &[range], msg, context, flags),
            _ => self.write_any(iovs, to, msg, context, flags),
        }
    }

    #[inline(never)]
    fn write_any(
        &mut self,
        iovs: &[Iov],
        to: &[RmaIov],
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        let flags = msg.flags | flags;
        let len = self.check_rma(iovs, to, flags)?;
        let is_inject = flags.contains(Flags::INJECT);
        let is_registered = !is_inject && matches!(iovs, [only] if only.sge().is_some());
        let may_copy = match is_registered || !iovs.may_be_on_gpu() {
            true => !is_registered,
            false if is_inject => self.check_copy(iovs, true).map(|()| true)?,
            false => self.check_copy(iovs, true).is_ok(),
        };
        match to {
            [only] if may_copy && len <= self.limits.max_msg_size => {
                let work = write_work(remote(only)?, immediate(&msg), flags);
                let fill = |mut copy: Writer<'_>| iovs.copy_out(0, len, &mut copy);
                self.post(msg.to, context, WRITE, flags, None, |port, route, token| {
                    port.write_copy(route, work, len, token, fill)
                })
            }
            _ if is_inject => Err(unsupported("a direct endpoint injects into one range only")),
            _ => self.post_rdma(iovs, to, msg, context, WRITE, flags),
        }
    }

    /// Reads a peer's ranges into `iovs`. `flags` may have `COMPLETION` and `MORE`.
    ///
    /// # Errors
    /// The causes are those of [`write`](Self::write).
    #[inline(always)]
    pub fn read(
        &mut self,
        iovs: &[Iov],
        from: &[RmaIov],
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        match (iovs, from) {
            (&[iov], &[range]) if self.try_read(iov, range, msg, context, flags).is_some() => {
                Ok(())
            }
            // The copies keep the fast path's ranges out of memory.
            (&[iov], &[range]) => self.read_any(&[iov], &[range], msg, context, flags),
            _ => self.read_any(iovs, from, msg, context, flags),
        }
    }

    #[inline(never)]
    fn read_any(
        &mut self,
        iovs: &[Iov],
        from: &[RmaIov],
        msg: Msg,
        context: usize,
        flags: Flags,
    ) -> Result<(), Error> {
        let flags = (msg.flags | flags) - Flags::INJECT;
        self.check_rma(iovs, from, flags)?;
        self.post_rdma(iovs, from, msg, context, READ, flags)
    }

    /// Validates a read or a write, and returns its length.
    #[inline]
    fn check_rma(&self, iovs: &[Iov], ranges: &[RmaIov], flags: Flags) -> Result<usize, Error> {
        if self.limits.max_rma_size == 0 {
            return Err(unsupported(
                "direct reads and writes need a reliable endpoint on a device with RDMA read and write",
            ));
        }
        let len = check_iovs(iovs, 0)?;
        if !(1..=IOV_LIMIT).contains(&ranges.len()) || RmaIov::total(ranges) != len as u64 {
            return Err(Error::invalid("give 1 to 4 remote ranges, as long as the local ones"));
        }
        self.check_len(len, self.limits.max_rma_size, flags).map(|()| len)
    }

    #[inline(always)]
    fn post_rdma(
        &mut self,
        iovs: &[Iov],
        ranges: &[RmaIov],
        msg: Msg,
        context: usize,
        kind: Flags,
        flags: Flags,
    ) -> Result<(), Error> {
        let (first, split) = match (iovs, ranges) {
            ([iov], [range]) if let Some(local) = iov.sge() => {
                (RdmaRequest { local, remote: remote(range)?, immediate: immediate(&msg) }, None)
            }
            _ => self.split(iovs, ranges, &msg, kind).map(|(first, split)| (first, Some(split)))?,
        };
        self.post(msg.to, context, kind, flags, split, |port, route, token| {
            first.post(port, route, kind | (flags & Flags::HIGH_PPS), token)
        })
    }

    /// Splits an operation wherever a local or remote range ends, and registers what has no lkey.
    #[inline(never)]
    fn split(
        &self,
        iovs: &[Iov],
        ranges: &[RmaIov],
        msg: &Msg,
        kind: Flags,
    ) -> Result<(RdmaRequest, Box<SplitRma>), Error> {
        let access = if kind == READ { Access::LOCAL_WRITE } else { Access::empty() };
        let (mut split, mut offset) = (Box::<SplitRma>::default(), 0);
        for range in ranges {
            let mut remote = remote(range)?;
            for mut part in iovs.parts(offset, range.len as usize) {
                if part.desc().lkey().is_none() {
                    let pinned = Pinned::construct(self.av().domain(), part, access)?;
                    part = pinned.iov();
                    split.pins.push(pinned);
                }
                let limit = u32::MAX as usize;
                let local = part.sge().ok_or(Error::TooLong { len: part.size(), limit })?;
                split.requests.push_back(RdmaRequest { local, remote, immediate: None });
                remote.addr = remote.addr.wrapping_add(part.size() as u64);
            }
            offset += range.len as usize;
        }
        let op = if kind == READ { CntrOps::READ } else { CntrOps::WRITE };
        if split.requests.len() > 1 && self.undivided.contains(op) {
            return Err(unsupported(
                "with a hardware counter or in-order 128 bytes, give one local and one remote range",
            ));
        }
        let empty =
            RdmaRequest { local: Default::default(), remote: remote(&ranges[0])?, immediate: None };
        let last = split.requests.pop_back().unwrap_or(empty);
        let last = RdmaRequest { immediate: immediate(msg), ..last };
        split.requests.push_back(last);
        Ok((split.requests.pop_front().unwrap_or(last), split))
    }
}

#[inline]
fn remote(range: &RmaIov) -> Result<Remote, Error> {
    range.remote().ok_or_else(|| {
        Error::invalid(
            "the key has more than 32 bits: its region is staged, or is not on an adapter",
        )
    })
}
