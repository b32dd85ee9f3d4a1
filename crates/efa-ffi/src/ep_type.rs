//! The three kinds of endpoint, each with domains of its own.

use efa_core::{DirectLimits, Mr};
use efa_device::{Caps, DeviceAttr, QpKind};
use efa_rdm::{atomic_size, inject_size};

use crate::abi::*;
use crate::caps::{DOMAIN_CAPS, RMA_CAPS, RX_CAPS, TX_CAPS};

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum EpType {
    /// The device's own reliable service, with no protocol on top.
    Direct,
    /// Protocol v4.
    Rdm,
    /// The device's unreliable service.
    Dgram,
}

/// The longest operations of a kind of endpoint on one device. 0 where it has none.
#[derive(Clone, Copy)]
pub struct Limits {
    pub msg: usize,
    pub rma: usize,
    pub atomic: usize,
    pub inject: usize,
    /// What comes before the payload in each buffer.
    pub prefix: usize,
}

impl EpType {
    /// In the order that the C provider lists them.
    pub const ALL: [Self; 3] = [Self::Direct, Self::Rdm, Self::Dgram];

    pub fn fabric_name(self) -> &'static str {
        if self == Self::Direct { "efa-direct" } else { "efa" }
    }

    /// A domain is named after its device, with this added.
    pub fn domain_suffix(self) -> &'static str {
        if self == Self::Dgram { "-dgrm" } else { "-rdm" }
    }

    pub fn fi_ep_type(self) -> u32 {
        if self == Self::Dgram { FI_EP_DGRAM } else { FI_EP_RDM }
    }

    /// Only the prefix is really needed. `FI_CONTEXT2` keeps a program that does not offer it on
    /// fabric `efa`, where the C provider would have put it.
    pub fn mode(self) -> u64 {
        match self {
            Self::Direct => FI_CONTEXT2,
            Self::Rdm => 0,
            Self::Dgram => FI_CONTEXT2 | FI_MSG_PREFIX,
        }
    }

    /// Without `FI_HMEM`, which only those get who ask for it.
    pub fn caps(self, device: &Caps) -> u64 {
        let rma = if self.limits(device).rma > 0 { RMA_CAPS } else { 0 };
        let more = if self == Self::Rdm { (TX_CAPS | RX_CAPS) & !FI_HMEM } else { rma };
        FI_MSG | FI_SEND | FI_RECV | FI_SOURCE | DOMAIN_CAPS | more
    }

    /// Whether it can use an accelerator's memory. A direct endpoint's RMA cannot be staged.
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
