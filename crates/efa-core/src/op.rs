//! The arguments of an operation, as in `fi_msg_tagged` and `fi_msg_rma`: peer, flags, local ranges
//! with their descriptors, and remote ranges.

use std::ops::Range;
use std::ptr;

use efa_device::{Fault, RdmaBatch, Reader, Remote, Segment, Sge, Writer};
use efa_hmem::{Accelerator, GdrMapping};
use smallvec::SmallVec;

use crate::mem::kind::{read_any, write_any};
use crate::{Error, FiAddr, MemoryKind};

bitflags::bitflags! {
    /// The kind of an operation, and its options. The values are libfabric's `FI_*` flags.
    #[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
    #[repr(transparent)]
    pub struct Flags: u64 {
        /// An untagged message.
        const MSG = 1 << 1;
        /// A read or a write.
        const RMA = 1 << 2;
        /// A tagged message.
        const TAGGED = 1 << 3;
        /// An atomic.
        const ATOMIC = 1 << 4;
        /// Not a libfabric flag: the safe API's mark for [`Msg::quiet`].
        const QUIET = 1 << 7;
        /// A read, or an atomic that fetches.
        const READ = 1 << 8;
        /// A write, or an atomic that does not fetch.
        const WRITE = 1 << 9;
        /// A receive.
        const RECV = 1 << 10;
        /// A send.
        const SEND = 1 << 11;
        /// A peer's read of this endpoint's memory.
        const REMOTE_READ = 1 << 12;
        /// A peer's write to this endpoint's memory. It has a completion only with remote CQ data.
        const REMOTE_WRITE = 1 << 13;
        /// A receive takes messages until its buffer is nearly full. Marks its last completion too.
        const MULTI_RECV = 1 << 16;
        /// The completion carries remote CQ data.
        const REMOTE_CQ_DATA = 1 << 17;
        /// Another operation follows at once, so the doorbell can wait.
        const MORE = 1 << 18;
        /// Report success with a completion. Failure is always reported.
        const COMPLETION = 1 << 24;
        /// The caller may reuse the buffer as soon as the call returns.
        const INJECT = 1 << 25;
        /// Complete only once the payload is in the receiver's buffer.
        const DELIVERY_COMPLETE = 1 << 28;
        /// Tell the adapter that a write's packet rate matters more than its latency.
        const HIGH_PPS = 1 << 60;
    }
}

impl Flags {
    /// Whether success gives the program a completion. Injects and quiet operations are unsignaled.
    #[inline]
    pub fn is_signaled(self) -> bool {
        self & (Self::COMPLETION | Self::QUIET) == Self::COMPLETION
    }
}

/// The peer, tag, remote CQ data and flags of an operation: `Msg::to(peer).tag(7)`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct Msg {
    /// The peer.
    pub to: FiAddr,
    /// The tag of a message.
    pub tag: Option<u64>,
    /// The remote CQ data.
    pub data: Option<u64>,
    /// The operation's flags.
    pub flags: Flags,
}

impl Msg {
    /// Describes an untagged message or a one-sided operation to `peer`.
    #[inline]
    pub fn to(peer: FiAddr) -> Self {
        Self { to: peer, tag: None, data: None, flags: Flags::empty() }
    }

    /// Sets the tag. Tagged and untagged messages never match each other's receives.
    #[inline]
    pub fn tag(self, tag: u64) -> Self {
        Self { tag: Some(tag), ..self }
    }

    /// Sets the remote CQ data. A write with data generates a completion at its target.
    #[inline]
    pub fn data(self, data: u64) -> Self {
        Self { data: Some(data), ..self }
    }

    /// Completes the operation only once its payload is in a receive buffer or the target's memory.
    #[inline]
    pub fn delivery_complete(self) -> Self {
        self.with(Flags::DELIVERY_COMPLETE)
    }

