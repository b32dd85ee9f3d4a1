//! How a device reaches accelerator memory (HMEM): by a dmabuf, else as peer memory, else not at
//! all. *Peer memory* is an address that the adapter's driver asks the accelerator's driver about.

use std::ops::Range;
use std::sync::Once;
use std::{env, ptr};

use efa_device::{Access, Backend, DeviceAttr, Memory, Registration};
use efa_hmem::{Dmabuf, GdrMapping, Sample};

use crate::settings::switch;
use crate::{Domain, Error, Iov, MemoryKind};

/// Whether an endpoint's adapter accesses accelerator memory itself, peer to peer
/// (`FI_OPT_FI_HMEM_P2P`).
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HmemP2p {
    /// It does where it can.
    #[default]
    Enabled,
    /// An operation on memory that the adapter cannot reach fails.
    Required,
    /// The same as `Enabled`.
    Preferred,
    /// The accelerator's runtime copies every byte.
    Disabled,
}

/// What an endpoint's options let it do with accelerator memory.
#[derive(Clone, Copy, Debug)]
pub struct HmemPolicy {
    /// Whether operations may call CUDA.
    pub cuda_api_permitted: bool,
    /// Whether the adapter accesses accelerator memory itself.
    pub p2p: HmemP2p,
}

impl HmemPolicy {
    /// Checks that `iovs` may be copied without the adapter: to the host if `is_source`, else from it.
    ///
    /// # Errors
    /// [`Error::Unsupported`] says why not. It gives `cause` as the reason why a registered range
    /// needs a copy.
    #[cold]
    pub fn check_copy(self, iovs: &[Iov], is_source: bool, cause: &str) -> Result<(), Error> {
        for desc in iovs.iter().filter(|iov| iov.size() > 0).map(Iov::desc) {
            let why = match desc.kind() {
                MemoryKind::Host => continue,
                MemoryKind::Dmabuf => "only the adapter reaches a dmabuf that has no address",
                kind if is_source && !kind.can_be_staged() => "only the adapter reads this memory",
                _ if desc.lkey().is_none() && self.p2p == HmemP2p::Required => "P2P is required",
                MemoryKind::Cuda if desc.needs_runtime() && !self.cuda_api_permitted => {
                    "CUDA calls are not permitted, and GDRCopy has not mapped the region"
                }
                _ => continue,
            };
            let cause = if desc.lkey().is_none() { "its region is staged" } else { cause };
            let text = format!("the operation needs a copy, because {cause}; but {why}");
            return Err(Error::Unsupported(text.into()));
        }
        Ok(())
    }
}

/// How an adapter reaches an accelerator's memory.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HmemPath {
    /// By a dmabuf that the runtime exports.
    Dmabuf,
    /// By its address (`ibv_reg_mr`).
    PeerMemory {
        /// Why a dmabuf was not used.
        no_dmabuf: String,
    },
    /// In one of those ways, but only the program can allocate memory to find out which.
    Untried,
}

impl MemoryKind {
    /// Finds out how the device of `domain` reaches such memory, by registering a small allocation
    /// of the first accelerator. For CUDA that takes a temporary context, which is slow to create.
    ///
    /// # Errors
    /// [`Error::Unsupported`] says why the device does not reach it. Any other error means that the
    /// runtime is not available, or cannot allocate.
    pub fn probe(self, domain: &Domain) -> Result<HmemPath, Error> {
        self.check()?;
        check_device(domain.device().attr())?;
        let Some(sample) = self.sample()? else { return Ok(HmemPath::Untried) };
        let (range, access) = (sample.range(), Access::LOCAL_WRITE | Access::REMOTE_READ);
        let at = ptr::without_provenance_mut(range.start);
        // SAFETY: no reference covers the sample, and the registration is dropped before it.
        let memory = unsafe { Memory::new(at, range.len(), access) };
        register(domain, self, memory, || sample.export()).map(|(_, path)| path)
    }

    /// Finds out whether GDRCopy maps such memory, by trying it as [`probe`](Self::probe) does.
    ///
    /// # Errors
    /// The error says why it does not.
    pub fn probe_gdrcopy(self) -> Result<(), Error> {
        self.check()?;
        check_gdrcopy(self)?;
        self.sample()?
            .map_or(Ok(()), |sample| Ok(GdrMapping::construct(&sample.range()).map(drop)?))
    }

