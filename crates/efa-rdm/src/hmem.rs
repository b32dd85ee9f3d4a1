//! Accelerator memory (HMEM) in packets: who moves the bytes between the two.
//!
//! RDMA reads and writes need nothing from here, since the adapter accesses both buffers itself.

pub(crate) mod local_read;

use std::sync::Once;

use efa_core::internal::{HmemPolicy, Iovs, MrGuard, Stager};
use efa_core::{Access, Domain, Error, Fault, HmemP2p, Iov, MemoryKind, RmaIov};
use efa_device::Reader;

use self::local_read::{LocalReads, Waiter};
use crate::base_ep::BaseEp;
use crate::peer::PeerId;

/// Reading through GDRCopy is slow. This is the C provider's limit for it.
const MAX_GDRCOPY_READ: usize = 32 << 10;

/// What moves the bytes of an operation between its ranges and its packets.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Mover {
    /// The processor copies them: the ranges are on the host, or GDRCopy has mapped them.
    Processor,
    /// The adapter gathers them into a packet, or scatters a packet by a [`local_read`].
    Adapter,
    /// The accelerator's runtime copies them, through a [`Stager`].
    Runtime,
}

impl Mover {
    /// Chooses for `iovs`, which packets are filled from if `is_source`. `no_adapter` says why the
    /// adapter cannot serve this operation, if that is so.
    #[inline]
    pub(crate) fn select(
        policy: HmemPolicy,
        iovs: &[Iov],
        is_source: bool,
        no_adapter: Option<&str>,
    ) -> Result<Self, Error> {
        if !iovs.may_be_on_gpu() {
            return Ok(Self::Processor);
        }
        let mut descs = iovs.iter().filter(|iov| is_on_accelerator(iov)).map(Iov::desc);
        let no_adapter = no_adapter.or((policy.p2p == HmemP2p::Disabled).then_some("P2P is off"));
        if descs.clone().next().is_none() {
            return Ok(Self::Processor);
        } else if no_adapter.is_none() && descs.clone().all(|desc| desc.lkey().is_some()) {
            return Ok(Self::Adapter);
        }
        policy.check_copy(iovs, is_source, no_adapter.unwrap_or("one of its regions is staged"))?;
        let is_long_read = is_source && iovs.total() > MAX_GDRCOPY_READ;
        let is_staged =
            policy.cuda_api_permitted && (is_long_read || descs.any(|desc| desc.needs_runtime()));
        Ok(if is_staged { Self::Runtime } else { Self::Processor })
    }
}

pub(crate) fn is_on_accelerator(iov: &Iov) -> bool {
    iov.size() > 0 && iov.desc().kind() != MemoryKind::Host
}

/// Returns how many bytes from `offset` on the adapter can put in one packet. A WQE has room for
/// one SGE after the copied bytes, so a packet ends with its first range on an accelerator.
pub(crate) fn gather_limit(iovs: &[Iov], offset: usize) -> usize {
    let mut len = 0;
    for part in iovs.parts(offset, usize::MAX) {
        len += part.size();
        if is_on_accelerator(&part) {
            return len;
        }
    }
    usize::MAX
}

/// Returns the ranges of a peer's access, to choose their [`Mover`] or to name them in an SGE.
#[allow(unsafe_code)]
pub(crate) fn ranges_for_adapter<'a>(guard: &'a MrGuard<'_>) -> &'a [Iov] {
    // SAFETY: callers copy only through the guard. They post the ranges to a device with RDMA, which
    // checks their lkeys.
    unsafe { guard.ranges() }
}

/// Logs why a copy is refused, where no call can return that, and returns the fault to report.
#[cold]
pub(crate) fn refuse(why: &Error) -> Fault {
    static g_warned: Once = Once::new();
    g_warned.call_once(|| tracing::warn!("an operation on accelerator memory fails: {why}"));
    Fault::COPY_FAILED
}