    /// Makes a safe endpoint report only failure. A success is just [counted](crate::Cntr), and a
    /// later poll drops the buffers, which suits a [`SharedBuf`](crate::SharedBuf).
    #[inline]
    pub fn quiet(self) -> Self {
        self.with(Flags::QUIET)
    }

    /// Says that another operation follows at once, so that both can share a doorbell (`FI_MORE`).
    #[inline]
    pub fn more(self) -> Self {
        self.with(Flags::MORE)
    }

    /// Tells the adapter that this write is one of a burst, whose packet rate matters more than its
    /// latency (`FI_EFA_WR_HIGH_PPS`). It is only a hint.
    #[inline]
    pub fn high_pps(self) -> Self {
        self.with(Flags::HIGH_PPS)
    }

    /// Checks that a write or an atomic can honour every field.
    ///
    /// # Errors
    /// [`Error::Invalid`] if there is a tag.
    #[inline]
    pub fn check_write(&self) -> Result<(), Error> {
        self.tag.map_or(Ok(()), |_| {
            Err(Error::invalid("only a message has a tag: the target of a write sees its data"))
        })
    }

    /// Checks that a read can honour every field.
    ///
    /// # Errors
    /// [`Error::Invalid`] if there is a tag or remote CQ data.
    #[inline]
    pub fn check_read(&self) -> Result<(), Error> {
        match (self.tag, self.data) {
            (None, None) => Ok(()),
            (Some(_), _) => Err(Error::invalid("a read has no tag")),
            _ => Err(Error::invalid(
                "a read brings its target no data: follow it with a write or a send",
            )),
        }
    }

    /// Adds `flags`.
    #[inline]
    pub fn with(self, flags: Flags) -> Self {
        Self { flags: self.flags | flags, ..self }
    }
}

/// Which messages a receive matches: `Match::tag(7).from(peer)`.
///
/// A message matches the oldest such receive, and a receive the oldest such message.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
#[non_exhaustive]
pub struct Match {
    /// The tag, or `None` for untagged messages.
    pub tag: Option<u64>,
    /// The bits in which the tag may differ.
    pub ignore: u64,
    /// The sender, or `None` for any.
    pub from: Option<FiAddr>,
}

impl Match {
    /// Matches untagged messages from any peer.
    #[inline]
    pub fn untagged() -> Self {
        Self { tag: None, ignore: 0, from: None }
    }

    /// Matches messages with this tag from any peer.
    #[inline]
    pub fn tag(tag: u64) -> Self {
        Self { tag: Some(tag), ..Self::untagged() }
    }

    /// Matches every tagged message.
    #[inline]
    pub fn any_tag() -> Self {
        Self::tag(0).ignore(u64::MAX)
    }

    /// Lets the tag differ in these bits.
    #[inline]
    pub fn ignore(self, bits: u64) -> Self {
        Self { ignore: bits, ..self }
    }

    /// Matches only messages from `peer`.
    #[inline]
    pub fn from(self, peer: FiAddr) -> Self {
        Self { from: Some(peer), ..self }
    }
}

/// The most ranges that one operation takes.
pub const IOV_LIMIT: usize = 4;

/// The ranges of one operation.
pub type IovList = SmallVec<[Iov; IOV_LIMIT]>;

/// A range of the caller's memory. Creating one is the `unsafe` step of every raw operation.
#[derive(Clone, Copy, Debug)]
pub struct Iov {
    addr: usize,
    len: usize,
    desc: Desc,
}

impl Iov {
    /// Describes `len` bytes at `at`.
    ///
    /// # Safety
    /// This is libfabric's contract for a buffer. From each post of the result until that operation
    /// completes, the post fails or the endpoint closes:
    /// - `len` bytes at `at` stay mapped and initialised, and `desc` describes them;
    /// - if the operation reads them, nothing writes them;
    /// - if the operation writes them, they are writable and nothing else uses them.
    ///
    /// Bytes that no reference covers may also be used by peers and by other operations. They are
    /// only copied, so that can spoil nothing but them. An inject is finished with the memory on return.
    ///
    /// With [`Desc::NONE`], the range may stay in the domain's registration cache. A peer that read
    /// it by RDMA can then read its pages later too, which no peer on `sim` may do.
    #[inline]
    pub unsafe fn new(at: *const u8, len: usize, desc: Desc) -> Self {
        Self { addr: at.expose_provenance(), len, desc }
    }

