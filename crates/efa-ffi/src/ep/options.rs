//! `fi_getopt` and `fi_setopt`: an endpoint's options, and the attributes that they become.

use std::ops::RangeInclusive;

use efa_core::{DirectAttr, HmemP2p, MemoryKind, Mr, Settings};
use efa_device::{InOrder, QpAttr};
use efa_rdm::EpAttr;

use self::Settable::{Always, Never, UntilEnabled};
use super::Ep;
use crate::abi::*;
use crate::boundary::{Errno, Result, c_call, fail, non_null, require};
use crate::domain::Domain;
use crate::ep_type::{EpType, Limits, RdmOrDirect, wants_wide_wqes};
use crate::lock::lock;
use crate::text;

/// The `rnr_retry` with which the device retries for ever.
const RNR_FOREVER: usize = 7;

pub struct Options {
    all: Vec<Opt>,
    /// `FI_RM_DISABLED`: a send fails if its receiver is not ready (RNR).
    reports_rnr: bool,
    /// `FI_RX_CQ_DATA`: a write with immediate data consumes a posted receive.
    writes_take_recv: bool,
    /// `FI_TC_LOW_LATENCY`, of the endpoint or else of its domain.
    low_latency: bool,
    /// The capabilities let peers write this endpoint's memory.
    is_write_target: bool,
    /// Without `FI_HMEM`, the options for accelerator memory have no effect.
    has_hmem: bool,
    /// The inject size asks for WQEs of 128 bytes.
    wide_wqes: bool,
    /// The receive queue size that `fi_getinfo` reports without a hint.
    default_rx_size: usize,
}