/// The state of an entry whose packets go to ranges that may be on an accelerator.
pub(crate) struct Scatter<'a> {
    pub(crate) peer: PeerId,
    pub(crate) waiter: Waiter,
    pub(crate) stager: &'a mut Option<Box<Stager>>,
    /// Counts the local reads for which the entry waits.
    pub(crate) local_reads: &'a mut u32,
}

impl Scatter<'_> {
    /// Stores a payload at `offset` of the caller's ranges. It has landed once the entry's local
    /// reads have completed, and [`finish`] has returned.
    #[inline]
    pub(crate) fn store(
        &mut self,
        ep: &mut BaseEp,
        iovs: &[Iov],
        offset: usize,
        payload: Reader<'_>,
    ) -> Result<(), Fault> {
        if !iovs.may_be_on_gpu() {
            return iovs.copy_in(offset, payload);
        }
        let copy_in = |offset, bytes: Reader<'_>| iovs.copy_in(offset, bytes);
        let stored = match Mover::select(ep.hmem, iovs, false, None).map_err(|why| refuse(&why))? {
            Mover::Processor => copy_in(offset, payload),
            Mover::Adapter => self.queue(&mut ep.local_reads, iovs, offset, payload, copy_in),
            Mover::Runtime => {
                let stager = self.stager.get_or_insert_with(|| Stager::construct(iovs).into());
                stager.copy_in(offset, payload)
            }
        };
        local_read::schedule(ep);
        stored
    }

    /// Does the same for the ranges of a peer's write, whose keys it checks.
    pub(crate) fn store_for_peer(
        &mut self,
        ep: &mut BaseEp,
        target: &[RmaIov],
        offset: usize,
        payload: Reader<'_>,
    ) -> Result<(), Fault> {
        let (domain, access) = (ep.peers.av().domain(), Access::REMOTE_WRITE);
        let guard = MrGuard::new(domain, target, access)?;
        let iovs = ranges_for_adapter(&guard);
        let copy_in = |offset, bytes: Reader<'_>| guard.copy_in(offset, bytes);
        match Mover::select(ep.hmem, iovs, false, None).map_err(|why| refuse(&why))? {
            Mover::Processor => copy_in(offset, payload),
            Mover::Adapter => {
                let stored = self.queue(&mut ep.local_reads, iovs, offset, payload, copy_in);
                drop(guard);
                local_read::schedule(ep);
                stored
            }
            Mover::Runtime => {
                // The stager takes the lock itself.
                drop(guard);
                peer_stager(self.stager, domain, target, access)?.copy_in(offset, payload)
            }
        }
    }

    /// Queues a local read for each part that the processor cannot write, and copies the others.
    fn queue(
        &mut self,
        reads: &mut LocalReads,
        iovs: &[Iov],
        mut offset: usize,
        mut payload: Reader<'_>,
        copy_in: impl Fn(usize, Reader<'_>) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        while let Some(part) = iovs.parts(offset, payload.len().min(local_read::MAX_LEN)).next() {
            let bytes = payload.take_at_most(part.size());
            match part.sge().filter(|_| part.desc().needs_runtime()) {
                Some(to) => {
                    reads.push(self.peer, self.waiter, to, bytes);
                    *self.local_reads += 1;
                }
                None => copy_in(offset, bytes)?,
            }
            offset += part.size();
        }
        Ok(())
    }
}

/// Returns the stager of a peer's access, which the first call makes.
pub(crate) fn peer_stager<'a>(
    stager: &'a mut Option<Box<Stager>>,
    domain: &Domain,
    ranges: &[RmaIov],
    access: Access,
) -> Result<&'a mut Stager, Fault> {
    let new = || Stager::construct_for_peer(domain, ranges, access).map(Box::new);
    let taken = stager.take().map_or_else(new, Ok)?;
    Ok(stager.insert(taken))
}

/// Waits until the bytes that were given to `stager` are in the accelerator, and drops it.
#[inline]
pub(crate) fn finish(stager: &mut Option<Box<Stager>>) -> Result<(), Fault> {
    stager.take().map_or(Ok(()), |mut stager| stager.finish())
}
