//! `fid_eq`. Every control call finishes before it returns, so the only events are the caller's own.

use std::collections::VecDeque;
use std::ffi::c_char;
use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;

use crate::abi::*;
use crate::boundary::{catch, guard, guard_count};
use crate::errno::{Errno, Result, check_flags, given, require};
use crate::fabric::Fabric;
use crate::guarded::lock;
use crate::object::{self, Object, Ref};
use crate::text;
use crate::wait;

#[repr(C)]
pub struct Eq {
    head: fid_eq,
    events: Mutex<VecDeque<(u32, Vec<u8>)>>,
    written: Condvar,
    may_wait: bool,
    _fabric: Arc<Fabric>,
}

static g_ops: fi_ops_eq = table!(fi_ops_eq {
    read,
    write,
    sread,
    strerror,
    ..fi_ops_eq::refusing::<FI_EAGAIN>() // For `readerr`: there is never an error.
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
            let opened = Self {
                head: fid_eq { fid: Self::fid(context), ops: &g_ops },
                events: Mutex::default(),
                written: Condvar::new(),
                may_wait: wait::is_allowed(attr.wait_obj)?,
                _fabric: fabric.share(),
            };
            eq.put(|| Ok(opened.publish()))
        })
    }

    fn close(self: Arc<Self>) {}
}

// SAFETY: it is `repr(C)`, and `head` starts with its `fid`.
unsafe impl Object for Eq {
    const CLASS: usize = FI_CLASS_EQ;
    const CLOSE: fn(Arc<Self>) = Self::close;

    fn ops() -> &'static fi_ops {
        static g_fid_ops: fi_ops = object::ops::<Eq>();
        &g_fid_ops
    }
}

unsafe extern "C" fn read(
    eq: &Eq,
    event: Out<u32>,
    buf: Array<u8>,
    len: usize,
    flags: u64,
) -> isize {
    // SAFETY: by the caller.
    guard_count(|| unsafe { take(eq, event, buf, len, flags, Duration::ZERO) })
}

unsafe extern "C" fn sread(
    eq: &Eq,
    event: Out<u32>,
    buf: Array<u8>,
    len: usize,
    timeout: i32,
    flags: u64,
) -> isize {
    guard_count(|| {
        require(eq.may_wait, FI_ENOSYS, wait::NOT_ALLOWED)?;
        // SAFETY: by the caller.
        unsafe { take(eq, event, buf, len, flags, wait::timeout(timeout)) }
    })
}

/// # Safety
/// `buf` has room for `len` bytes.
unsafe fn take(
    eq: &Eq,
    event: Out<u32>,
    mut buf: Array<u8>,
    len: usize,
    flags: u64,
    timeout: Duration,
) -> Result<usize> {
    check_flags(flags, FI_PEEK)?;
    let waited = eq.written.wait_timeout_while(lock(&eq.events), timeout, |all| all.is_empty());
    let (mut events, _) = waited.unwrap_or_else(PoisonError::into_inner);
    let (kind, bytes) = events.front().ok_or(Errno(FI_EAGAIN))?;
    let size = bytes.len();
    require(size <= len, FI_ETOOSMALL, "the event is longer than the buffer")?;
    // SAFETY: by the caller.
    unsafe { buf.fill(size) }?.write_copy_of_slice(bytes);
    event.put(|| Ok(*kind))?;
    events.pop_front_if(|_| flags & FI_PEEK == 0);
    Ok(size)
}

unsafe extern "C" fn write(eq: &Eq, event: u32, buf: Array<u8>, len: usize, flags: u64) -> isize {
    guard_count(|| {
        check_flags(flags, 0)?;
        // SAFETY: `len` is its length.
        let bytes = unsafe { buf.read(len) }?.to_vec();
        lock(&eq.events).push_back((event, bytes));
        eq.written.notify_all();
        Ok(len)
    })
}

unsafe extern "C" fn strerror(
    _eq: &Eq,
    _prov_errno: i32,
    _err_data: Text,
    buf: *mut c_char,
    len: usize,
) -> *const c_char {
    let text = c"event queues report no errors";
    // SAFETY: `len` is its length.
    let stored = catch(|| Ok(unsafe { text::put(buf, len, &text.to_string_lossy()) }));
    if stored.is_ok_and(|stored| stored > 0) { buf } else { text.as_ptr() }
}
