//! `fid_cntr`: the counter. Reading it or waiting on it progresses the endpoints bound to it.

use std::sync::{Arc, Mutex};
use std::time::Duration;
use std::{iter, mem};

use crate::abi::*;
use crate::boundary::{Errno, Result, c_call, catch_panic, require};
use crate::cq::ProgressSet;
use crate::domain::Domain;
use crate::ep_type::either;
use crate::lock::lock;
use crate::object::{FidClass, Object, Ref, fid_class};
use crate::wait::Wait;

/// How many completions one read drops at most, so that a flood cannot keep it from returning.
const DROP_BATCH: usize = 256;

#[repr(C)]
pub struct Cntr {
    base: fid_cntr,
    pub core: efa_core::Cntr,
    pub progress: ProgressSet,
    pub domain: Arc<Domain>,
    /// The success and error counts at the last `fi_trywait`.
    seen: Mutex<[u64; 2]>,
}

static g_ops: fi_ops_cntr = table!(fi_ops_cntr { read, readerr, add, set, wait, adderr, seterr });

impl Cntr {
    pub fn open(
        domain: Ref<Domain>,
        attr: Option<&fi_cntr_attr>,
        context: Context,
    ) -> Result<Self> {
        let counts_completions = attr.is_none_or(|attr| attr.events == FI_CNTR_EVENTS_COMP);
        require(counts_completions, FI_ENOSYS, "only completions are counted")?;
        require(attr.is_none_or(|attr| attr.flags == 0), FI_EINVAL, "a counter takes no flags")?;
        let wait = Wait::new(attr.map_or(FI_WAIT_NONE, |attr| attr.wait_obj))?;
        Ok(Self {
            base: fid_cntr { fid: Self::fid(context), ops: &g_ops },
            core: wait.waiter().map_or_else(efa_core::Cntr::open, efa_core::Cntr::open_with),
            progress: ProgressSet::new(domain.ep_type, wait),
            domain: domain.to_arc(),
            seen: Mutex::default(),
        })
    }

    fn close(self: Arc<Self>) {}

    /// Implements `fi_trywait`. It fails if a count has changed since the last call.
    pub fn trywait(&self) -> Result {
        self.progress.wait.trywait(|notifier| {
            let now = [self.core.value(), self.core.errors()];
            let has_changed = mem::replace(&mut *lock(&self.seen), now) != now;
            if has_changed { Duration::ZERO } else { self.progress.arm(notifier) }
        })
    }

    /// Progresses the endpoints, and returns the counter. A panic is only logged, because
    /// `fi_cntr_read` cannot fail.
    fn poll(&self) -> &efa_core::Cntr {
        _ = catch_panic(|| {
            self.drain();
            Ok(())
        });
        &self.core
    }

    /// Progresses the endpoints, and drops the completions of directions that have no CQ.
    fn drain(&self) {
        self.progress.with(|core| {
            let entries = iter::from_fn(|| either!(core, |core| core.poll())).take(DROP_BATCH);
            entries.filter_map(|entry| entry.error).for_each(|error| tracing::warn!("{error}"));
        });
    }
}

fid_class!(Cntr, FI_CLASS_CNTR);

impl Object for Cntr {
    fn wait(&self) -> Option<&Wait> {
        Some(&self.progress.wait)
    }
}

extern "C" fn read(cntr: &Cntr) -> u64 {
    cntr.poll().value()
}

extern "C" fn readerr(cntr: &Cntr) -> u64 {
    cntr.poll().errors()
}

/// Defines the entry points that change a counter.
macro_rules! setters {
    ($($slot:ident: $method:ident),*) => {$(
        extern "C" fn $slot(cntr: &Cntr, count: u64) -> isize {
            c_call(|| {
                cntr.core.$method(count);
                Ok(())
            })
        }
    )*};
}

setters!(add: add, adderr: add_errors, set: set, seterr: set_errors);

extern "C" fn wait(cntr: &Cntr, threshold: u64, timeout: i32) -> isize {
    c_call(|| {
        let errors = cntr.core.errors_before_wait();
        let outcome = || match cntr.core.value() >= threshold {
            true => Some(Ok(())),
            false => (cntr.core.errors() != errors).then_some(Err(Errno(FI_EAVAIL))),
        };
        let poll = || {
            cntr.drain();
            outcome()
        };
        let arm = |notifier: &_| {
            outcome().map_or_else(|| cntr.progress.arm(notifier), |_| Duration::ZERO)
        };
        cntr.progress.wait.until(timeout, poll, arm)?.unwrap_or(Err(Errno(FI_ETIMEDOUT)))
    })
}
