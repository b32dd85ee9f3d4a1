//! Chooses between the device's RDMA and its emulation in packets. The fast path and the general
//! path both ask here.

use efa_core::internal::{Completions, Iovs};
use efa_core::{Flags, Iov, RmaIov};

use crate::base_ep::BaseEp;
use crate::hmem;
use crate::peer::Path;
use crate::proto::long_read::ReadSource;
use crate::tx::{Op, Txe};
use crate::wire::Features;
use crate::work_request::CompletionInfo;

/// The RDMA operations that work between this endpoint and one peer.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct RdmaSupport {
    pub(crate) read: bool,
    pub(crate) write: bool,
    /// A write may carry an immediate. Both ends must agree on unsolicited write receive (section 4.9).
    immediate: bool,
    /// The peer's handshake has come, or the caller has promised homogeneous peers.
    pub(crate) is_known: bool,
}

impl RdmaSupport {
    pub(crate) fn between(ours: Features, theirs: Features, are_compatible: bool) -> Self {
        let both = |feature| are_compatible && (ours & theirs).contains(feature);
        Self {
            read: both(Features::RDMA_READ),
            write: both(Features::RDMA_WRITE),
            immediate: !(ours ^ theirs).contains(Features::UNSOLICITED_WRITE_RECV),
            is_known: true,
        }
    }
}

/// A read or a write, as far as its shape decides how it moves.
#[derive(Clone, Copy)]
pub(crate) struct Rma<'a> {
    pub(crate) is_read: bool,
    pub(crate) local: &'a [Iov],
    pub(crate) remote: &'a [RmaIov],
    pub(crate) data: Option<u64>,
    pub(crate) is_inject: bool,
}

/// How a read or a write moves. The RDMA variants hold a write's immediate.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum RmaMethod {
    /// By RDMA on the caller's buffer, which is registered first if it has no descriptor.
    Rdma(Option<u32>),
    /// By one RDMA write from a copy of the caller's bytes.
    RdmaFromCopy(Option<u32>),
    /// The local device could do it, and the peer's handshake will show whether its device can.
    AwaitHandshake,
    /// In packets, which the target's progress engine handles (section 3.3).
    Emulated,
}

impl<'a> Rma<'a> {
    /// Returns the shape of a txe that is a read or a write.
    pub(crate) fn of(txe: &'a Txe) -> Option<Self> {
        let (Op::Read(remote, _) | Op::Write(remote)) = &txe.op else { return None };
        let (is_read, data, is_inject) = (txe.op.fetches(), txe.cq_data, txe.is_inject);
        Some(Self { is_read, local: &txe.iovs, remote, data, is_inject })
    }

    #[inline(always)]
    pub(crate) fn method(self, path: &Path, support: &RdmaSupport, ours: &Features) -> RmaMethod {
        let (is_local_capable, is_supported, feature) = match self.is_read {
            true => (path.caps.rdma_read, support.read, Features::RDMA_READ),
            false => (path.caps.rdma_write, support.write, Features::RDMA_WRITE),
        };
        if !(is_local_capable && is_supported) {
            let may_wait = is_local_capable && ours.contains(feature) && !self.is_inject;
            return if may_wait && !support.is_known {
                RmaMethod::AwaitHandshake
            } else {
                RmaMethod::Emulated
            };
        }
        let (len, is_contiguous) =
            (self.local.total(), self.local.len() == 1 && self.remote.len() == 1);
        // A limit of 32 bits spares the later check that the length fits an SGE.
        let max_len = path.caps.max_rdma_size as u32;
        let immediate = match self.data.filter(|_| !self.is_read).map(u32::try_from) {
            // Work requests complete in any order, so an immediate can go only with all of the write.
            Some(Ok(immediate)) if support.immediate && len <= max_len as usize => Some(immediate),
            Some(_) => return RmaMethod::Emulated,
            None => None,
        };
        if self.remote.iter().any(|iov| iov.remote().is_none()) {
            return RmaMethod::Emulated;
        }
        if self.is_inject || !matches!(self.local, [only] if only.sge().is_some()) {
            // A copy out of accelerator memory costs more than a second request or a header.
            let is_in_place = |iov: &Iov| iov.desc().may_be_on_gpu() && iov.desc().lkey().is_some();
            let may_copy = self.is_inject || !self.local.iter().any(is_in_place);
            if may_copy && !self.is_read && self.remote.len() == 1 && len <= path.caps.packet_size {
                return RmaMethod::RdmaFromCopy(immediate);
            } else if self.is_inject {
                return RmaMethod::Emulated;
            }
        }
        if is_contiguous || (immediate.is_none() && len > 0) {
            RmaMethod::Rdma(immediate)
        } else {
            RmaMethod::Emulated
        }
    }
}

/// Whether an emulated write asks for a RECEIPT although the caller did not, so that its completion
/// means that the bytes have landed.
///
/// Programs rely on that wherever the C provider writes directly. Between adapters with no RDMA
/// write, a write completes on reaching the target's queue, as with the C provider, and so needs no
/// polling target.
#[inline]
pub(crate) fn write_needs_receipt(
    path: &Path,
    support: &RdmaSupport,
    info: CompletionInfo,
    completions: &Completions,
) -> bool {
    (path.caps.names_sender || support.write)
        && (info.flags.contains(Flags::COMPLETION) || completions.has_cntr(info.flags))
}

/// Registers a new message or emulated write for its peer to read, if long-read suits it (section 4.1).
pub(crate) fn long_read_source(ep: &BaseEp, txe: &Txe) -> Option<Box<ReadSource>> {
    let (peer, settings) = (&ep.peers[txe.peer], &ep.settings);
    let (path, is_on_accelerator) =
        (peer.path.as_ref()?, txe.iovs.iter().any(hmem::is_on_accelerator));
    (txe.len >= path.caps.packet_size && !txe.is_over_limit).then_some(())?;
    // Within one host, shared memory is faster only for what the processor can copy.
    let (is_local, path) =
        (path.adapter.is_some(), if is_on_accelerator { path.for_rdma() } else { path });
    let can_read = match peer.features() {
        // A peer on this host runs efa-rs, and answers READ_NACK if it cannot read.
        None if is_on_accelerator => is_local && ep.features.contains(Features::RDMA_READ),
        _ => peer.rdma.read,
    };
    (path.caps.rdma_read && can_read).then_some(())?;
    let (min_size, runt) = match txe.op {
        // Each packet would cost the receiver a local read, or a call to the accelerator's runtime.
        Op::Send(_) if is_on_accelerator => (0, 0),
        // If the runt were the whole message, there would be no EOR to stand in for a RECEIPT.
        Op::Send(_) if !txe.awaits_response && peer.may_have(Features::RUNT) => {
            (settings.min_read_size, settings.runt_size.min(txe.len))
        }
        Op::Send(_) => (settings.min_read_size, 0),
        Op::Write(_)
            if Rma::of(txe)?.method(path, &peer.rdma, &ep.features) == RmaMethod::Emulated =>
        {
            (if is_on_accelerator { 0 } else { settings.min_read_write_size }, 0)
        }
        _ => return None,
    };
    let may_confirm =
        (settings.confirm_reads || is_on_accelerator) && peer.has_addition(Features::CONFIRM);
    (txe.len >= min_size)
        .then(|| ReadSource::new(ep.domain(), &txe.iovs, runt, may_confirm))?
        .map(Box::new)
}