    /// Returns the start address.
    #[inline]
    pub fn addr(&self) -> usize {
        self.addr
    }

    /// Returns the length in bytes.
    #[inline]
    pub fn size(&self) -> usize {
        self.len
    }

    /// Returns the descriptor.
    #[inline]
    pub fn desc(&self) -> Desc {
        self.desc
    }

    /// Returns the `len` bytes at `offset`, or `None` if they are out of bounds.
    #[inline]
    pub fn part(&self, offset: usize, len: usize) -> Option<Self> {
        let inside = len <= self.len.checked_sub(offset)?;
        inside.then(|| Self { addr: self.addr + offset, len, desc: self.desc })
    }

    /// Returns as much of the `len` bytes at `offset` as is in bounds.
    #[inline]
    fn clip(&self, offset: usize, len: usize) -> Self {
        let offset = offset.min(self.len);
        Self { addr: self.addr + offset, len: len.min(self.len - offset), desc: self.desc }
    }

    /// Returns the range as a scatter-gather element, if it is registered.
    #[inline]
    pub fn sge(&self) -> Option<Sge> {
        self.sge_with(self.desc.lkey()?)
    }

    /// Returns reads or writes of `segments` of the range, if it is registered.
    #[inline]
    pub fn batch<'a>(
        &self,
        remote: Remote,
        segments: &'a [Segment],
        how: (bool, Option<u32>),
    ) -> Option<RdmaBatch<'a>> {
        let local = (self.addr..self.addr + self.len, self.desc.lkey()?);
        // SAFETY: `new` requires the range to be valid until its operation completes, which is
        // after all its work requests have.
        Some(unsafe { RdmaBatch::new(local, remote, segments, how) })
    }

    /// Returns host memory as an SGE for a device that [ignores
    /// keys](efa_device::Caps::ignores_keys).
    #[inline]
    pub fn keyless_sge(&self) -> Option<Sge> {
        (self.desc.kind() == MemoryKind::Host).then(|| self.sge_with(0))?
    }

    #[inline]
    fn sge_with(&self, lkey: u32) -> Option<Sge> {
        let len = self.len.try_into().ok()?;
        // SAFETY: `new` requires the range to be valid until its operation completes, which is
        // after all its work requests have.
        Some(unsafe { Sge::new(self.as_ptr(), len, lkey) })
    }

    #[inline]
    pub(crate) fn as_ptr(&self) -> *mut u8 {
        ptr::with_exposed_provenance_mut(self.addr)
    }

    #[inline(always)]
    pub(crate) fn read(&self, to: &mut Writer<'_>) -> Result<(), Fault> {
        let (at, len) = (self.as_ptr(), self.len);
        // SAFETY: `new` requires a range that is readable during its operation, and its `desc`.
        unsafe {
            if self.desc.may_be_on_gpu() {
                return read_any(at, self.desc, to.take(len))
                    .then_some(())
                    .ok_or(Fault::COPY_FAILED);
            }
            to.put_all(Reader::from_raw(at, len));
        }
        Ok(())
    }

    #[inline(always)]
    pub(crate) fn write(&self, from: &mut Reader<'_>) -> Result<(), Fault> {
        let (at, from) = (self.as_ptr(), from.take_at_most(self.len));
        // SAFETY: `new` requires the range to be writable and otherwise unused during its
        // operation, and `desc` to be right. Regions that peers share come here only if on a GPU.
        unsafe {
            if self.desc.may_be_on_gpu() {
                return write_any(at, self.desc, from).then_some(()).ok_or(Fault::COPY_FAILED);
            }
            from.copy_to(at);
        }
        Ok(())
    }
}

