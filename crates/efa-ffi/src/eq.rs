//! `fid_eq`: the event queue. Control calls are synchronous, so its only events come from
//! `fi_eq_write`. Its errors are peers' operations that an endpoint has rejected.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use efa_core::{Event, EventQueue};

use crate::abi::*;
use crate::boundary::{Errno, Result, c_call_count, check_flags, non_null, require};
use crate::err_data::{ErrData, strerror};
use crate::errno;
use crate::fabric::Fabric;
use crate::lock::lock;
use crate::object::{FidClass, Object, Ref, fid_class};
use crate::wait::Wait;

#[repr(C)]
pub struct Eq {
    base: fid_eq,
    pub core: EventQueue,
    wait: Wait,
    /// The open endpoints that report here. An error may outlive its endpoint.
    eps: Mutex<Vec<AnyRef>>,
    err_data: ErrData,
    _fabric: Arc<Fabric>,
}

static g_ops: fi_ops_eq =
    table!(fi_ops_eq { read, readerr, write, sread, strerror: strerror::<Eq> });

impl Eq {
    pub fn open(fabric: Ref<Fabric>, attr: Option<&fi_eq_attr>, context: Context) -> Result<Self> {
        let attr = non_null(attr, "attr")?;
        check_flags(attr.flags, FI_WRITE | FI_AFFINITY)?;
        let wait = Wait::new(attr.wait_obj)?;
        Ok(Self {
            base: fid_eq { fid: Self::fid(context), ops: &g_ops },
            core: wait.waiter().map_or_else(EventQueue::open, EventQueue::open_with),
            wait,
            eps: Mutex::default(),
            err_data: ErrData::new(fabric.api_version()),
            _fabric: fabric.to_arc(),
        })
    }

    fn close(self: Arc<Self>) {}

    /// Adds an endpoint, and returns the context that identifies it in its errors.
    pub fn attach(&self, ep: AnyRef) -> usize {
        lock(&self.eps).push(ep);
        ep.as_non_null().addr().get()
    }

    pub fn detach(&self, ep: &fid) {
        lock(&self.eps).retain(|known| !std::ptr::eq(&**known, ep));
    }

    /// Implements `fi_trywait`.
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
        // SAFETY: fi_eq(3) makes `len` the size of the event in `buf`.
        eq.core.write(Event::User { kind: id, bytes: unsafe { buf.read(len) }?.to_vec() });
        Ok(len)
    })
}

unsafe extern "C" fn read(
    eq: &Eq,
    mut id: Option<&mut u32>,
    mut buf: Array<u8>,
    len: usize,
    flags: u64,
) -> isize {
    c_call_count(|| {
        check_flags(flags, FI_PEEK)?;
        // SAFETY: fi_eq(3) makes `len` the size of `buf`.
        let buf = unsafe { buf.fill(len) }?;
        let mut copy = |event: &Event| {
            let Event::User { kind, bytes } = event else { return Err(Errno(FI_EAVAIL)) };
            require(bytes.len() <= len, FI_ETOOSMALL, "the event is longer than the buffer")?;
            buf[..bytes.len()].write_copy_of_slice(bytes);
            id.iter_mut().for_each(|id| **id = *kind);
            Ok(bytes.len())
        };
        let mut result = Err(Errno(FI_EAGAIN));
        eq.core.poll_if(|event| {
            result = copy(event);
            result.is_ok() && flags & FI_PEEK == 0
        });
        result
    })
}

unsafe extern "C" fn sread(
    eq: &Eq,
    mut id: Option<&mut u32>,
    buf: Array<u8>,
    len: usize,
    timeout: i32,
    flags: u64,
) -> isize {
    // SAFETY: `fi_eq_sread` has the contract of `fi_eq_read` for `buf` and `len`.
    let read = &mut || unsafe { read(eq, id.as_deref_mut(), buf, len, flags) };
    eq.wait.retry(timeout, read, &|| false, &|_| eq.idle_time())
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
