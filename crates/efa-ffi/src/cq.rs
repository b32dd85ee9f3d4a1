//! `fid_cq`.

mod error;
mod read;

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};

use efa_ext::{Binding, Side};

pub use self::error::MAX_ERR_DATA;
use self::error::Texts;
use crate::abi::*;
use crate::boundary::guard;
use crate::domain::Domain;
use crate::ep::Handle;
use crate::errno::{check_flags, given};
use crate::guarded::Guarded;
use crate::object::{self, Object, Ref};
use crate::wait;

#[repr(C)]
pub struct Cq {
    head: fid_cq,
    /// Locked before any endpoint is.
    core: Guarded<efa_ext::Cq<Handle>>,
    pub domain: Arc<Domain>,
    may_wait: bool,
    is_signaled: AtomicBool,
    texts: Mutex<Texts>,
}

impl Cq {
    /// The size in `attr` is not needed: the queue grows, and never overruns.
    pub extern "C" fn open(
        domain: Ref<Domain>,
        attr: Option<&mut fi_cq_attr>,
        cq: Out<Ref<Self>>,
        context: Context,
    ) -> isize {
        guard(|| {
            let attr = given(attr, "attr")?;
            check_flags(attr.flags, FI_AFFINITY)?;
            if attr.format == FI_CQ_FORMAT_UNSPEC {
                attr.format = FI_CQ_FORMAT_CONTEXT;
            }
            let ops = if domain.shares_cqs() { read::ops::<true> } else { read::ops::<false> };
            let opened = Self {
                head: fid_cq { fid: Self::fid(context), ops: ops(attr.format)? },
                core: Guarded::new(efa_ext::Cq::open()),
                domain: domain.share(),
                may_wait: wait::is_allowed(attr.wait_obj)?,
                is_signaled: AtomicBool::new(false),
                texts: Mutex::default(),
            };
            cq.put(|| Ok(opened.publish()))
        })
    }

    fn close(self: Arc<Self>) {}

    /// Starts to drive an endpoint and report one side of it.
    pub fn attach(&self, ep: Handle, side: Side) -> Binding {
        self.with(|core| core.bind(ep, side))
    }

    /// Forgets an endpoint, but for what it has completed.
    pub fn detach(&self, binding: Binding) {
        self.with(|core| core.unbind(binding));
    }

    fn with<R>(&self, action: impl FnOnce(&mut efa_ext::Cq<Handle>) -> R) -> R {
        // SAFETY: reads skip the lock only where the threading model keeps other calls away.
        unsafe { self.core.with(true, action) }
    }
}

// SAFETY: it is `repr(C)`, and `head` starts with its `fid`.
unsafe impl Object for Cq {
    const CLASS: usize = FI_CLASS_CQ;
    const CLOSE: fn(Arc<Self>) = Self::close;

    fn ops() -> &'static fi_ops {
        static g_fid_ops: fi_ops = object::ops::<Cq>();
        &g_fid_ops
    }
}
