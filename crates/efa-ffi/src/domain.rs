//! `fid_domain`: one device, opened for one endpoint type under one threading model.

use std::sync::{Arc, Mutex, OnceLock};

use efa_core::{MemoryKind, Mr};
use efa_device::Caps;

use crate::abi::*;
use crate::boundary::{Result, check_flags, fail, non_null, require};
use crate::ep_type::{EpType, Limits};
use crate::eq::Eq;
use crate::fabric::{Fabric, Tables};
use crate::lock::lock;
use crate::object::{Extension, FidClass, Object, Ref, fid_class};

#[repr(C)]
pub struct Domain {
    base: fid_domain,
    pub core: efa_core::Domain,
    pub fabric: Arc<Fabric>,
    threading: u32,
    pub ep_type: EpType,
    /// The capabilities in the `fi_info` that the domain was opened with.
    pub caps: u64,
    /// The traffic class of endpoints that name none.
    pub tclass: u32,
    eq: OnceLock<Arc<Eq>>,
}

/// The name of the GPUDirect Async (GDA) extension, which only some domains serve.
pub const GDA_OPS_NAME: &str = "efa gda ops";

impl Domain {
    pub fn open(fabric: Ref<Fabric>, info: Option<&fi_info>, context: Context) -> Result<Self> {
        let info = non_null(info, "info")?;

        let attr = non_null(info.domain_attr.get(), "info->domain_attr")?;
        let name = non_null(attr.name.get(), "info->domain_attr->name")?;
        let unknown = || fail(FI_EINVAL, format_args!("no domain is named {name:?}"));
        let types = EpType::ALL.into_iter().filter(|it| it.fabric_name() == fabric.name);
        let mut named = types.filter_map(|it| Some((it, name.strip_suffix(it.domain_suffix())?)));
        let (ep_type, device) = named.next().ok_or_else(unknown)?;
        let Tables { domain: ops, mr, .. } = fabric.tables;
        let core = efa_core::Domain::open(&fabric.core, Some(device))?;
        if info.caps & FI_HMEM != 0 && core.device().attr().adapter.is_some() {
            MemoryKind::accelerators()?;
        }
        Ok(Self {
            base: fid_domain { fid: Self::fid(context), ops, mr },
            core,
            fabric: fabric.to_arc(),
            threading: attr.threading,
            ep_type,
            caps: info.caps,
            tclass: attr.tclass,
            eq: OnceLock::new(),
        })
    }

    fn close(self: Arc<Self>) {}

    /// Whether the threading model lets two threads use one completion queue at once.
    pub fn needs_cq_lock(&self) -> bool {
        !matches!(self.threading, FI_THREAD_DOMAIN | FI_THREAD_COMPLETION)
    }

    /// Whether two threads may use one endpoint at once. `FI_THREAD_COMPLETION` allows a thread for
    /// each of its queues and counters, which `progress_sets` counts.
    pub fn needs_ep_lock(&self, progress_sets: usize) -> bool {
        self.needs_cq_lock() || (self.threading == FI_THREAD_COMPLETION && progress_sets > 1)
    }

    /// Fails unless the domain serves the GDA operations.
    pub fn check_gda(&self) -> Result {
        let is_direct = self.ep_type == EpType::Direct;
        require(is_direct, FI_EOPNOTSUPP, "only efa-direct has the GDA operations")?;
        let is_adapter = self.core.device().attr().adapter.is_some();
        require(is_adapter, FI_EOPNOTSUPP, "a software device has no GDA operations")
    }

    pub fn has_hmem(&self) -> bool {
        self.caps & FI_HMEM != 0
    }

    /// Fails unless the adapter reaches memory of this `kind`.
    pub fn check_p2p(&self, kind: MemoryKind) -> Result {
        /// Finding out is slow, and the adapters of one machine share their driver.
        static g_reached: Mutex<Vec<MemoryKind>> = Mutex::new(Vec::new());
        let mut reached = lock(&g_reached);
        if !reached.contains(&kind) || !Mr::may_reach_accelerators(self.core.device().attr()) {
            let refuse = |why| fail(FI_EOPNOTSUPP, format_args!("no P2P for {kind} memory: {why}"));
            kind.probe(&self.core).map_err(refuse)?;
            reached.push(kind);
        }
        Ok(())
    }

    pub fn device_caps(&self) -> &Caps {
        &self.core.device().attr().caps
    }

    pub fn limits(&self) -> Limits {
        self.ep_type.limits(self.device_caps())
    }

    /// Returns the event queue for endpoints that are not bound to one of their own.
    pub fn default_eq(&self) -> Option<Arc<Eq>> {
        self.eq.get().cloned()
    }
}

fid_class!(Domain, FI_CLASS_DOMAIN);

impl Object for Domain {
    fn extensions(&self) -> &[Extension] {
        self.fabric.tables.domain_extensions
    }

    fn check_extension(&self, name: &str) -> Result {
        if name == GDA_OPS_NAME { self.check_gda() } else { Ok(()) }
    }

    fn bind(this: Ref<Self>, other: AnyRef, flags: u64) -> Result {
        check_flags(flags, 0)?;
        let eq = other
            .downcast()
            .ok_or_else(|| fail(FI_EINVAL, "only an event queue can be bound to a domain"))?;
        this.eq.set(eq).map_err(|_| fail(FI_EINVAL, "the domain already has an event queue"))
    }
}