    fn sample(self) -> Result<Option<Sample>, Error> {
        Ok(self.iface().map_or(Ok(None), Sample::construct)?)
    }
}

/// Reads one of libfabric's own switches.
fn variable(name: &str) -> Option<bool> {
    let text = env::var(name).ok().filter(|text| !text.trim().is_empty())?;
    switch(text.trim()).inspect_err(|why| tracing::warn!("ignoring {name}={text}: {why}")).ok()
}

pub(crate) fn is_p2p_disabled() -> bool {
    variable("FI_HMEM_DISABLE_P2P") == Some(true)
}

/// Fails if `device` is given no accelerator memory.
pub(crate) fn check_device(device: &DeviceAttr) -> Result<(), Error> {
    let why = if device.backend != Backend::Verbs {
        "a software device cannot reach an accelerator"
    } else if !device.caps.rdma_read {
        "the adapter has no RDMA read"
    } else if is_p2p_disabled() {
        "FI_HMEM_DISABLE_P2P is set"
    } else {
        return Ok(());
    };
    Err(Error::Unsupported(why.into()))
}

/// Registers `memory` by the dmabuf that `export` makes of it, else as peer memory.
pub(crate) fn register(
    domain: &Domain,
    kind: MemoryKind,
    memory: Memory,
    export: impl FnOnce() -> Result<Dmabuf, efa_device::Error>,
) -> Result<(Registration, HmemPath), Error> {
    let register = |memory| domain.mr_cache().register(&**domain.device(), memory);
    let name = format!("FI_HMEM_{kind}_USE_DMABUF").to_uppercase();
    let by_dmabuf = match variable(&name) {
        Some(false) => Err(efa_device::Error::Unsupported(format!("{name} is off"))),
        // SAFETY: the dmabuf is open during the call, and is the runtime's export of the range.
        _ => export().and_then(|it| register(unsafe { memory.with_dmabuf(it.fd(), it.offset()) })),
    };
    let no_dmabuf = match by_dmabuf {
        Ok(registration) => return Ok((registration, HmemPath::Dmabuf)),
        Err(error) => error.to_string(),
    };
    match register(memory) {
        Ok(registration) => Ok((registration, HmemPath::PeerMemory { no_dmabuf })),
        Err(error) => Err(Error::Unsupported(
            format!("no dmabuf ({no_dmabuf}) and no peer memory ({error})").into(),
        )),
    }
}

/// Accepts that the device does not reach a region, if its `kind` can be staged. Logs that once.
pub(crate) fn stage(domain: &Domain, kind: MemoryKind, why: Error) -> Result<(), Error> {
    static g_logged: [Once; 2] = [const { Once::new() }; 2];
    if !kind.can_be_staged() {
        let why = format!("{kind} memory needs an adapter that reaches it: {why}");
        return Err(Error::Unsupported(why.into()));
    }
    domain.record_staged_region();
    let is_expected = check_device(domain.device().attr()).is_err();
    g_logged[usize::from(is_expected)].call_once(|| match is_expected {
        true => tracing::info!("{kind} memory is staged through the host: {why}"),
        false => tracing::warn!("{kind} memory is staged through the host: {why}"),
    });
    Ok(())
}

fn check_gdrcopy(kind: MemoryKind) -> Result<(), Error> {
    match kind {
        MemoryKind::Cuda if variable("FI_HMEM_CUDA_USE_GDRCOPY") != Some(false) => Ok(()),
        MemoryKind::Cuda => Err(Error::Unsupported("FI_HMEM_CUDA_USE_GDRCOPY is off".into())),
        _ => Err(Error::Unsupported("GDRCopy maps only CUDA memory".into())),
    }
}

/// Maps `range` by GDRCopy, where that is possible.
pub(crate) fn map(kind: MemoryKind, range: &Range<usize>) -> Option<GdrMapping> {
    static g_logged: Once = Once::new();
    check_gdrcopy(kind).ok()?;
    let log = |error: &_| g_logged.call_once(|| tracing::info!("not using GDRCopy: {error}"));
    GdrMapping::construct(range).inspect_err(log).ok()
}
