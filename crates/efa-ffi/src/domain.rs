//! `fid_domain`.

use std::sync::{Arc, OnceLock};

use crate::abi::*;
use crate::atomic::query_atomic;
use crate::av::Av;
use crate::boundary::guard;
use crate::cntr::Cntr;
use crate::cq::Cq;
use crate::ep::Ep;
use crate::eq::Eq;
use crate::errno::{Result, check_flags, fail, given};
use crate::extension::{Extension, upstream};
use crate::fabric::Fabric;
use crate::kind::{Kind, Limits};
use crate::mr;
use crate::object::{self, AnyRef, Object, Ref};

#[repr(C)]
pub struct Domain {
    head: fid_domain,
    pub core: efa_ext::Domain,
    pub fabric: Arc<Fabric>,
    threading: u32,
    pub kind: Kind,
    /// Those that it was opened with.
    pub caps: u64,
    eq: OnceLock<Arc<Eq>>,
}

static g_ops: fi_ops_domain = table!(fi_ops_domain {
    av_open: Av::open,
    cq_open: Cq::open,
    cntr_open: Cntr::open,
    endpoint: Ep::open,
    query_atomic
});

impl Domain {
    pub extern "C" fn open(
        fabric: Ref<Fabric>,
        info: Option<&fi_info>,
        domain: Out<Ref<Self>>,
        context: Context,
    ) -> isize {
        guard(|| {
            let info = given(info, "info")?;
            if info.caps & FI_HMEM != 0 {
                efa_ext::MemoryKind::Cuda.check()?;
            }
            let attr = given(info.domain_attr.get(), "info->domain_attr")?;
            let name = given(attr.name.get(), "info->domain_attr->name")?;
            let unknown = || fail(FI_EINVAL, format_args!("no domain is named {name:?}"));
            let kinds = Kind::ALL.into_iter().filter(|kind| kind.fabric_name() == fabric.name);
            let mut named =
                kinds.filter_map(|it| Some((it, name.strip_suffix(it.domain_suffix())?)));
            let (kind, device) = named.next().ok_or_else(unknown)?;
            let opened = Self {
                head: fid_domain { fid: Self::fid(context), ops: &g_ops, mr: &mr::g_ops },
                core: efa_ext::Domain::open(&fabric.core, Some(device))?,
                fabric: fabric.share(),
                threading: attr.threading,
                kind,
                caps: info.caps,
                eq: OnceLock::new(),
            };
            domain.put(|| Ok(opened.publish()))
        })
    }

    fn close(self: Arc<Self>) {}

    /// Whether two threads may be in one completion queue at once.
    pub fn shares_cqs(&self) -> bool {
        !matches!(self.threading, FI_THREAD_DOMAIN | FI_THREAD_COMPLETION)
    }

    /// Whether two threads may be in one endpoint at once. Each of its queues and counters, its
    /// `drivers`, may have a thread of its own.
    pub fn shares_eps(&self, drivers: usize) -> bool {
        self.shares_cqs() || (self.threading == FI_THREAD_COMPLETION && drivers > 1)
    }

    pub fn has_hmem(&self) -> bool {
        self.caps & FI_HMEM != 0
    }

    pub fn limits(&self) -> Limits {
        self.kind.limits(&self.core.device().attr().caps)
    }

    /// For endpoints that have none of their own.
    pub fn default_eq(&self) -> Option<Arc<Eq>> {
        self.eq.get().cloned()
    }
}

// SAFETY: it is `repr(C)`, and `head` starts with its `fid`.
unsafe impl Object for Domain {
    const CLASS: usize = FI_CLASS_DOMAIN;
    const CLOSE: fn(Arc<Self>) = Self::close;
    const EXTENSIONS: &[Extension] = &[upstream::DOMAIN_OPS, upstream::GDA_OPS];

    fn ops() -> &'static fi_ops {
        static g_fid_ops: fi_ops = object::ops::<Domain>();
        &g_fid_ops
    }

    fn check_extension(&self, name: &str) -> Result {
        if name == upstream::GDA_OPS.name { upstream::check_gda(self) } else { Ok(()) }
    }

    fn bind(this: Ref<Self>, other: AnyRef, flags: u64) -> Result {
        check_flags(flags, 0)?;
        let eq =
            other.downcast().ok_or_else(|| fail(FI_EINVAL, "a domain binds an event queue"))?;
        this.eq.set(eq).map_err(|_| fail(FI_EINVAL, "the domain already has an event queue"))
    }
}
