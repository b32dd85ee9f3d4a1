//! A registration.

use std::ffi::{c_int, c_void};
use std::os::fd::BorrowedFd;
use std::sync::Arc;

use memmap2::{MmapOptions, MmapRaw};
use rustix::io::Errno;

use super::pd::Pd;
use super::{code, destroy, ensure, publish, write_sized};
use crate::Result;
use crate::process::Process;
use crate::shared::Region;
use efa_ibv::sys::*;

#[repr(C)]
pub struct Mr {
    raw: ibv_mr,
    process: &'static Process,
    is_dmabuf: bool,
    _pd: Arc<()>,
}

impl Mr {
    /// With a `mapping`, `addr` is an offset in the dmabuf.
    fn construct(
        pd: &Pd,
        addr: *mut c_void,
        len: usize,
        iova: u64,
        access: u32,
        mapping: Option<MmapRaw>,
    ) -> Result<Box<Self>> {
        let base = mapping.as_ref().map_or(addr as usize, |mapping| mapping.as_ptr() as usize);
        ensure((base ^ iova as usize).is_multiple_of(rustix::param::page_size()), Errno::INVAL)?;
        let (process, region) =
            (Process::get()?, Region { pd: pd.raw.handle, access, iova, base, len });
        let is_dmabuf = mapping.is_some();
        let key = process.nic().mr_alloc(region, mapping)?;
        let (context, handle, lkey, rkey) = (pd.raw.context, key, key, key);
        let raw = ibv_mr { context, pd: pd.as_raw(), addr, length: len, handle, lkey, rkey };
        Ok(Box::new(Self { raw, process, is_dmabuf, _pd: pd.users.clone() }))
    }
}

impl Drop for Mr {
    fn drop(&mut self) {
        if let Ok(mut nic) = self.process.enter() {
            nic.mr_release(self.raw.handle);
        }
    }
}

fn map(fd: c_int, offset: u64, len: usize) -> Result<MmapRaw> {
    ensure(fd >= 0, Errno::BADF)?;
    // SAFETY: it is only passed to the kernel, which checks it.
    let fd = unsafe { BorrowedFd::borrow_raw(fd) };
    let size = rustix::fs::fstat(fd)?.st_size as u64;
    ensure(len > 0 && offset.saturating_add(len as u64) <= size, Errno::INVAL)?;
    let mapping = MmapOptions::new().offset(offset).len(len).map_raw(&fd);
    mapping.map_err(|error| crate::cannot("map a dmabuf", error))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova2(
    pd: &Pd,
    addr: *mut c_void,
    len: usize,
    iova: u64,
    access: u32,
) -> *mut ibv_mr {
    publish(Mr::construct(pd, addr, len, iova, access, None))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr_iova(
    pd: &Pd,
    addr: *mut c_void,
    len: usize,
    iova: u64,
    access: u32,
) -> *mut ibv_mr {
    publish(Mr::construct(pd, addr, len, iova, access, None))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_mr(pd: &Pd, addr: *mut c_void, len: usize, access: u32) -> *mut ibv_mr {
    publish(Mr::construct(pd, addr, len, addr as u64, access, None))
}

#[unsafe(no_mangle)]
extern "C" fn ibv_reg_dmabuf_mr(
    pd: &Pd,
    offset: u64,
    len: usize,
    iova: u64,
    fd: c_int,
    access: u32,
) -> *mut ibv_mr {
    let register = |mapping| Mr::construct(pd, offset as _, len, iova, access, Some(mapping));
    publish(map(fd, offset, len).and_then(register))
}

#[unsafe(no_mangle)]
unsafe extern "C" fn ibv_dereg_mr(mr: *mut Mr) -> c_int {
    // SAFETY: the program destroys an object once, and this library created it.
    unsafe { destroy(mr, |_| Ok(())) }
}

/// Host memory has no interconnects. A dmabuf's differ, so that a caller who mixes them up sees it.
#[unsafe(no_mangle)]
unsafe extern "C" fn efadv_query_mr(mr: &Mr, attr: *mut efadv_mr_attr, len: u32) -> c_int {
    let mut found = efadv_mr_attr::default();
    if mr.is_dmabuf {
        found.ic_id_validity = 0b111;
        (found.recv_ic_id, found.rdma_read_ic_id, found.rdma_recv_ic_id) = (1, 2, 3);
    }
    // SAFETY: the program passes an output structure of `len` bytes.
    code(unsafe { write_sized(found, attr, len as usize, size_of::<efadv_mr_attr>()) })
}
