//! The two ends of a message or a write that moves by RDMA read (sections 4.1, 4.5 and 4.7).

use efa_core::internal::{Iovs, MrGuard, Pinned};
use efa_core::{Access, Domain, Error, Fault, Iov};
use efa_device::{Remote, Sge};

use crate::wire::{RmaIov, RmaIovs};

fn pin(domain: &Domain, iovs: &[Iov], len: usize, access: Access) -> Result<Vec<Pinned>, Error> {
    iovs.parts(0, len).map(|iov| Pinned::construct(domain, iov, access)).collect()
}

/// Where a read puts the first piece of `len` bytes from `offset` of a write, if that is allowed.
#[allow(unsafe_code)]
pub(crate) fn landing(domain: &Domain, to: &[RmaIov], offset: usize, len: usize) -> Option<Sge> {
    let granted = MrGuard::new(domain, to, Access::REMOTE_WRITE).ok()?;
    // SAFETY: the engine gives it to an RDMA read on this domain's device, and to nothing else.
    unsafe { granted.destination(offset, len) }
}

/// The sender's end: its buffer, open to the receiver's reads.
#[derive(Debug)]
pub(crate) struct Offer {
    pub(crate) source: RmaIovs,
    /// How many of the first bytes are sent rather than fetched.
    pub(crate) runt: usize,
    /// A key outlasts the send, so the receiver is to ask, after its reads, whether the buffer was
    /// still ours.
    pub(crate) confirms: bool,
    _pins: Vec<Pinned>,
}

impl Offer {
    /// Unless the receiver `may_confirm`, all keys are made for the purpose, and end with it.
    pub(crate) fn new(
        domain: &Domain,
        iovs: &[Iov],
        runt: usize,
        may_confirm: bool,
    ) -> Option<Self> {
        let construct =
            if may_confirm { Pinned::construct } else { Pinned::construct_with_own_key };
        let parts = iovs.parts(0, usize::MAX);
        let pins: Result<Vec<_>, _> =
            parts.map(|iov| construct(domain, iov, Access::SEND)).collect();
        let pins = pins.inspect_err(|error| tracing::debug!("sending by copy: {error}")).ok()?;
        let source = RmaIovs::new(pins.iter().map(|pin| RmaIov {
            addr: pin.iov().addr() as u64,
            len: pin.iov().size() as u64,
            key: pin.key(),
        }))?;
        Some(Self { source, runt, confirms: !pins.iter().all(Pinned::is_own), _pins: pins })
    }
}

/// How far the receiver has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Step {
    /// No receive has matched.
    Idle,
    /// Reads are being posted.
    Posting,
    /// All reads are posted.
    Posted,
    /// They have completed, and the sender is to confirm that it still had the buffer.
    Confirming,
    /// It cannot be read, and the sender is to be told.
    PostFailed,
    /// The sender has been told, and will start a long-CTS transfer.
    Nacked,
}

/// The receiver's end.
#[derive(Debug)]
pub(crate) struct Fetch {
    source: RmaIovs,
    /// The first byte that no read has been posted for.
    next: usize,
    destination: Vec<Pinned>,
    pub(crate) step: Step,
    /// What is read counts only once the sender has confirmed it.
    pub(crate) confirms: bool,
    /// How many reads the device still has. The buffer is not the caller's until none.
    pub(crate) reads: u32,
    /// Why it was refused, if a read failed.
    pub(crate) fault: Option<Fault>,
}

impl Fetch {
    /// `None` unless `source` covers the whole message, as it must even after a runt.
    pub(crate) fn new(source: RmaIovs, runt: usize, len: usize, confirms: bool) -> Option<Self> {
        let covered = source.size()?;
        let fetch = Self {
            source,
            next: runt,
            destination: Vec::new(),
            step: Step::Idle,
            confirms,
            reads: 0,
            fault: None,
        };
        (covered >= len).then_some(fetch)
    }

    /// Makes as much of a receive reachable as a message of `len` bytes fills.
    pub(crate) fn aim(&mut self, domain: &Domain, iovs: &[Iov], len: usize) {
        self.step = match pin(domain, iovs, len, Access::LOCAL_WRITE) {
            Ok(pins) => {
                self.destination = pins;
                Step::Posting
            }
            Err(error) => {
                tracing::debug!("receiving by copy: {error}");
                Step::PostFailed
            }
        };
    }

    /// The offset, the most bytes and the source of the next read. `None` once all up to `end`
    /// are posted.
    pub(crate) fn next_source(&self, end: usize, max_len: usize) -> Option<(usize, usize, Remote)> {
        let RmaIov { addr, len, key } = self.source.rest(self.next).filter(|_| self.next < end)?;
        let len = (len as usize).min(max_len).min(end - self.next);
        Some((self.next, len, Remote { addr, key: key as u32 }))
    }

    /// The first piece of `len` bytes from `offset` in the receive.
    pub(crate) fn destination(&self, offset: usize, len: usize) -> Option<Sge> {
        let destination: efa_core::internal::IovList =
            self.destination.iter().map(Pinned::iov).collect();
        destination.parts(offset, len).next()?.sge()
    }

    pub(crate) fn note_posted(&mut self, local: Sge) {
        self.next += local.range().len();
        self.reads += 1;
    }
}
