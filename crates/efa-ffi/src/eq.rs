//! `fid_eq`. Every control call finishes before it returns, so its events are the caller's own, and
//! its errors are peers' operations that an endpoint has refused.

use std::mem::MaybeUninit;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use efa_core::Event;

use crate::abi::*;
use crate::boundary::{Errno, Out, Result, c_call, c_call_count, check_flags, non_null, require};
use crate::err_data::{ErrData, strerror};
use crate::errno;
use crate::fabric::Fabric;
use crate::lock::lock;
use crate::object::{FidClass, Object, Ref, fid_class};
use crate::wait::Wait;

#[repr(C)]
pub struct Eq {
    base: fid_eq,
    pub core: efa_core::EventQueue,
    wait: Wait,
    /// The open endpoints that report here. An error may outlive its endpoint.
    eps: Mutex<Vec<AnyRef>>,
    err_data: ErrData,
    _fabric: Arc<Fabric>,
}

static g_ops: fi_ops_eq =
    table!(fi_ops_eq { read, readerr, write, sread, strerror: strerror::<Eq> });

impl Eq {
    pub extern "C" fn open(
        fabric: Ref<Fabric>,
        attr: Option<&fi_eq_attr>,
        eq: Out<Ref<Self>>,
        context: Context,
    ) -> isize {
        c_call(|| {
            let attr = non_null(attr, "attr")?;
            check_flags(attr.flags, FI_WRITE | FI_AFFINITY)?;
            let wait = Wait::new(attr.wait_obj)?;
            let opened = Self {
                base: fid_eq { fid: Self::fid(context), ops: &g_ops },
                core: wait
                    .waiter()
                    .map_or_else(efa_core::EventQueue::open, efa_core::EventQueue::open_with),
                wait,
                eps: Mutex::default(),
                err_data: ErrData::new(fabric.api_version()),
                _fabric: fabric.to_arc(),
            };
            eq.put(|| Ok(opened.into_fid()))
        })
    }

    fn close(self: Arc<Self>) {}

    /// Returns what the endpoint's errors are to name it by, until it is [detached](Self::detach).
    pub fn attach(&self, ep: AnyRef) -> usize {
        lock(&self.eps).push(ep);
        ep.as_non_null().addr().get()
    }

    pub fn detach(&self, ep: &fid) {
        lock(&self.eps).retain(|known| !std::ptr::eq(&**known, ep));
    }

    /// `fi_trywait`.
    pub fn trywait(&self) -> Result {
        self.wait.trywait(|_| self.idle_time())
    }

    fn idle_time(&self) -> Duration {
        if self.core.is_empty() { Duration::MAX } else { Duration::ZERO }
    }
}

impl AsRef<ErrData> for Eq {
    fn as_ref(&self) -> &ErrData {
        &self.err_data
    }
}

fid_class!(Eq, FI_CLASS_EQ);

impl Object for Eq {
    fn wait(&self) -> Option<&Wait> {
        Some(&self.wait)
    }
}

unsafe extern "C" fn write(eq: &Eq, id: u32, buf: Array<u8>, len: usize, flags: u64) -> isize {
    c_call_count(|| {
        check_flags(flags, 0)?;
        // SAFETY: `len` is its length.
        eq.core.write(Event::User { kind: id, bytes: unsafe { buf.read(len) }?.to_vec() });
        Ok(len)
    })
}

/// `None` if there is nothing.
fn take(
    eq: &Eq,
    event_id: &mut u32,
    buf: &mut [MaybeUninit<u8>],
    flags: u64,
) -> Option<Result<usize>> {
    let mut copy = |event: &Event| {
        let Event::User { kind: found, bytes } = event else { return Err(Errno(FI_EAVAIL)) };
        require(bytes.len() <= buf.len(), FI_ETOOSMALL, "the event is longer than the buffer")?;
        buf[..bytes.len()].write_copy_of_slice(bytes);
        *event_id = *found;
        Ok(bytes.len())
    };
    let mut result = None;
    eq.core.poll_if(|event| result.insert(copy(event)).is_ok() && flags & FI_PEEK == 0);
    result
}

unsafe extern "C" fn read(
    eq: &Eq,
    event_id: Option<&mut u32>,
    mut buf: Array<u8>,
    len: usize,
    flags: u64,
) -> isize {
    c_call_count(|| {
        check_flags(flags, FI_PEEK)?;
        // SAFETY: `len` is its length.
        let (buf, unused) = (unsafe { buf.fill(len) }?, &mut 0);
        take(eq, event_id.unwrap_or(unused), buf, flags).unwrap_or(Err(Errno(FI_EAGAIN)))
    })
}

unsafe extern "C" fn sread(
    eq: &Eq,
    event_id: Option<&mut u32>,
    mut buf: Array<u8>,
    len: usize,
    timeout: i32,
    flags: u64,
) -> isize {
    c_call_count(|| {
        check_flags(flags, FI_PEEK)?;
        // SAFETY: `len` is its length.
        let (buf, unused) = (unsafe { buf.fill(len) }?, &mut 0);
        let event_id = event_id.unwrap_or(unused);
        let taken =
            eq.wait.until(timeout, || take(eq, event_id, buf, flags), |_| eq.idle_time())?;
        taken.unwrap_or(Err(Errno(FI_EAGAIN)))
    })
}

unsafe extern "C" fn readerr(eq: &Eq, out: Option<&mut fi_eq_err_entry>, flags: u64) -> isize {
    c_call_count(|| {
        check_flags(flags, FI_PEEK)?;
        let (out, mut oldest) = (non_null(out, "the error entry")?, None);
        eq.core.poll_if(|event| {
            matches!(oldest.insert(event.clone()), Event::Failure { .. }) && flags & FI_PEEK == 0
        });
        let Some(Event::Failure { context, error }) = oldest else { return Err(Errno(FI_EAGAIN)) };
        let eps = lock(&eq.eps);
        let ep = eps.iter().find(|ep| ep.as_non_null().addr().get() == context);
        (out.fid, out.context) = (ep.copied(), ep.map_or(0, |ep| ep.context.get()));
        (out.data, out.err, out.prov_errno) =
            (0, errno::number(&error), errno::provider_number(&error));
        // SAFETY: fi_eq(3) requires `err_data` to have `err_data_size` bytes, unless it is null.
        unsafe { eq.err_data.put(&mut out.err_data, &raw mut out.err_data_size, &error) };
        Ok(size_of::<fi_eq_err_entry>())
    })
}