/// A list of ranges as one run of bytes. Every copy is complete when it returns.
pub trait Iovs {
    /// Returns the total length.
    fn total(&self) -> usize;

    /// A cheap test: `false` means that every range is host memory.
    fn may_be_on_gpu(&self) -> bool;

    /// Returns the non-empty contiguous parts of the `len` bytes at `offset` that are in bounds.
    fn parts(&self, offset: usize, len: usize) -> impl Iterator<Item = Iov>;

    /// Copies `len` bytes at `offset` into a packet.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if a copy from GPU memory fails.
    fn copy_out(&self, offset: usize, len: usize, to: &mut Writer<'_>) -> Result<(), Fault>;

    /// Copies a packet's payload to `offset`, dropping what does not fit.
    ///
    /// # Errors
    /// [`Fault::COPY_FAILED`] if a copy to GPU memory fails.
    fn copy_in(&self, offset: usize, from: Reader<'_>) -> Result<(), Fault>;
}

impl Iovs for [Iov] {
    #[inline]
    fn total(&self) -> usize {
        self.iter().fold(0, |total, iov| total.saturating_add(iov.len))
    }

    #[inline]
    fn may_be_on_gpu(&self) -> bool {
        self.iter().any(|iov| iov.desc.may_be_on_gpu())
    }

    #[inline]
    fn parts(&self, mut offset: usize, mut len: usize) -> impl Iterator<Item = Iov> {
        self.iter().filter_map(move |iov| {
            let part = iov.clip(offset, len);
            (offset, len) = (offset.saturating_sub(iov.len), len - part.len);
            (part.len > 0).then_some(part)
        })
    }

    #[inline(always)]
    fn copy_out(&self, offset: usize, len: usize, to: &mut Writer<'_>) -> Result<(), Fault> {
        match self {
            [only] => only.clip(offset, len).read(to),
            _ => self.parts(offset, len).try_for_each(|part| part.read(to)),
        }
    }

    #[inline(always)]
    fn copy_in(&self, offset: usize, mut from: Reader<'_>) -> Result<(), Fault> {
        match self {
            [only] => only.clip(offset, from.len()).write(&mut from),
            _ => self.parts(offset, from.len()).try_for_each(|part| part.write(&mut from)),
        }
    }
}

/// A memory descriptor (`fi_mr_desc`): the kind of memory, and its lkey if it is registered.
///
/// It is a value, not a pointer to the [`Mr`](crate::Mr), so using it after the region is closed
/// fails the request instead of following a dangling pointer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
#[repr(transparent)]
pub struct Desc(u64);

impl Desc {
    /// Host memory that is not registered.
    pub const NONE: Self = Self(0);
    /// Host memory that is not registered, and must not enter the registration cache.
    pub const NEVER_CACHED: Self = Self(2);
    /// The high half is an lkey. No aligned pointer has this bit, so a `fid_mr *` passed as a
    /// descriptor, which happens to work with the C provider, counts as no descriptor.
    const REGISTERED: u64 = 1;
    /// The second byte is an accelerator's id, and the next two are 0 or the id of a GDRCopy
    /// mapping. No aligned pointer has this bit either.
    const ON_GPU: u64 = 4;
    /// Set by [`alias`](Self::alias), and otherwise ignored.
    const ALIAS: u64 = 8;

    pub(crate) fn new(accelerator: Option<&Accelerator>, lkey: Option<u32>) -> Self {
        let place = accelerator.map_or(0, |it| u64::from(it.id()) << 8 | Self::ON_GPU);
        Self(place | lkey.map_or(0, |lkey| u64::from(lkey) << 32 | Self::REGISTERED))
    }

    pub(crate) fn with_mapping(self, mapping: Option<&GdrMapping>) -> Self {
        Self(self.0 | mapping.map_or(0, |it| u64::from(it.id()) << 16))
    }

    /// Converts the `void *desc` of a C program, in which null means [`NONE`](Self::NONE).
    #[inline]
    pub fn from_bits(bits: u64) -> Self {
        Self(bits)
    }

    /// Returns the value to give a C program as `void *desc`.
    pub fn to_bits(self) -> u64 {
        self.0
    }

    /// Returns a descriptor with the same meaning that compares unequal to the original.
    pub fn alias(self) -> Self {
        Self(self.0 | Self::ALIAS)
    }

    /// Returns the kind of memory.
    #[inline]
    pub fn kind(self) -> MemoryKind {
        if self.may_be_on_gpu() { MemoryKind::of(self) } else { MemoryKind::Host }
    }

    /// Whether a copy to or from the memory calls the accelerator's runtime. It does not for host
    /// memory, or for a region that GDRCopy has mapped.
    #[inline]
    pub fn needs_runtime(self) -> bool {
        self.kind() != MemoryKind::Host && self.mapping().is_none()
    }

    /// A one-bit test for fast paths: `false` means host memory, and `true` needs [`Self::kind`].
    #[inline]
    pub fn may_be_on_gpu(self) -> bool {
        self.0 & Self::ON_GPU != 0
    }

    /// Returns the accelerator, if it is in use. A C program that needs no descriptors may pass any
    /// bits.
    pub(crate) fn accelerator(self) -> Option<&'static Accelerator> {
        Accelerator::by_id((self.0 >> 8) as u8).filter(|_| self.may_be_on_gpu())
    }

    /// Returns the id of the GDRCopy mapping of accelerator memory.
    #[inline]
    pub(crate) fn mapping(self) -> Option<u16> {
        Some((self.0 >> 16) as u16).filter(|&id| id != 0)
    }

    /// Returns the local key, if the memory is registered with the device.
    #[inline]
    pub fn lkey(self) -> Option<u32> {
        (self.0 & Self::REGISTERED != 0).then_some((self.0 >> 32) as u32)
    }
}

/// A range of a peer's registered memory (`fi_rma_iov`). [`Window::iov`](crate::Window::iov) gives
/// one, which its owner sends to its peers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
#[repr(C)]
pub struct RmaIov {
    /// The virtual address in the peer.
    pub addr: u64,
    /// The length in bytes.
    pub len: u64,
    /// The remote key.
    pub key: u64,
}

impl RmaIov {
    /// The length of [`to_bytes`](Self::to_bytes).
    pub const LEN: usize = 24;

