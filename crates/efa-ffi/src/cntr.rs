//! `fid_cntr`. Reading one, or waiting on it, drives the endpoints that are bound to it.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{iter, mem};

use crate::abi::*;
use crate::boundary::{catch, guard};
use crate::domain::Domain;
use crate::driver::Driver;
use crate::ep::either;
use crate::errno::{Errno, Result, require};
use crate::guarded::lock;
use crate::object::{self, Object, Ref};
use crate::wait::Wait;

/// The most unwanted entries that one read drops, so that a flood cannot keep it from returning.
const DROP_BATCH: usize = 256;

#[repr(C)]
pub struct Cntr {
    head: fid_cntr,
    pub core: efa_ext::Cntr,
    pub driver: Driver,
    pub domain: Arc<Domain>,
    /// Both values at the last `fi_trywait`.
    seen: Mutex<[u64; 2]>,
}

static g_ops: fi_ops_cntr = table!(fi_ops_cntr { read, readerr, add, set, wait, adderr, seterr });

impl Cntr {
    pub extern "C" fn open(
        domain: Ref<Domain>,
        attr: Option<&fi_cntr_attr>,
        cntr: Out<Ref<Self>>,
        context: Context,
    ) -> isize {
        guard(|| {
            let defaults =
                fi_cntr_attr { events: 0, wait_obj: FI_WAIT_NONE, wait_set: 0, flags: 0 };
            let attr = attr.unwrap_or(&defaults);
            require(attr.events == FI_CNTR_EVENTS_COMP, FI_ENOSYS, "only completions are counted")?;
            require(attr.flags == 0, FI_EINVAL, "a counter takes no flags")?;
            let wait = Wait::new(attr.wait_obj)?;
            let opened = Self {
                head: fid_cntr { fid: Self::fid(context), ops: &g_ops },
                core: wait.waiter().map_or_else(efa_ext::Cntr::open, efa_ext::Cntr::open_with),
                driver: Driver::new(domain.kind, wait),
                domain: domain.share(),
                seen: Mutex::default(),
            };
            cntr.put(|| Ok(opened.publish()))
        })
    }

    fn close(self: Arc<Self>) {}

    /// `fi_trywait`. The caller may have missed any change since its last one.
    pub fn prepare_to_sleep(&self) -> Result {
        self.driver.wait.prepare(|bell| {
            let now = [self.core.value(), self.core.errors()];
            let has_moved = mem::replace(&mut *lock(&self.seen), now) != now;
            if has_moved { Duration::ZERO } else { self.driver.arm(bell) }
        })
    }

    /// The only entries here are of directions that have no completion queue to take them.
    fn progress(&self) {
        self.driver.with(|core| {
            let entries = iter::from_fn(|| either!(core, |core| core.poll())).take(DROP_BATCH);
            entries.filter_map(|entry| entry.error).for_each(|error| tracing::warn!("{error}"));
        });
    }

    /// A call that returns a count has no way to fail, and a panic was logged.
    fn driven(&self) -> &efa_ext::Cntr {
        _ = catch(|| {
            self.progress();
            Ok(())
        });
        &self.core
    }

    fn change(&self, change: fn(&efa_ext::Cntr, u64), count: u64) -> isize {
        guard(|| {
            change(&self.core, count);
            Ok(())
        })
    }
}

// SAFETY: it is `repr(C)`, and `head` starts with its `fid`.
unsafe impl Object for Cntr {
    const CLASS: usize = FI_CLASS_CNTR;
    const CLOSE: fn(Arc<Self>) = Self::close;

    fn ops() -> &'static fi_ops {
        static g_fid_ops: fi_ops = object::ops::<Cntr>();
        &g_fid_ops
    }

    unsafe fn control(this: Ref<Self>, command: i32, argument: *mut c_void) -> Result {
        // SAFETY: by the caller.
        unsafe { this.driver.wait.control(command, argument) }
    }
}

extern "C" fn read(cntr: &Cntr) -> u64 {
    cntr.driven().value()
}

extern "C" fn readerr(cntr: &Cntr) -> u64 {
    cntr.driven().errors()
}

extern "C" fn add(cntr: &Cntr, count: u64) -> isize {
    cntr.change(efa_ext::Cntr::add, count)
}

extern "C" fn adderr(cntr: &Cntr, count: u64) -> isize {
    cntr.change(efa_ext::Cntr::add_errors, count)
}

extern "C" fn set(cntr: &Cntr, count: u64) -> isize {
    cntr.change(efa_ext::Cntr::set, count)
}

extern "C" fn seterr(cntr: &Cntr, count: u64) -> isize {
    cntr.change(efa_ext::Cntr::set_errors, count)
}

extern "C" fn wait(cntr: &Cntr, threshold: u64, timeout: i32) -> isize {
    guard(|| {
        let errors = cntr.core.errors_before_wait();
        let outcome = || match cntr.core.value() >= threshold {
            true => Some(Ok(())),
            false => (cntr.core.errors() != errors).then_some(Err(Errno(FI_EAVAIL))),
        };
        let poll = || {
            cntr.progress();
            outcome()
        };
        let arm = |bell: &_| outcome().map_or_else(|| cntr.driver.arm(bell), |_| Duration::ZERO);
        cntr.driver.wait.until(timeout, poll, arm)?.unwrap_or(Err(Errno(FI_ETIMEDOUT)))
    })
}