fn size(name: i32, value: usize, max: usize, settable: Settable) -> Opt {
    Opt { name, r#type: Type::Size, value, values: 0..=max, settable }
}

/// Makes a maximum size, which the application may lower.
fn limit(name: i32, max: usize) -> Opt {
    size(name, max, max, Always)
}

/// Makes a queue size, which is `default` if the application asked for 0.
fn depth(name: i32, asked: usize, default: usize) -> Opt {
    let value = if asked == 0 { default } else { asked };
    Opt { values: 1..=Settings::MAX_QUEUE, ..size(name, value, 0, UntilEnabled) }
}

fn boolean(name: i32, value: bool, settable: Settable) -> Opt {
    Opt { name, r#type: Type::Bool, value: value.into(), values: 0..=1, settable }
}

/// Returns the options of every endpoint type.
fn common(domain: &Domain, info: &fi_info, caps: u64) -> Vec<Opt> {
    let (settings, device) = (domain.core.settings(), domain.device_caps());
    let (Limits { msg, rma, inject, .. }, is_rdm) =
        (domain.limits(), domain.ep_type == EpType::Rdm);
    let rnr_retry = if is_rdm { QpAttr::default().rnr_retry.into() } else { RNR_FOREVER };
    let rdma = boolean(
        FI_OPT_EFA_USE_DEVICE_RDMA,
        device.rdma_read && (settings.use_device_rdma || !is_rdm),
        UntilEnabled,
    );
    let needs_rdma = !is_rdm && caps & FI_RMA != 0;
    let hmem = if domain.has_hmem() { UntilEnabled } else { Always };
    let in_order = |name| boolean(name, false, UntilEnabled);
    vec![
        depth(FI_OPT_TX_SIZE, info.tx_attr.get().map_or(0, |tx| tx.size), settings.tx_size),
        depth(FI_OPT_RX_SIZE, info.rx_attr.get().map_or(0, |rx| rx.size), settings.rx_size),
        limit(FI_OPT_MAX_MSG_SIZE, msg),
        limit(FI_OPT_MAX_RMA_SIZE, rma),
        limit(FI_OPT_INJECT_MSG_SIZE, inject),
        limit(FI_OPT_INJECT_RMA_SIZE, inject.min(rma)),
        size(FI_OPT_EFA_RNR_RETRY, rnr_retry, RNR_FOREVER, UntilEnabled),
        boolean(FI_OPT_SHARED_MEMORY_PERMITTED, caps & FI_LOCAL_COMM != 0, UntilEnabled),
        boolean(FI_OPT_CUDA_API_PERMITTED, domain.has_hmem(), hmem),
        Opt {
            r#type: Type::Int,
            ..size(FI_OPT_FI_HMEM_P2P, FI_HMEM_P2P_ENABLED, FI_HMEM_P2P_DISABLED, hmem)
        },
        boolean(FI_OPT_EFA_HOMOGENEOUS_PEERS, false, Always),
        boolean(
            FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV,
            settings.use_unsolicited_write_recv,
            UntilEnabled,
        ),
        boolean(FI_OPT_EFA_EMULATED_READ, false, Never),
        boolean(FI_OPT_EFA_EMULATED_WRITE, false, Never),
        in_order(FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES),
        in_order(FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES),
        Opt { values: needs_rdma.into()..=(device.rdma_read || !is_rdm).into(), ..rdma },
    ]
}

/// Returns the options that only `FI_EP_RDM` of the fabric `efa` has.
fn rdm_only(domain: &Domain) -> [Opt; 6] {
    let Limits { msg, atomic, inject, .. } = domain.limits();
    let packet_size = domain.device_caps().packet_size;
    [
        size(FI_OPT_MIN_MULTI_RECV, packet_size, usize::MAX, Always),
        limit(FI_OPT_MAX_TAGGED_SIZE, msg),
        size(FI_OPT_MAX_ATOMIC_SIZE, atomic, msg, Always),
        limit(FI_OPT_INJECT_TAGGED_SIZE, inject),
        limit(FI_OPT_INJECT_ATOMIC_SIZE, inject.min(atomic)),
        boolean(FI_OPT_EFA_EMULATED_ATOMICS, true, Never),
    ]
}

/// Rejects the settings for accelerator memory (HMEM) that the endpoint cannot honour.
fn check_hmem(domain: &Domain, name: i32, value: usize) -> Result {
    let is_rdm = domain.ep_type == EpType::Rdm;
    if name == FI_OPT_CUDA_API_PERMITTED && is_rdm {
        MemoryKind::Cuda.check().map_err(|why| fail(FI_EINVAL, why))?;
    }
    let present = || MemoryKind::accelerators().into_iter().flatten();
    match (name, value) {
        _ if !domain.has_hmem() => Ok(()),
        // NCCL's plug-in takes success to mean that the adapter reaches GPU memory.
        (FI_OPT_CUDA_API_PERMITTED, 0) => present()
            .filter(|&kind| kind == MemoryKind::Cuda)
            .try_for_each(|kind| domain.check_p2p(kind)),
        (FI_OPT_FI_HMEM_P2P, FI_HMEM_P2P_REQUIRED) => {
            present().try_for_each(|kind| domain.check_p2p(kind))
        }
        (FI_OPT_FI_HMEM_P2P, FI_HMEM_P2P_DISABLED) if is_rdm => {
            let why = "only the adapter can read this accelerator's memory";
            require(present().all(MemoryKind::can_be_staged), FI_EOPNOTSUPP, why)
        }
        (FI_OPT_FI_HMEM_P2P, FI_HMEM_P2P_DISABLED) => {
            let is_p2p = Mr::may_reach_accelerators(domain.core.device().attr());
            require(!is_p2p, FI_EOPNOTSUPP, "efa-direct gives the caller's buffers to the adapter")
        }
        _ => Ok(()),
    }
}

/// Fails unless the endpoint stores each aligned 128 bytes of `operation` in order, and only once.
fn check_in_order(domain: &Domain, operation: InOrder) -> Result {
    let device = domain.core.device();
    let is_by_adapter = match (domain.ep_type, operation) {
        // The processor copies a message out of the adapter's packet buffers.
        (EpType::Rdm, InOrder::Send) | (EpType::Dgram, _) => false,
        _ => !domain.has_hmem() || Mr::may_reach_accelerators(device.attr()),
    };
    let is_kept = is_by_adapter
        && device.is_in_order_aligned_128(operation).map_err(efa_core::Error::from)?;
    require(is_kept, FI_EOPNOTSUPP, "this endpoint cannot keep aligned 128 bytes in order")
}

impl Options {
    pub fn new(domain: &Domain, info: &fi_info, caps: u64) -> Self {
        let mut all = common(domain, info, caps);
        if domain.ep_type == EpType::Rdm {
            all.extend(rdm_only(domain));
        }
        let reports_rnr =
            info.domain_attr.get().is_some_and(|it| it.resource_mgmt == FI_RM_DISABLED);
        let (writes_take_recv, default_rx_size) =
            (info.mode & FI_RX_CQ_DATA != 0, domain.core.settings().rx_size);
        let is_write_target = caps & FI_REMOTE_WRITE != 0;
        let tclass = info.tx_attr.get().map(|tx| tx.tclass).filter(|&it| it != FI_TC_UNSPEC);
        let low_latency = tclass.unwrap_or(domain.tclass) == FI_TC_LOW_LATENCY;
        let wide_wqes = info
            .tx_attr
            .get()
            .is_some_and(|tx| wants_wide_wqes(domain.core.device().attr(), tx.inject_size));
        let mut options = Self {
            all,
            reports_rnr,
            low_latency,
            wide_wqes,
            has_hmem: domain.has_hmem(),
            is_write_target,
            writes_take_recv,
            default_rx_size,
        };
        options.update_read_only(domain);
        options
    }

    fn find(&mut self, name: i32) -> Option<&mut Opt> {
        self.all.iter_mut().find(|option| option.name == name)
    }

    /// Stores a value that is in the option's range, unless it conflicts with the domain.
    fn set(&mut self, domain: &Domain, name: i32, value: usize) -> Result {
        if name == FI_OPT_EFA_USE_DEVICE_RDMA && domain.ep_type == EpType::Rdm {
            let is_known = domain.fabric.api_version() >= version(1, 18);
            require(is_known, FI_ENOPROTOOPT, "FI_OPT_EFA_USE_DEVICE_RDMA needs API 1.18")?;
            let is_unset =
                std::env::var_os("FI_EFA_USE_DEVICE_RDMA").is_none_or(|it| it.is_empty());
            let agrees = is_unset || domain.core.settings().use_device_rdma == (value != 0);
            require(agrees, FI_EINVAL, "FI_EFA_USE_DEVICE_RDMA is set to the opposite value")?;
        }
        let becomes = |option| if name == option { value != 0 } else { self.is_on(option) };
        let writes_in_order = becomes(FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES);
        let conflicts = domain.ep_type == EpType::Rdm
            && writes_in_order
            && !becomes(FI_OPT_EFA_USE_DEVICE_RDMA);
        require(!conflicts, FI_EOPNOTSUPP, "only the adapter's RDMA keeps a write in order")?;
        let p2p = if name == FI_OPT_FI_HMEM_P2P { value } else { self.get(FI_OPT_FI_HMEM_P2P) };
        let needs_p2p = !becomes(FI_OPT_CUDA_API_PERMITTED) || writes_in_order;
        let conflicts = self.has_hmem && p2p == FI_HMEM_P2P_DISABLED && needs_p2p;
        let why = "without P2P, only CUDA calls move a GPU's bytes, and in no fixed order";
        require(!conflicts, FI_EOPNOTSUPP, why)?;
        match (name, value) {
            (FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES, 1) => {
                check_in_order(domain, InOrder::Send)?
            }
            (FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES, 1) => {
                check_in_order(domain, InOrder::Write)?
            }
            _ => check_hmem(domain, name, value)?,
        }
        self.store(name, value);
        self.update_read_only(domain);
        Ok(())
    }

    pub fn min_multi_recv(&self) -> usize {
        self.get(FI_OPT_MIN_MULTI_RECV)
    }

    /// Returns the receive queue size if the application chose it. The default sets no limit.
    fn rx_size(&self) -> Option<usize> {
        Some(self.get(FI_OPT_RX_SIZE)).filter(|&size| size != self.default_rx_size)
    }

    fn is_cuda_api_permitted(&self) -> bool {
        !self.has_hmem || self.is_on(FI_OPT_CUDA_API_PERMITTED)
    }

    fn hmem_p2p(&self) -> HmemP2p {
        match self.get(FI_OPT_FI_HMEM_P2P) {
            _ if !self.has_hmem => HmemP2p::Enabled,
            FI_HMEM_P2P_REQUIRED => HmemP2p::Required,
            FI_HMEM_P2P_PREFERRED => HmemP2p::Preferred,
            FI_HMEM_P2P_DISABLED => HmemP2p::Disabled,
            _ => HmemP2p::Enabled,
        }
    }

    pub fn rdm_attr(&self, may_sleep: bool) -> EpAttr {
        // Only the adapter can read Neuron memory.
        let may_use_shm = self.is_on(FI_OPT_SHARED_MEMORY_PERMITTED)
            && !(self.has_hmem && MemoryKind::Neuron.check().is_ok());
        EpAttr::default()
            .tx_size(self.get(FI_OPT_TX_SIZE))
            .rx_size(self.rx_size())
            // Permitting shared memory does not override FI_EFA_ENABLE_SHM_TRANSFER=no.
            .shm((!may_use_shm).then_some(false))
            .use_device_rdma(self.is_on(FI_OPT_EFA_USE_DEVICE_RDMA))
            .homogeneous_peers(self.is_on(FI_OPT_EFA_HOMOGENEOUS_PEERS))
            .rnr_retry(self.get(FI_OPT_EFA_RNR_RETRY) as u8)
            .unsolicited_write_recv(self.is_on(FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV))
            .may_sleep(may_sleep)
            .reports_rnr(self.reports_rnr)
            .low_latency(self.low_latency)
            .writes_in_order_aligned_128(self.is_on(FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES))
            .cuda_api_permitted(self.is_cuda_api_permitted())
            .hmem_p2p(self.hmem_p2p())
    }

    pub fn direct_attr(&self, domain: &Domain, may_sleep: bool) -> DirectAttr {
        let (ep_type, device) = (domain.ep_type, domain.device_caps());
        let is_unsolicited = self.is_on(FI_OPT_EFA_USE_UNSOLICITED_WRITE_RECV);
        // An endpoint that is no target of writes needs no spare receives for them.
        let writes_take_recv = self.writes_take_recv
            || !(self.is_write_target || (is_unsolicited && device.unsolicited_write_recv));
        DirectAttr::default()
            .kind(ep_type.qp_kind())
            .has_prefix(ep_type == EpType::Dgram)
            .rx_size(self.rx_size())
            .rnr_retry(self.get(FI_OPT_EFA_RNR_RETRY) as u8)
            .tx_size(self.get(FI_OPT_TX_SIZE))
            .unsolicited_write_recv(is_unsolicited)
            .may_sleep(may_sleep)
            .writes_take_recv(writes_take_recv)
            .low_latency(self.low_latency)
            .wide_wqes(self.wide_wqes)
            .sends_in_order_aligned_128(self.is_on(FI_OPT_EFA_SENDRECV_IN_ORDER_ALIGNED_128_BYTES))
            .writes_in_order_aligned_128(self.is_on(FI_OPT_EFA_WRITE_IN_ORDER_ALIGNED_128_BYTES))
            .cuda_api_permitted(self.is_cuda_api_permitted())
            .hmem_p2p(self.hmem_p2p())
    }

    /// Recomputes the read-only options from the others.
    fn update_read_only(&mut self, domain: &Domain) {
        let device = domain.device_caps();
        let uses_rdma =
            self.is_on(FI_OPT_EFA_USE_DEVICE_RDMA) && self.hmem_p2p() != HmemP2p::Disabled;
        let emulates =
            |has: bool| usize::from(domain.ep_type == EpType::Rdm && !(uses_rdma && has));
        self.store(FI_OPT_EFA_EMULATED_READ, emulates(device.rdma_read));
        self.store(FI_OPT_EFA_EMULATED_WRITE, emulates(device.rdma_write));
    }

    fn store(&mut self, name: i32, value: usize) {
        self.find(name).into_iter().for_each(|option| option.value = value);
    }

    fn get(&self, name: i32) -> usize {
        self.all.iter().find(|option| option.name == name).map_or(0, |option| option.value)
    }

    fn is_on(&self, name: i32) -> bool {
        self.get(name) != 0
    }
}

/// The C type of an option.
#[derive(Clone, Copy)]
enum Type {
    Bool,
    Int,
    Size,
}

/// When an option may change.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Settable {
    Never,
    UntilEnabled,
    Always,
}

/// One option of an endpoint.
struct Opt {
    name: i32,
    r#type: Type,
    value: usize,
    /// Other values fail: a size with `FI_EINVAL`, and a boolean with `FI_EOPNOTSUPP`.
    values: RangeInclusive<usize>,
    settable: Settable,
}

impl Type {
    fn encode(self, value: usize) -> Vec<u8> {
        match self {
            Self::Bool => vec![value as u8],
            Self::Int => (value as u32).to_ne_bytes().into(),
            Self::Size => value.to_ne_bytes().into(),
        }
    }

    fn decode(self, bytes: &[u8]) -> Option<usize> {
        Some(match self {
            Self::Bool => usize::from(<[u8; 1]>::try_from(bytes).ok()? != [0]),
            Self::Int => u32::from_ne_bytes(bytes.try_into().ok()?) as usize,
            Self::Size => usize::from_ne_bytes(bytes.try_into().ok()?),
        })
    }
}

impl Opt {
    fn check(&self, asked: usize, is_enabled: bool) -> Result {
        require(self.settable != Settable::Never, FI_ENOPROTOOPT, "the option can only be read")?;
        if is_enabled && self.settable == Settable::UntilEnabled && asked != self.value {
            // The C provider's tests expect `FI_EINVAL` for this one option.
            let errno = if self.name == FI_OPT_EFA_RNR_RETRY { FI_EINVAL } else { FI_EOPBADSTATE };
            return Err(fail(errno, "this option is set before the endpoint is enabled"));
        }
        match (self.values.contains(&asked), self.r#type) {
            (true, _) => Ok(()),
            (false, Type::Bool) => Err(fail(FI_EOPNOTSUPP, "this value is not supported")),
            _ => Err(fail(FI_EINVAL, format_args!("the option takes {:?}", self.values))),
        }
    }
}

/// Finds an option. Applications probe for options, so a miss logs no warning.
fn find(options: &mut Options, level: i32, name: i32) -> Result<&mut Opt> {
    options.find(name).filter(|_| level == FI_OPT_ENDPOINT).ok_or(Errno(FI_ENOPROTOOPT))
}

pub unsafe extern "C" fn getopt(
    ep: &Ep,
    level: i32,
    name: i32,
    value: Array<u8>,
    len: Option<&mut usize>,
) -> isize {
    c_call(|| {
        let mut setup = lock(&ep.setup);
        let option = find(&mut setup.options, level, name)?;
        let bytes = option.r#type.encode(option.value);
        // SAFETY: fi_endpoint(3) makes `*len` the size of `value`.
        let fits = unsafe { text::put_bytes(value, non_null(len, "optlen")?, &bytes) }?;
        require(fits, FI_ETOOSMALL, "the option's value is longer than the buffer")
    })
}

pub unsafe extern "C" fn setopt(
    ep: &Ep,
    level: i32,
    name: i32,
    value: Array<u8>,
    len: usize,
) -> isize {
    c_call(|| {
        let mut setup = lock(&ep.setup);
        let is_enabled = setup.is_enabled();
        let option = find(&mut setup.options, level, name)?;
        // SAFETY: fi_endpoint(3) makes `len` the size of `value`.
        let asked = option.r#type.decode(unsafe { value.read(len) }?);
        let asked = asked.ok_or_else(|| fail(FI_EINVAL, "optlen is not the size of its type"))?;
        option.check(asked, is_enabled)?;
        setup.options.set(&ep.domain, name, asked)?;
        if name == FI_OPT_EFA_HOMOGENEOUS_PEERS && asked != 0 && is_enabled {
            setup.bound.av()?.core.hold_handles()?;
        }
        if name == FI_OPT_MIN_MULTI_RECV && is_enabled {
            ep.with(|raw| {
                if let RdmOrDirect::Rdm(raw) = raw {
                    raw.set_min_multi_recv(asked);
                }
            })?;
        }
        Ok(())
    })
}