    /// Returns a subrange, or `None` if `range` is out of bounds.
    pub fn slice(&self, range: Range<usize>) -> Option<Self> {
        let (start, end) = (range.start as u64, range.end as u64);
        let len = end.checked_sub(start).filter(|_| end <= self.len)?;
        Some(Self { addr: self.addr.checked_add(start)?, len, key: self.key })
    }

    /// Returns the protocol v4 encoding, which also serves to send the range in a message.
    pub fn to_bytes(&self) -> [u8; Self::LEN] {
        let fields = [self.addr, self.len, self.key].map(u64::to_le_bytes);
        std::array::from_fn(|i| fields[i / 8][i % 8])
    }

    /// Decodes the result of [`to_bytes`](Self::to_bytes).
    pub fn from_bytes(bytes: [u8; Self::LEN]) -> Self {
        let [addr, len, key] = std::array::from_fn(|i| u64::from_le_bytes(bytes.as_chunks().0[i]));
        Self { addr, len, key }
    }

    /// Returns the address and rkey for a work request, or `None` if the key has over 32 bits.
    #[inline]
    pub fn remote(&self) -> Option<Remote> {
        Some(Remote { addr: self.addr, key: self.key.try_into().ok()? })
    }

    /// Returns the total length of `iovs`.
    #[inline]
    pub fn total(iovs: &[Self]) -> u64 {
        iovs.iter().fold(0, |total, iov| total.saturating_add(iov.len))
    }
}

impl AsRef<[Self]> for RmaIov {
    #[inline]
    fn as_ref(&self) -> &[Self] {
        std::slice::from_ref(self)
    }
}
