//! The three endpoint types. Each has its own `fi_info` entries and domains.

use efa_core::{DirectLimits, Mr};
use efa_device::{Caps, DeviceAttr, QpKind};
use efa_rdm::{atomic_size, inject_size};

use crate::abi::*;
use crate::caps::{DOMAIN_CAPS, RMA_CAPS, RX_CAPS, TX_CAPS};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EpType {
    /// `FI_EP_RDM` of the fabric `efa-direct`: the device's SRD service, with no protocol on top.
    Direct,
    /// `FI_EP_RDM` of the fabric `efa`: protocol v4.
    Rdm,
    /// `FI_EP_DGRAM`: the device's unreliable datagram service.
    Dgram,
}

/// The maximum sizes in bytes of an endpoint type on one device. 0 means unsupported.
#[derive(Clone, Copy)]
pub struct Limits {
    pub msg: usize,
    pub rma: usize,
    pub atomic: usize,
    pub inject: usize,
    /// The `msg_prefix_size`: the bytes before the payload in each buffer.
    pub prefix: usize,
}

impl EpType {
    /// All types, in the order in which the C provider lists them.
    pub const ALL: [Self; 3] = [Self::Direct, Self::Rdm, Self::Dgram];

    pub fn fabric_name(self) -> &'static str {
        if self == Self::Direct { "efa-direct" } else { "efa" }
    }

    /// Returns what follows the device's name in a domain's name.
    pub fn domain_suffix(self) -> &'static str {
        if self == Self::Dgram { "-dgrm" } else { "-rdm" }
    }

    pub fn fi_ep_type(self) -> u32 {
        if self == Self::Dgram { FI_EP_DGRAM } else { FI_EP_RDM }
    }

    /// Returns the required mode bits. We need only the prefix, but as in the C provider, an
    /// application that lacks `FI_CONTEXT2` must get the fabric `efa`.
    pub fn mode(self) -> u64 {
        match self {
            Self::Direct => FI_CONTEXT2,
            Self::Rdm => 0,
            Self::Dgram => FI_CONTEXT2 | FI_MSG_PREFIX,
        }
    }

    /// Returns the capabilities, apart from `FI_HMEM`, which depends on the hints.
    pub fn caps(self, device: &Caps) -> u64 {
        let rma = if self.limits(device).rma > 0 { RMA_CAPS } else { 0 };
        let more = if self == Self::Rdm { (TX_CAPS | RX_CAPS) & !FI_HMEM } else { rma };
        FI_MSG | FI_SEND | FI_RECV | FI_SOURCE | DOMAIN_CAPS | more
    }

    /// Whether the type supports `FI_HMEM`. A direct endpoint's RMA cannot use a bounce buffer.
    pub fn supports_hmem(self, device: &DeviceAttr) -> bool {
        match self {
            Self::Rdm => true,
            Self::Direct => {
                self.limits(&device.caps).rma == 0 || Mr::may_reach_accelerators(device)
            }
            Self::Dgram => false,
        }
    }

    pub fn limits(self, device: &Caps) -> Limits {
        if self == Self::Rdm {
            let (atomic, inject) = (atomic_size(device), inject_size(device));
            return Limits { msg: usize::MAX, rma: usize::MAX, atomic, inject, prefix: 0 };
        }
        let direct = DirectLimits::of(device, self.qp_kind());
        Limits {
            msg: direct.max_msg_size,
            rma: direct.max_rma_size,
            atomic: 0,
            inject: direct.inject_size,
            prefix: if self == Self::Dgram { DirectLimits::PREFIX_SIZE } else { 0 },
        }
    }

    pub fn qp_kind(self) -> QpKind {
        if self == Self::Dgram { QpKind::Datagram } else { QpKind::Reliable }
    }
}

/// Whether an `efa-direct` endpoint with this `inject_size` gets WQEs of 128 bytes. As in the C
/// provider, it does if only those hold that many bytes.
pub fn wants_wide_wqes(device: &DeviceAttr, inject_size: usize) -> bool {
    let sizes = device.adapter.as_ref().map(|it| it.inline_size + 1..=it.wide_inline_size);
    sizes.is_some_and(|sizes| sizes.contains(&inject_size))
}

/// One value for `Rdm` endpoints, or another for the types that post straight to the device.
pub enum RdmOrDirect<R, D> {
    Rdm(R),
    Direct(D),
}

/// Runs the same code on either variant of an [`RdmOrDirect`].
macro_rules! either {
    ($value:expr, |$inner:ident| $body:expr) => {
        match $value {
            $crate::ep_type::RdmOrDirect::Rdm($inner) => $body,
            $crate::ep_type::RdmOrDirect::Direct($inner) => $body,
        }
    };
}

pub(crate) use either;
