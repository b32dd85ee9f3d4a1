//! `fid_eq`. Every control call finishes before it returns, so its events are the caller's own, and
//! its errors are peers' operations that an endpoint has refused.

mod read;

use std::ffi::c_void;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use efa_ext::Event;

use crate::abi::*;
use crate::boundary::{guard, guard_count};
use crate::err_data::Texts;
use crate::errno::{Result, check_flags, given};
use crate::fabric::Fabric;
use crate::guarded::lock;
use crate::object::{self, AnyRef, Object, Ref};
use crate::wait::Wait;

#[repr(C)]
pub struct Eq {
    head: fid_eq,
    pub core: efa_ext::EventQueue,
    wait: Wait,
    /// The open endpoints that report here. An error may outlive its endpoint.
    eps: Mutex<Vec<AnyRef>>,
    texts: Texts,
    fabric: Arc<Fabric>,
}

static g_ops: fi_ops_eq = table!(fi_ops_eq {
    read: read::read,
    readerr: read::readerr,
    write,
    sread: read::sread,
    strerror: read::strerror,
});

impl Eq {
    pub extern "C" fn open(
        fabric: Ref<Fabric>,
        attr: Option<&fi_eq_attr>,
        eq: Out<Ref<Self>>,
        context: Context,
    ) -> isize {
        guard(|| {
            let attr = given(attr, "attr")?;
            check_flags(attr.flags, FI_WRITE | FI_AFFINITY)?;
            let wait = Wait::new(attr.wait_obj)?;
            let opened = Self {
                head: fid_eq { fid: Self::fid(context), ops: &g_ops },
                core: wait
                    .waiter()
                    .map_or_else(efa_ext::EventQueue::open, efa_ext::EventQueue::open_with),
                wait,
                eps: Mutex::default(),
                texts: Texts::default(),
                fabric: fabric.share(),
            };
            eq.put(|| Ok(opened.publish()))
        })
    }

    fn close(self: Arc<Self>) {}

    /// Returns what the endpoint's errors are to name it by, until it is [detached](Self::detach).
    pub fn attach(&self, ep: AnyRef) -> usize {
        lock(&self.eps).push(ep);
        ep.as_ptr().addr()
    }

    pub fn detach(&self, ep: &fid) {
        lock(&self.eps).retain(|known| !std::ptr::eq(&**known, ep));
    }

    /// `fi_trywait`.
    pub fn prepare_to_sleep(&self) -> Result {
        self.wait.prepare(|_| self.idle_time())
    }

    fn idle_time(&self) -> Duration {
        if self.core.is_empty() { Duration::MAX } else { Duration::ZERO }
    }
}

// SAFETY: it is `repr(C)`, and `head` starts with its `fid`.
unsafe impl Object for Eq {
    const CLASS: usize = FI_CLASS_EQ;
    const CLOSE: fn(Arc<Self>) = Self::close;

    fn ops() -> &'static fi_ops {
        static g_fid_ops: fi_ops = object::ops::<Eq>();
        &g_fid_ops
    }

    unsafe fn control(this: Ref<Self>, command: i32, argument: *mut c_void) -> Result {
        // SAFETY: by the caller.
        unsafe { this.wait.control(command, argument) }
    }
}

unsafe extern "C" fn write(eq: &Eq, kind: u32, buf: Array<u8>, len: usize, flags: u64) -> isize {
    guard_count(|| {
        check_flags(flags, 0)?;
        // SAFETY: `len` is its length.
        eq.core.write(Event::User { kind, bytes: unsafe { buf.read(len) }?.to_vec() });
        Ok(len)
    })
}
