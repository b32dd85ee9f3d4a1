//! `fid_cq`.

mod error;
mod read;

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use efa_core::internal::Notifier;

use crate::abi::*;
use crate::boundary::guard;
use crate::domain::Domain;
use crate::driver::Driver;
use crate::err_data::Texts;
use crate::errno::{Result, check_flags, given};
use crate::object::{self, Object, Ref};
use crate::wait::Wait;

#[repr(C)]
pub struct Cq {
    head: fid_cq,
    pub driver: Driver,
    pub domain: Arc<Domain>,
    /// How many entries were asked for. The queue itself grows, but an adapter's does not.
    pub size: usize,
    /// Until a wait has ended because of it.
    is_signaled: AtomicBool,
    texts: Texts,
}

impl Cq {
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
            let opened = Self {
                head: fid_cq { fid: Self::fid(context), ops: read::ops(&domain, attr.format)? },
                driver: Driver::new(domain.kind, Wait::new(attr.wait_obj)?),
                domain: domain.share(),
                size: attr.size,
                is_signaled: AtomicBool::new(false),
                texts: Texts::default(),
            };
            cq.put(|| Ok(opened.publish()))
        })
    }

    fn close(self: Arc<Self>) {}

    /// `fi_trywait`.
    pub fn prepare_to_sleep(&self) -> Result {
        self.driver
            .wait
            .prepare(|bell| if self.take_signal() { Duration::ZERO } else { self.arm(bell) })
    }

    fn arm(&self, bell: &Notifier) -> Duration {
        if self.is_signaled.load(SeqCst) { Duration::ZERO } else { self.driver.arm(bell) }
    }

    fn take_signal(&self) -> bool {
        self.is_signaled.load(SeqCst) && self.is_signaled.swap(false, SeqCst)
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

    unsafe fn control(this: Ref<Self>, command: i32, argument: *mut c_void) -> Result {
        // SAFETY: by the caller.
        unsafe { this.driver.wait.control(command, argument) }
    }
}

extern "C" fn signal(cq: &Cq) -> isize {
    guard(|| {
        cq.driver.wait.check()?;
        cq.is_signaled.store(true, SeqCst);
        cq.driver.wait.waiter().into_iter().for_each(efa_ext::Waiter::wake);
        Ok(())
    })
}
