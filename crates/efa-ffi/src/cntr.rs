//! `fid_cntr`. Reading one, or waiting on it, drives the endpoints that are bound to it.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{iter, mem};

use crate::abi::*;
use crate::boundary::{Errno, Out, Result, c_call, catch_panic, require};
use crate::cq::ProgressSet;
use crate::domain::Domain;
use crate::ep_type::either;
use crate::lock::lock;
use crate::object::{FidClass, Object, Ref, fid_class};
use crate::wait::Wait;

/// The most unwanted entries that one read drops, so that a flood cannot keep it from returning.
const DROP_BATCH: usize = 256;

#[repr(C)]
pub struct Cntr {
    base: fid_cntr,
    pub core: efa_core::Cntr,
    pub progress: ProgressSet,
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
        c_call(|| {
            let defaults =
                fi_cntr_attr { events: 0, wait_obj: FI_WAIT_NONE, wait_set: 0, flags: 0 };
            let attr = attr.unwrap_or(&defaults);
            require(attr.events == FI_CNTR_EVENTS_COMP, FI_ENOSYS, "only completions are counted")?;
            require(attr.flags == 0, FI_EINVAL, "a counter takes no flags")?;
            let wait = Wait::new(attr.wait_obj)?;
            let opened = Self {
                base: fid_cntr { fid: Self::fid(context), ops: &g_ops },
                core: wait.waiter().map_or_else(efa_core::Cntr::open, efa_core::Cntr::open_with),
                progress: ProgressSet::new(domain.ep_type, wait),
                domain: domain.to_arc(),
                seen: Mutex::default(),
            };
            cntr.put(|| Ok(opened.into_fid()))
        })
    }

    fn close(self: Arc<Self>) {}

    /// `fi_trywait`. The caller may have missed any change since its last one.
    pub fn trywait(&self) -> Result {
        self.progress.wait.trywait(|notifier| {
            let now = [self.core.value(), self.core.errors()];
            let has_changed = mem::replace(&mut *lock(&self.seen), now) != now;
            if has_changed { Duration::ZERO } else { self.progress.arm(notifier) }
        })
    }

    /// The only entries here are of directions that have no completion queue to take them.
    fn poll(&self) {
        self.progress.with(|core| {
            let entries = iter::from_fn(|| either!(core, |core| core.poll())).take(DROP_BATCH);
            entries.filter_map(|entry| entry.error).for_each(|error| tracing::warn!("{error}"));
        });
    }

    /// A call that returns a count has no way to fail, and a panic was logged.
    fn progressed(&self) -> &efa_core::Cntr {
        _ = catch_panic(|| {
            self.poll();
            Ok(())
        });
        &self.core
    }

    fn change(&self, change: fn(&efa_core::Cntr, u64), count: u64) -> isize {
        c_call(|| {
            change(&self.core, count);
            Ok(())
        })
    }
}

fid_class!(Cntr, FI_CLASS_CNTR);

impl Object for Cntr {
    fn wait(&self) -> Option<&Wait> {
        Some(&self.progress.wait)
    }
}

extern "C" fn read(cntr: &Cntr) -> u64 {
    cntr.progressed().value()
}

extern "C" fn readerr(cntr: &Cntr) -> u64 {
    cntr.progressed().errors()
}

extern "C" fn add(cntr: &Cntr, count: u64) -> isize {
    cntr.change(efa_core::Cntr::add, count)
}

extern "C" fn adderr(cntr: &Cntr, count: u64) -> isize {
    cntr.change(efa_core::Cntr::add_errors, count)
}

extern "C" fn set(cntr: &Cntr, count: u64) -> isize {
    cntr.change(efa_core::Cntr::set, count)
}

extern "C" fn seterr(cntr: &Cntr, count: u64) -> isize {
    cntr.change(efa_core::Cntr::set_errors, count)
}

extern "C" fn wait(cntr: &Cntr, threshold: u64, timeout: i32) -> isize {
    c_call(|| {
        let errors = cntr.core.errors_before_wait();
        let outcome = || match cntr.core.value() >= threshold {
            true => Some(Ok(())),
            false => (cntr.core.errors() != errors).then_some(Err(Errno(FI_EAVAIL))),
        };
        let poll = || {
            cntr.poll();
            outcome()
        };
        let arm = |notifier: &_| {
            outcome().map_or_else(|| cntr.progress.arm(notifier), |_| Duration::ZERO)
        };
        cntr.progress.wait.until(timeout, poll, arm)?.unwrap_or(Err(Errno(FI_ETIMEDOUT)))
    })
}
